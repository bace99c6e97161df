# Takes shape arithmetic out of the kernels.
#
# Typing works out the elements of small tensors that follow from extents and constants, whichever operators they pass
# through. As literals they depend on no tensor, and the host computes them before the first kernel.

# The most elements that a literal may have.
param max_elements = 64

rule hoist_shape: exact
  v
  let elements = contents(v)
  if not elements is none and len(elements) <= max_elements and not name(v) in ["constant", "literal"]
  => literal(dtype(v), shape(v), elements)
