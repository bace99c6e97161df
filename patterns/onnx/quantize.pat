# ONNX's quantised operators, for types of at least 8 bits.

# The element of a scale or zero point that belongs to position i: it is one for all, for each slice, or for each block.
fn parameter_at(p, i, axis, block_size) =
  if count(p) is 1 then p[..repeat(0, rank(p))]
  else if block_size == 0 then p[i[axis]]
  else p[..splice(i, wrap(axis, len(i)), [i[axis] // block_size])]

op onnx.QuantizeLinear(x, scale, zero?;
  axis = 1, block_size = 0, output_dtype = 0, precision = 0, saturate = 1) since 10 = {
  let T = if zero != none then dtype(zero) else if output_dtype == 0 then u8 else onnx_type(output_dtype);
  let exact = if precision == 0 then dtype(scale) else onnx_type(precision);
  require not is_float(T) and is_float(exact), "only a division of floats, into an integer type, is supported";
  tensor [..i < shape(x)] {
    let steps = f32(round(cast(x[..i], exact) / cast(parameter_at(scale, i, axis, block_size), exact)));
    cast(if zero == none then steps else steps + f32(parameter_at(zero, i, axis, block_size)), T)
  }
}

op onnx.DequantizeLinear(x, scale, zero?; axis = 1, block_size = 0, output_dtype = 0) since 10 =
  tensor [..i < shape(x)] {
    let steps = if zero == none then f32(x[..i]) else f32(x[..i]) - f32(parameter_at(zero, i, axis, block_size));
    cast(steps * f32(parameter_at(scale, i, axis, block_size)), if output_dtype == 0
      then dtype(scale) else onnx_type(output_dtype))
  }

# The range always includes zero, and the scale is 1 if it holds nothing else.
op onnx.DynamicQuantizeLinear(x: f32[..]) since 11 = {
  let [low, high] = [reshape(reduce_min(x; axes = all_axes(x)), []), reshape(reduce_max(x; axes = all_axes(x)), [])];
  let scale = tensor [] { let span = max(high[], 0) - min(low[], 0); if span == 0 then 1 else span / 255 };
  let zero = tensor [] u8(round(-min(low[], 0) / scale[]));
  [onnx.QuantizeLinear(x, scale, zero), scale, zero]
}

# A vector of zero points has one for each row on the left, and for each column on the right.
op onnx.MatMulInteger(a, b, a_zero?, b_zero?) since 10 = {
  let row_zero = if a_zero != none and rank(a_zero) == 1 and rank(a) > 1
    then reshape(a_zero, [count(a_zero), 1]) else a_zero;
  onnx.MatMul(centred(a, row_zero), centred(b, b_zero))
}

op onnx.ConvInteger(
  x, w, x_zero?, w_zero?; auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none, strides =
    none
) since 10 = {
  let filter_zero = if w_zero == none then none else reshape(w_zero, [count(w_zero), ..repeat(1, rank(w) - 1)]);
  onnx.Conv(centred(x, x_zero), centred(w, filter_zero); auto_pad, dilations, group, pads, strides)
}

fn centred(x, zero) = if zero == none then i32(x) else i32(x) - i32(zero)
