# ONNX's reductions.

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
op onnx.ReduceL1(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> reduce_sum(abs(x); axes))
op onnx.ReduceSumSquare(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> at_least_f32([x], y -> reduce_sum(y[0] * y[0]; axes)))
op onnx.ReduceL2(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> through_floats(x, y -> sqrt(reduce_sum(y * y; axes))))
op onnx.ReduceLogSum(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> through_floats(x, y -> log(reduce_sum(y; axes))))
op onnx.ReduceLogSumExp(x, axes?; keepdims = 1, noop_with_empty_axes = 0) since 18 =
  reduction(x, axes, keepdims, noop_with_empty_axes, axes -> through_floats(x, y -> log_sum_exp(y, axes)))

op onnx.ReduceSum(x; axes = none, keepdims = 1) since 1 = onnx.ReduceSum(x, as_operand(axes); keepdims)
op onnx.ReduceMean(x; axes = none, keepdims = 1) since 1 = onnx.ReduceMean(x, as_operand(axes); keepdims)
op onnx.ReduceProd(x; axes = none, keepdims = 1) since 1 = onnx.ReduceProd(x, as_operand(axes); keepdims)
op onnx.ReduceMin(x; axes = none, keepdims = 1) since 1 = onnx.ReduceMin(x, as_operand(axes); keepdims)
op onnx.ReduceMax(x; axes = none, keepdims = 1) since 1 = onnx.ReduceMax(x, as_operand(axes); keepdims)
op onnx.ReduceL1(x; axes = none, keepdims = 1) since 1 = onnx.ReduceL1(x, as_operand(axes); keepdims)
op onnx.ReduceSumSquare(x; axes = none, keepdims = 1) since 1 = onnx.ReduceSumSquare(x, as_operand(axes); keepdims)
op onnx.ReduceL2(x; axes = none, keepdims = 1) since 1 = onnx.ReduceL2(x, as_operand(axes); keepdims)
op onnx.ReduceLogSum(x; axes = none, keepdims = 1) since 1 = onnx.ReduceLogSum(x, as_operand(axes); keepdims)
op onnx.ReduceLogSumExp(x; axes = none, keepdims = 1) since 1 = onnx.ReduceLogSumExp(x, as_operand(axes); keepdims)

# An infinite maximum is not subtracted, as that would make NaN.
fn log_sum_exp(x, axes) = {
  let shift = map(reduce_max(x; axes), e -> if abs(e) == inf then 0 else e);
  log(reduce_sum(exp(x - shift); axes)) + shift
}

op onnx.GlobalAveragePool(x) since 1 = reduce_mean(x; axes = range(2, rank(x)))
op onnx.GlobalMaxPool(x) since 1 = reduce_max(x; axes = range(2, rank(x)))

op onnx.ArgMax(x; axis = 0, keepdims = 1, select_last_index = 0) since 1 =
  reduction(x, as_operand([axis]), keepdims, 0, axes -> place_of(x, reduce_max(x; axes), axes[0], select_last_index))
op onnx.ArgMin(x; axis = 0, keepdims = 1, select_last_index = 0) since 1 =
  reduction(x, as_operand([axis]), keepdims, 0, axes -> place_of(x, reduce_min(x; axes), axes[0], select_last_index))

# The first or last position on an axis at which x has its extreme, or NaN.
fn place_of(x, extreme, axis, last) = tensor [..i < shape(extreme)] {
  let n = shape(x)[axis];
  let found = k -> { let e = x[..splice(i, axis, [k])]; e == extreme[..i] or e != e };
  let narrow = if known(n <= highest(i32)) then i32 else i64;
  let place = pair -> select(found(pair[0]), cast(pair[0], narrow), cast(pair[1], narrow));
  i64(if last == 1 then max [k < n] place([k, 0]) else min [k < n] place([k, n - 1]))
}
