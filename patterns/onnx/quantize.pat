# ONNX's operators on linearly quantised tensors.

# The element of a scale or zero point that belongs to x[..i]: it is one for all, for each slice, or for each block.
fn parameter_at(p, x, i, axis, block_size) =
  if count(p) is 1 then p[..repeat(0, rank(p))] else {
    require block_size >= 0, "block_size must not be negative";
    let axis = wrap(axis, rank(x));
    let [extents, indices] = if block_size == 0 then [[shape(x)[axis]], [i[axis]]] else
      [splice(shape(x), axis, [ceil_div(shape(x)[axis], block_size)]), splice(i, axis, [i[axis] // block_size])];
    require shape(p) == extents, ["the scale or zero point ", p, " must have one element, or the shape ", extents];
    p[..indices]
  }

# The value of type T that lies some steps from a zero point, which may be none.
fn quantized(steps, zero, T, saturate) = {
  let rounded = if is_float(T) then steps else round(steps);
  let e = if zero is none then rounded else rounded + cast(zero, dtype(steps));
  if is_float8(T) and saturate == 1 then saturated(e, T) else cast(e, T)
}

op onnx.QuantizeLinear(x, scale, zero?;
  axis = 1, block_size = 0, output_dtype = 0, precision = 0, saturate = 1) since 10 = {
  let T = if output_dtype != 0 then onnx_type(output_dtype) else if zero != none then dtype(zero) else u8;
  require zero == none or dtype(zero) == T, ["the zero point ", zero, " must have the output's type, ", T];
  # Two types of scale cannot hold a quotient, so a float that holds all their values stands in.
  let P = match if precision == 0 then dtype(scale) else onnx_type(precision) { i32 => f64, f8e8m0 => f32, P => P };
  require P in [f16, bf16, f32, f64], ["a division cannot have the precision of ", P];
  tensor [..i < shape(x)] {
    let own = p -> if p == none then none else parameter_at(p, x, i, axis, block_size);
    let steps = cast(x[..i], P) / cast(own(scale), P);
    quantized(if P == f64 then steps else f32(steps), own(zero), T, saturate)
  }
}

op onnx.DequantizeLinear(x, scale, zero?; axis = 1, block_size = 0, output_dtype = 0) since 10 = {
  let T = if output_dtype == 0 then dtype(scale) else onnx_type(output_dtype);
  require T in [f16, bf16, f32], ["the output must be f16, bf16 or f32, not ", T];
  tensor [..i < shape(x)] {
    let own = p -> f32(parameter_at(p, x, i, axis, block_size));
    cast((if zero == none then f32(x[..i]) else f32(x[..i]) - own(zero)) * own(scale), T)
  }
}

# The range always includes zero, and the scale is 1 if it holds nothing else.
op onnx.DynamicQuantizeLinear(x: f32[..]) since 11 = {
  let [low, high] = [reshape(reduce_min(x; axes = all_axes(x)), []), reshape(reduce_max(x; axes = all_axes(x)), [])];
  let scale = tensor [] { let span = max(high[], 0) - min(low[], 0); if span == 0 then 1 else span / 255 };
  let zero = tensor [] u8(round(-min(low[], 0) / scale[]));
  [onnx.QuantizeLinear(x, scale, zero), scale, zero]
}

op onnx.MatMulInteger(a, b, a_zero?, b_zero?) since 10 =
  onnx.MatMul(centred(a, for_rows(a_zero, a), i32), centred(b, b_zero, i32))

op onnx.QLinearMatMul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero) since 10 = {
  let T = if is_float(dtype(a)) or is_float(dtype(b)) then f32 else i32;
  let totals = onnx.MatMul(centred(a, for_rows(a_zero, a), T), centred(b, b_zero, T));
  # The scales broadcast against a matrix, so the axis that a vector loses comes back for a while.
  let lost = if rank(b) == 1 then [-1] else if rank(a) == 1 then [-2] else [];
  let scale = f32(for_rows(a_scale, a)) * f32(b_scale);
  reshape(requantized(onnx.Unsqueeze(totals, as_operand(lost)), scale, y_scale, y_zero), shape(totals))
}

op onnx.ConvInteger(
  x, w, x_zero?, w_zero?;
  auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none, strides = none
) since 10 = onnx.Conv(
  centred(x, per_tensor(x_zero), i32), centred(w, on_first_axis(w_zero, rank(w)), i32);
  auto_pad, dilations, group, pads, strides)

op onnx.QLinearConv(
  x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias?;
  auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none, strides = none
) since 10 = {
  let products = onnx.ConvInteger(x, w, x_zero, w_zero; auto_pad, dilations, group, pads, strides);
  let totals = if bias == none then products else products + per_channel(bias, products);
  requantized(totals, per_tensor(x_scale) * on_first_axis(w_scale, rank(w) - 1), y_scale, y_zero)
}

fn centred(x, zero, T) = if zero == none then cast(x, T) else {
  require count(zero) is 1 or both(x, zero) == shape(x), ["the zero point ", zero, " does not fit ", x];
  cast(x, T) - cast(if count(zero) is 1 then per_tensor(zero) else zero, T)
}

# Totals of the given scale, quantised with another scale and a zero point.
fn requantized(totals, scale, y_scale, y_zero) = {
  let [steps, zero] = [f32(totals) * (scale / f32(per_tensor(y_scale))), per_tensor(y_zero)];
  map(steps, e -> quantized(e, zero[], dtype(zero), 1))
}

# These shape a scale or a zero point, which may be left out. A vector has an element for each row of a left factor.
fn for_rows(p, a) = if p != none and rank(p) == 1 and rank(a) > 1 then on_first_axis(p, 2) else p
fn on_first_axis(p, rank) = if p == none then none else reshape(p, [count(p), ..repeat(1, rank - 1)])

fn per_tensor(p) = if p == none then none else {
  require count(p) == 1, ["the scale or zero point ", p, " must have one element"];
  reshape(p, [])
}
