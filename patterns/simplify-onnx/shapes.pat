# Replaces the arithmetic on shapes that exporters leave behind by constants.

# Whether the contents of v were rounded to 16 bits along the way, where a run would have carried more.
fact is_coarse(v) = is_float(dtype(v)) and not is_root(v) and not contents(v) is none
  and (is_half(v) or any(is_coarse(x) for x in inputs(v)))

rule fold_known_node: exact
  v
  if not name(v) in ["constant", "literal"]
  let elements = contents(v)
  if not elements is none and all(sort_of(e) != "scalar" and (sort_of(e) != "index" or is_static(e)) for e in elements)
  # A quantised weight stays one, however small.
  if name(v) != "onnx.DequantizeLinear"
  if not is_coarse(v)
  => literal(dtype(v), shape(v), elements)

rule fold_reshape_target: exact
  y @ onnx.Reshape(x, given; allowzero = _)
  if not is_constant(given)
  let target = constant_target(x, shape(y))
  if target != none
  let new = onnx.Reshape(x, as_operand(target))
  if shape(new) == shape(y)
  => new

rule merge_reshape_nodes: exact
  y @ onnx.Reshape(onnx.Reshape(x, _; ..) | onnx.Flatten(x; ..) | onnx.Squeeze(x, _) | onnx.Unsqueeze(x, _), _; ..)
  let target = constant_target(x, shape(y))
  if target != none
  let new = onnx.Reshape(x, as_operand(target))
  if shape(new) == shape(y)
  => new
