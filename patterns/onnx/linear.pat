# ONNX's matrix products and convolutions.

# A vector is a matrix of one row on the left, and of one column on the right.
op onnx.MatMul(a: T[..], b: T[..]) since 1 = match [shape(a), shape(b)] {
  _ if is_half(a) => at_least_f32([a, b], wide -> onnx.MatMul(..wide)),
  [[k], _] => onnx.Squeeze(onnx.MatMul(reshape(a, [1, k]), b), as_operand([if rank(b) == 1 then -1 else -2])),
  [_, [k]] => onnx.Squeeze(matmul(a, reshape(b, [k, 1])), as_operand([-1])),
  _ => matmul(a, b),
}

op onnx.Gemm(a: T[..], b: T[_, _], c?; alpha = 1.0, beta = 1.0, transA = 0, transB = 0) since 7 =
  at_least_f32([a, b, c], wide -> {
    let [a, b, c] = [transposed_if(transA, wide[0]), transposed_if(transB, wide[1]), wide[2]];
    let y = scaled(if rank(a) == 1 then onnx.MatMul(a, b) else matmul(a, b), alpha);
    if c == none or beta == 0 then y else y + scaled(c, beta)
  })

op onnx.GroupedMatMul(x: T[m, k], weights: T[groups, _, _], chosen: _[m, choices], bias?; transB = 0) since 29 =
  through_floats(x, wide -> {
    let rows = reshape(tensor [row < m, choice < choices, p < k] wide[row, p], [m * choices, k]);
    let products = grouped_matmul(rows, as_type(transposed_if(transB, weights), dtype(wide)), flat(i64(chosen)));
    let n = shape(products)[1];
    require bias == none or shape(bias) == [groups, n], ["the bias must be ", [groups, n]];
    let y = reshape(products, [m, choices, n]);
    if bias == none then y else y + as_type(gather(bias, chosen; axis = 0), dtype(y))
  })

fn transposed_if(flag, x) =
  if flag == 0 or rank(x) == 1 then x else transpose(x; perm = [..range(rank(x) - 2), rank(x) - 1, rank(x) - 2])
fn scaled(x, factor) = if factor == 1 then x else x * factor

op onnx.Conv(
  x: T[_, _, ..space], w: T[_, _, ..window], bias?;
  auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, pads = none, strides = none
) since 1 = {
  let [strides, dilations] = [ones_unless(strides, space), ones_unless(dilations, space)];
  let [before, after] = padding(space, window, strides, dilations, auto_pad, pads);
  let padded =
    if all(n is 0 for n in [..before, ..after]) then x else pad(x; before = [0, 0, ..before], after = [0, 0, ..after]);
  at_least_f32([padded, w], wide -> with_channel_bias(conv(..wide; strides, dilations, groups = group), bias))
}

op onnx.ConvTranspose(
  x: T[_, _, ..space], w: T[_, _, ..window], bias?;
  auto_pad = "NOTSET", dilations = none, group = 1, kernel_shape = none, output_padding = none, output_shape = none,
  pads = none, strides = none
) since 1 = {
  let [strides, dilations, axes] = [ones_unless(strides, space), ones_unless(dilations, space), range(len(space))];
  let spans = [window_span(window[a], dilations[a]) for a in axes];
  let whole = [strides[a] * (space[a] - 1) + spans[a] + (output_padding ?? repeat(0, len(space)))[a] for a in axes];
  let wanted = if output_shape != none then drop(output_shape, len(output_shape) - len(space))
    else if starts_with(auto_pad, "SAME") then [space[a] * strides[a] for a in axes]
    else none;
  let [before, after] = if wanted is none then padding(space, window, strides, dilations, auto_pad, pads)
    else halved([max(0, whole[a] - wanted[a]) for a in axes], auto_pad);
  let sizes = wanted ?? [whole[a] - before[a] - after[a] for a in axes];
  at_least_f32([x, w], wide ->
    with_channel_bias(conv_transpose(..wide; strides, dilations, before, sizes, groups = group), bias))
}

op onnx.Col2Im(
  x: _[batch, depth, blocks], image_shape, block_shape; dilations = none, pads = none, strides = none
) since 18 = {
  let [sizes, window] = [extents(image_shape), elements(block_shape)];
  require len(window) == len(sizes), ["blocks of ", window, " do not fit an image of ", sizes];
  let [strides, dilations] = [ones_unless(strides, sizes), ones_unless(dilations, sizes)];
  let [before, after] = explicit_padding(sizes, pads);
  let counts = window_counts(padded_space(sizes, before, after), window, strides, dilations);
  require blocks == prod(counts) and depth % prod(window) == 0, [x, " does not hold ", counts, " blocks of ", window];
  overlap_add(reshape(x, [batch, depth // prod(window), ..window, ..counts]); strides, dilations, before, sizes)
}

op onnx.CausalConvWithState(
  x: T[batch, channels, length], w: T[channels, 1, taps], bias?, past?; activation = "none", dilation = 1
) since 27 = {
  require activation in ["none", "silu", "swish"], ["there is no activation called ", activation];
  require taps > 0 and dilation > 0, "the kernel's size and dilation must be positive";
  let kept = (taps - 1) * dilation;
  require past == none or shape(past) == [batch, channels, kept], ["the state must be ", [batch, channels, kept]];
  let samples = if past == none then pad(x; before = [0, 0, kept], after = [0, 0, 0]) else concat(past, x; axis = 2);
  let y = through_floats(samples, wide -> {
    let weights = as_type(w, dtype(wide));
    # `conv` would refuse an input of no length.
    let filtered = tensor [n < batch, c < channels, t < length]
      sum [k < taps] wide[n, c, t + k * dilation] * weights[c, 0, k];
    let z = with_channel_bias(filtered, bias);
    if activation == "none" then z else z * sigmoid(z)
  });
  [y, slice(samples; starts = [0, 0, length], steps = [1, 1, 1], sizes = [batch, channels, kept])]
}

fn with_channel_bias(y, bias) = if bias == none then y else y + per_channel(as_type(bias, dtype(y)), y)

fn ones_unless(values, space) = values ?? repeat(1, len(space))
fn padded_space(space, before, after) = [before[a] + n + after[a] for [a, n] in enumerate(space)]

# The padding before and after each axis.
fn padding(space, window, strides, dilations, auto_pad, pads) = {
  require auto_pad in ["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"], ["there is no auto_pad called ", auto_pad];
  if not starts_with(auto_pad, "SAME") then explicit_padding(space, if auto_pad == "VALID" then none else pads)
  else halved(
    [max(0, (ceil_div(n, strides[a]) - 1) * strides[a] + window_span(window[a], dilations[a]) - n)
      for [a, n] in enumerate(space)],
    auto_pad)
}

fn explicit_padding(space, pads) = {
  let pads = pads ?? repeat(0, 2 * len(space));
  require len(pads) == 2 * len(space), ["the pads ", pads, " do not fit ", len(space), " axes"];
  require all(n >= 0 for n in pads), ["the pads ", pads, " are negative"];
  [take(pads, len(space)), drop(pads, len(space))]
}

fn halved(totals, auto_pad) = {
  let halves = [[total // 2 for total in totals], [total - total // 2 for total in totals]];
  if auto_pad == "SAME_UPPER" then halves else reverse(halves)
}
