# ONNX's reductions and normalisations.

# Reduces x as ONNX's attributes say, by a function of the axes.
fn reduction(x, axes, keepdims, noop_with_empty_axes, reduce) = {
  let listed = wrap_all(elements(axes) ?? [], rank(x));
  let reduced = if listed is [] and noop_with_empty_axes == 0 then all_axes(x) else sort_by(listed, axis -> axis);
  if keepdims == 1 then reduce(reduced) else reshape(reduce(reduced), pick(shape(x), without(all_axes(x), reduced)))
}

op onnx.ReduceSum(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 13 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> reduce_sum(x; axes))
op onnx.ReduceMean(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> reduce_mean(x; axes))
op onnx.ReduceProd(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> reduce_prod(x; axes))
op onnx.ReduceMin(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> reduce_min(x; axes))
op onnx.ReduceMax(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> reduce_max(x; axes))

op onnx.ReduceSum(x; axes = none, keepdims = 1) since 1 = onnx.ReduceSum(x, as_operand(axes); keepdims)
op onnx.ReduceMean(x; axes = none, keepdims = 1) since 1 = onnx.ReduceMean(x, as_operand(axes); keepdims)
op onnx.ReduceProd(x; axes = none, keepdims = 1) since 1 = onnx.ReduceProd(x, as_operand(axes); keepdims)
op onnx.ReduceMin(x; axes = none, keepdims = 1) since 1 = onnx.ReduceMin(x, as_operand(axes); keepdims)
op onnx.ReduceMax(x; axes = none, keepdims = 1) since 1 = onnx.ReduceMax(x, as_operand(axes); keepdims)

op onnx.GlobalAveragePool(x) since 1 = reduce_mean(x; axes = range(2, rank(x)))
op onnx.GlobalMaxPool(x) since 1 = reduce_max(x; axes = range(2, rank(x)))

op onnx.Softmax(x; axis = -1) since 13 = softmax(x; axis = wrap(axis, rank(x)))

# This version spans every axis from the given one on.
op onnx.Softmax(x; axis = 1) since 1 =
  if wrap(axis, rank(x)) == rank(x) - 1 then onnx.Softmax(x)
  else reshape(onnx.Softmax(onnx.Flatten(x; axis)), shape(x))

op onnx.LayerNormalization(x, scale, bias?; axis = -1, epsilon = 1e-5, stash_type = 1) since 17 = {
  # The statistics are never narrower than the input.
  let wide = if dtype(x) == f64 then x else as_type(x, onnx_type(stash_type));
  let [y, ..statistics] = standardize(wide; axes = range(wrap(axis, rank(x)), rank(x)), epsilon);
  let scaled = as_type(y, dtype(x)) * scale;
  [if bias == none then scaled else scaled + bias, ..[as_type(s, onnx_type(stash_type)) for s in statistics]]
}

op onnx.BatchNormalization(x, scale, bias, mean, variance; epsilon = 1e-5, momentum = 0.9, training_mode = 0) since 9 = {
  require training_mode == 0, "training is not supported";
  let channels = vector -> per_channel(as_type(vector, dtype(x)), x);
  (x - channels(mean)) * (channels(scale) / sqrt(channels(variance) + epsilon)) + channels(bias)
}
