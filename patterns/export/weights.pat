# Whatever rules have computed from weights with operators other than ONNX's becomes a weight.

fn is_native(v) = not contains(name(v), ".") and not name(v) in ["constant", "literal", "global"]
fn is_computed_weight(v) = is_native(v) and is_constant(v)

rule store_known: exact
  v
  if region() == "program" and is_native(v) and not contents(v) is none
  => literal(dtype(v), shape(v), contents(v))

rule store_weight: exact
  v
  if region() == "program" and is_computed_weight(v)
  if is_output(v) or not all(is_computed_weight(u) for u in users(v))
  => global(v, upstream(v, x -> not is_root(x) or is_setting(x)))
