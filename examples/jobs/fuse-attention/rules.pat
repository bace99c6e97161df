# RMS normalisation and attention, as PyTorch exports them from a Llama.

rule fuse_rms_norm: real
  y @ onnx.Mul(scale, onnx.Mul(x, onnx.Reciprocal(onnx.Sqrt(onnx.Add(mean, epsilon)))))
  let onnx.ReduceMean(onnx.Pow(x, 2), -1; keepdims = 1, noop_with_empty_axes = _) = mean
  let [value] = contents(epsilon)
  if dtype(x) == f32 and shape(y) == shape(x) and shape(scale) == drop(shape(x), -1)
  => onnx.RMSNormalization(x, scale; epsilon = value)

# The heads that x repeats, or else x itself. Shapes decide, since the targets of a Reshape are computed at run time.
# Nothing says that a cache is as long as the mask, so the model may stretch its heads too, and that must stay.
fn distinct_heads(x) = match x {
  onnx.Reshape(repeated @ onnx.Expand(onnx.Unsqueeze(heads, 2), target), _; ..)
    let [[batch, groups, _, depth], [_, _, times, length, _]] = [shape(heads), shape(repeated)]
    if shape(repeated) == [batch, groups, times, length, depth] and shape(x) == [batch, groups * times, length, depth]
    => if shape(heads)[2] is length then heads else onnx.Expand(heads, onnx.Gather(target, as_operand([0, 1, 3, 4]))),
  _ => x,
}

# Attention does not broadcast a mask along the keys.
fn as_long_as(mask, keys) =
  if known(shape(mask)[-1] == shape(keys)[2]) then mask else onnx.Expand(mask, onnx.Shape(keys; start = 2, end = 3))

rule fuse_attention: real
  onnx.MatMul(onnx.Where(onnx.IsNaN(p), 0, p), v)
  let onnx.Softmax(onnx.Add(scores, mask); axis = -1) = p
  let onnx.MatMul(onnx.Mul(q, root), onnx.Mul(turned, root)) = scores
  let onnx.Reshape(onnx.Transpose(flat @ onnx.Reshape(k, _; ..); perm = [0, 2, 1]), _; ..) = turned
  let [[batch, heads, length, depth], [factor]] = [shape(k), contents(root)]
  if shape(flat) == [batch * heads, length, depth] and shape(turned) == [batch, heads, depth, length]
  if rank(q) == 4 and take(shape(q), 2) == [batch, heads] and rank(v) == 4 and take(shape(v), 2) == [batch, heads]
  if shape(p) == shape(scores) and rank(mask) >= 2 and shape(mask)[-2] == shape(p)[-2]
  let [keys, values] = [distinct_heads(k), distinct_heads(v)]
  if shape(keys)[1] == shape(values)[1]
  => onnx.Attention(q, keys, values, as_long_as(mask, keys); scale = factor * factor)[0]
