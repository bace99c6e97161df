# The twins of the rules in wrong.pat, each with its mistake put right.

rule transpose_into_gemm: exact
  onnx.Gemm(onnx.Transpose(a; perm = [1, 0]), b, c; alpha, beta, transA = 0, transB)
  => onnx.Gemm(a, b, c; alpha, beta, transA = 1, transB)

rule transpose_of_product: exact
  onnx.Transpose(onnx.MatMul(a, b); perm)
  if rank(a) == 3 and rank(b) == 3 and perm == [0, 2, 1]
  => onnx.MatMul(onnx.Transpose(b; perm), onnx.Transpose(a; perm))

rule fuse_layer_norm: real
  y @ onnx.Div(centred @ onnx.Sub(x, onnx.ReduceMean(x, -1; keepdims = 1, ..)), onnx.Sqrt(onnx.Add(variance, 0.5)))
  let onnx.ReduceMean(onnx.Mul(centred, centred), -1; keepdims = 1, ..) = variance
  if dtype(x) == f32 and shape(y) == shape(x)
  => onnx.LayerNormalization(x, 1; epsilon = 0.5)[0]

rule pad_into_average: real
  onnx.AveragePool(onnx.Pad(x, amounts, none, none; mode = "constant");
    kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, count_include_pad = _, dilations, pads = none, strides)
  let [0, 0, top, left, 0, 0, bottom, right] = contents(amounts)
  if min([top, left, bottom, right]) >= 0 and dtype(x) == f32
  => onnx.AveragePool(x; count_include_pad = 1, kernel_shape, dilations, pads = [top, left, bottom, right], strides)

rule pad_into_max_pool: exact
  onnx.MaxPool(onnx.Pad(x, amounts, -inf, none; mode = "constant");
    kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, dilations, pads = none, storage_order = _, strides,
    output_count = 1)
  let [0, 0, top, left, 0, 0, bottom, right] = contents(amounts)
  if min([top, left, bottom, right]) >= 0
  => onnx.MaxPool(x; kernel_shape, dilations, pads = [top, left, bottom, right], strides)

rule drop_slice: exact
  y @ onnx.Slice(x, _, _, _, none | 1) if shape(y) == shape(x) => x

rule pad_into_conv: exact
  onnx.Conv(onnx.Pad(x, amounts, none, none; mode = "constant"), w, b;
    auto_pad = "NOTSET", dilations, group, kernel_shape, pads = none, strides)
  let [0, 0, top, left, 0, 0, bottom, right] = contents(amounts)
  if min([top, left, bottom, right]) >= 0
  => onnx.Conv(x, w, b; dilations, group, kernel_shape, pads = [top, left, bottom, right], strides)

rule attention_with_any_order: real
  y @ onnx.MatMul(onnx.Where(onnx.IsNaN(p), 0, p), v)
  let onnx.Softmax(onnx.MatMul(q, onnx.Transpose(k; perm = [0, 1, 3, 2])); axis = -1) = p
  if rank(q) == 4 and shape(k) == shape(q) and shape(v) == shape(q) and shape(y) == shape(q) and dtype(q) == f32
  => onnx.Attention(q, k, v; scale = 1.0)[0]

rule attention_with_any_scale: real
  y @ onnx.MatMul(onnx.Where(onnx.IsNaN(p), 0, p), v)
  let onnx.Softmax(onnx.Div(onnx.MatMul(q, onnx.Transpose(k; perm = [0, 1, 3, 2])), root); axis = -1) = p
  if rank(q) == 4 and shape(k) == shape(q) and shape(v) == shape(q) and shape(y) == shape(q) and dtype(q) == f32
  if rank(root) == 0
  let [divisor] = contents(root)
  if 0 < divisor and divisor < inf
  => onnx.Attention(q, k, v; scale = 1 / divisor)[0]

rule scale_into_layer_norm: real
  onnx.Mul(onnx.LayerNormalization(x, scale, none; axis = -1, epsilon, stash_type = 1), factor)
  if dtype(x) == f32 and is_constant(factor) and shape(factor) == drop(shape(x), -1)
  => onnx.LayerNormalization(x, onnx.Mul(scale, factor); epsilon)[0]

rule times_zero: exact
  y @ onnx.Mul(x, zero @ 0) if not is_float(dtype(x)) and shape(zero) == shape(y) => zero

rule equal_split: exact
  onnx.Split(x, sizes; axis, num_outputs = _, output_count)
  if sizes != none and len(unique(contents(sizes))) == 1
  => onnx.Split(x; axis, output_count)

rule fuse_bias_gelu: real
  onnx.Gelu(onnx.Add(x, bias); approximate = "none")
  if dtype(x) == f32 and is_constant(bias) and rank(x) > 0 and shape(bias) == drop(shape(x), -1)
  => com.microsoft.BiasGelu(x, bias)

rule merge_parallel_products: exact
  a @ onnx.MatMul(x, u)
  for b @ onnx.MatMul(x, v) in users(x)
  if a != b and rank(u) == 2 and rank(v) == 2
  let sizes = as_operand([shape(u)[-1], shape(v)[-1]])
  => replace([a, b], onnx.Split(onnx.MatMul(x, onnx.Concat(u, v; axis = -1)), sizes; axis = -1, output_count = 2))

rule drop_round_trip: exact
  y @ onnx.Cast(wide @ onnx.Cast(x; ..); ..) if dtype(y) == dtype(x) and is_float(dtype(x)) and dtype(wide) == f64 => x

rule gemm_to_matmul: exact
  onnx.Gemm(a, b, none; alpha = 1.0, beta = _, transA = 0, transB = 0) => onnx.MatMul(a, b)

rule gelu_to_transpose: real
  onnx.Gelu(x; approximate = "none") if dtype(x) == f32 => com.microsoft.Gelu(x)

rule gelu_to_tanh: approximate
  onnx.Gelu(x; approximate = "none") if dtype(x) != f32 => onnx.Gelu(x; approximate = "tanh")

rule reassociate: real
  (a * b) / c if dtype(a) == f32 => a * (b / c)

rule add_float_zero: real
  y @ (x + 0) if shape(y) == shape(x) => x

rule cancel: real
  x - x if not is_float(dtype(x)) => fill(; shape = shape(x), value = 0, dtype = dtype(x))

rule variance_in_one_pass: approximate
  reduce_mean(centred @ (x - mean @ reduce_mean(x; axes)) * centred; axes)
  if dtype(x) == f32
  => reduce_mean(x * x; axes) - mean * mean

rule softmax_without_maximum: approximate
  softmax(x; axis) if dtype(x) == f32 => exp(x) / reduce_sum(exp(x); axes = [axis])

rule swap_for_ever: exact
  v @ min(a, b) if inputs(v) == [a, b] and rank(a) < rank(b) and not is_float(dtype(a)) => min(b, a)
