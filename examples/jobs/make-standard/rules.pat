# The definition that makes an operator run also makes it standard, whichever optional inputs and outputs it uses.

rule expand_fused: exact
  v @ (com.microsoft.BiasGelu(_, _) | com.microsoft.SkipLayerNormalization(_, _, _, _, _; ..)) => expand(v)
