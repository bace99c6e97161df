# Drops the nodes that do nothing, and merges those that undo or repeat each other.

rule drop_identity: exact
  onnx.Identity(x) if x != none => x

rule drop_dropout: exact
  onnx.Dropout(x, _, _; seed = _) => x

rule constant_to_weight: exact
  v @ onnx.Constant(; ..) => expand(v)

rule drop_same_cast: exact
  y @ (onnx.Cast(x; ..) | onnx.CastLike(x, _; ..)) if dtype(y) == dtype(x) and (width(dtype(x)) > 1 or dtype(x) == bool)
  => x

rule cast_to_known_type: exact
  onnx.CastLike(x, like; saturate, round_mode)
  => onnx.Cast(x; to = first(code for code in range(32) if numbered_type(code) == dtype(like)), saturate, round_mode)

rule drop_neutral_operand: exact
  y @ (onnx.Mul(x, n @ 1) | onnx.Div(x, n @ 1) | onnx.Sub(x, n @ 0) | onnx.Pow(x, n @ 1))
  if count(n) is 1 and rank(n) <= rank(x)
  => x

rule drop_same_shape: exact
  y @ (onnx.Reshape(x, _; ..) | onnx.Expand(x, _) | onnx.Flatten(x; ..) | onnx.Tile(x, _) | onnx.Concat(x; ..))
  if shape(y) == shape(x)
  => x

rule drop_whole_slice: exact
  y @ onnx.Slice(x, _, _, _, (none | 1)) if shape(y) == shape(x) => x

rule drop_empty_pad: exact
  onnx.Pad(x, 0, _, _; mode = _) => x

rule drop_same_order: exact
  onnx.Transpose(x; perm) if perm == all_axes(x) => x

rule merge_transpose_nodes: exact
  onnx.Transpose(onnx.Transpose(x; perm = p); perm = q) if p != none and q != none
    => onnx.Transpose(x; perm = pick(p, q))

rule merge_equal_nodes: exact
  v let older = twin(v) if older != none => older
