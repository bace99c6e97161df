# Folds cheap nodes into the weights or attributes of a convolution or a product.

fn has_own_weights(y) = use_count(y) == 1 and dtype(y) in [f32, f64]
  and all(is_constant(w) and not is_widened(w) for w in drop(inputs(y), 1))

# A convolution like y, with other operands.
fn convolved_like(y, x, w, bias) = match y {
  onnx.Conv(_, _, _; auto_pad, dilations, group, kernel_shape, pads, strides) =>
    onnx.Conv(x, w, bias; auto_pad, dilations, group, kernel_shape, pads, strides),
}

# Whether x is a constant that has one element for each channel of y, or one for all.
fn is_per_channel(x, y) = is_constant(x) and rank(x) <= rank(y)
  and all(n is 1 or axis + rank(y) - rank(x) == 1 and n == shape(y)[1] for [axis, n] in enumerate(shape(x)))

fn as_channels(x, y) = broadcast(reshape(x, [count(x)]); shape = [shape(y)[1]])
fn scaled_filters(w, factors) = tensor [f < shape(w)[0], ..i < drop(shape(w), 1)] w[f, ..i] * factors[f]

rule fold_normalization_into_conv: real
  onnx.BatchNormalization(y @ onnx.Conv(x, w, b; ..), scale, bias, mean, variance;
    epsilon, momentum = _, training_mode = 0)
  if has_own_weights(y)
  if all(is_constant(p) and dtype(p) == dtype(y) and shape(p) == [shape(y)[1]] for p in [scale, bias, mean, variance])
  let factors = scale / sqrt(variance + epsilon)
  => convolved_like(y, x, scaled_filters(w, factors), ((b ?? 0) - mean) * factors + bias)

rule fold_scale_into_conv: real
  onnx.Mul(y @ onnx.Conv(x, w, b; ..), scale)
  if has_own_weights(y) and is_per_channel(scale, y)
  let factors = as_channels(scale, y)
  => convolved_like(y, x, scaled_filters(w, factors), if b == none then none else b * factors)

rule fold_bias_into_conv: real
  onnx.Add(y @ onnx.Conv(x, w, b; ..), bias)
  if has_own_weights(y) and is_per_channel(bias, y)
  => convolved_like(y, x, w, if b == none then as_channels(bias, y) else b + as_channels(bias, y))

rule fold_pad_into_conv: exact
  onnx.Conv(onnx.Pad(x, amounts, (none | 0), none; mode = "constant"), w, b;
    auto_pad = "NOTSET", dilations, group, kernel_shape, pads, strides)
  let all_amounts = contents(amounts) ?? [-1]
  if all(is_static(n) and n >= 0 for n in all_amounts)
  let [[0, 0, ..before], [0, 0, ..after]] = [take(all_amounts, rank(x)), drop(all_amounts, rank(x))]
  let total = [n + own for [n, own] in zip([..before, ..after], pads ?? repeat(0, 2 * len(before)))]
  => onnx.Conv(x, w, b; dilations, group, kernel_shape, pads = total, strides)

rule fold_bias_into_product: real
  onnx.Add(y @ onnx.MatMul(a, b), bias)
  if use_count(y) == 1 and rank(a) == 2 and rank(b) == 2 and dtype(y) == f32
  if is_constant(bias) and shape(bias) == [shape(y)[1]]
  => onnx.Gemm(a, b, bias)

rule fold_transpose_into_product: exact
  onnx.Gemm(a, onnx.Transpose(b; perm = ([1, 0] | none)), c; alpha, beta, transA, transB)
  => onnx.Gemm(a, b, c; alpha, beta, transA, transB = if transB == 0 then 1 else 0)
