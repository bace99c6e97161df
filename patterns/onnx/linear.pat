# ONNX's matrix products, convolutions and pools.

# A vector is a matrix of one row on the left, and of one column on the right.
op onnx.MatMul(a, b) since 1 = match [shape(a), shape(b)] {
  [[k], _] => onnx.Squeeze(onnx.MatMul(reshape(a, [1, k]), b), as_operand([if rank(b) == 1 then -1 else -2])),
  [_, [k]] => onnx.Squeeze(matmul(a, reshape(b, [k, 1])), as_operand([-1])),
  _ => matmul(a, b),
}

op onnx.Gemm(a: T[..], b: T[_, _], c?; alpha = 1.0, beta = 1.0, transA = 0, transB = 0) since 7 = {
  let [a, b] = [transposed_if(transA, a), transposed_if(transB, b)];
  let y = scaled(if rank(a) == 1 then onnx.MatMul(a, b) else matmul(a, b), alpha);
  if c == none or beta == 0 then y else y + scaled(c, beta)
}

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
  let y = conv(padded, w; strides, dilations, groups = group);
  if bias == none then y else y + per_channel(bias, y)
}

# A convolution, with the window reversed, of the image with zeros between its elements.
op onnx.ConvTranspose(
  x: T[batch, channels, ..space], w: T[channels, share, ..window], bias?;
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
  let spread = tensor [n < batch, c < channels, ..i < [sizes[a] + spans[a] - 1 for a in axes]] {
    let j = [i[a] + before[a] + 1 - spans[a] for a in axes];
    if all(j[a] % strides[a] == 0 for a in axes) then x[n, c, ..[j[a] // strides[a] for a in axes]] ?? 0 else 0
  };
  let depth = channels // group;
  let filters = tensor [f < group * share, c < depth, ..k < window]
    w[f // share * depth + c, f % share, ..[window[a] - 1 - k[a] for a in axes]];
  let y = conv(spread, filters; strides = repeat(1, len(space)), dilations, groups = group);
  if bias == none then y else y + per_channel(bias, y)
}

op onnx.MaxPool(
  x: _[_, _, ..space];
  kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, dilations = none, pads = none, storage_order = 0, strides = none
) since 1 = {
  let [strides, dilations] = [ones_unless(strides, space), ones_unless(dilations, space)];
  let [before, after] = padding(space, kernel_shape, strides, dilations, auto_pad, pads);
  let counts = pool_counts(space, kernel_shape, strides, dilations, before, after, ceil_mode);
  max_pool(x; window = kernel_shape, strides, dilations, before, counts)
}

op onnx.AveragePool(
  x: T[_, _, ..space];
  kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, count_include_pad = 0, dilations = none, pads = none, strides = none
) since 1 = {
  let [strides, dilations] = [ones_unless(strides, space), ones_unless(dilations, space)];
  let [before, after] = padding(space, kernel_shape, strides, dilations, auto_pad, pads);
  let counts = pool_counts(space, kernel_shape, strides, dilations, before, after, ceil_mode);
  # Pooling a tensor of ones counts the elements of each window.
  let [counted, start] =
    if count_include_pad == 0 then [space, before] else [padded_space(space, before, after), repeat(0, len(space))];
  let ones = fill(; shape = [1, 1, ..counted], value = 1, dtype = T);
  sum_pool(x; window = kernel_shape, strides, dilations, before, counts)
    / sum_pool(ones; window = kernel_shape, strides, dilations, before = start, counts)
}

op onnx.LpPool(
  x: _[_, _, ..space];
  kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, dilations = none, p = 2, pads = none, strides = none
) since 2 = through_floats(x, y -> {
  let [strides, dilations] = [ones_unless(strides, space), ones_unless(dilations, space)];
  let [before, after] = padding(space, kernel_shape, strides, dilations, auto_pad, pads);
  let counts = pool_counts(space, kernel_shape, strides, dilations, before, after, ceil_mode);
  pow(sum_pool(pow(abs(y), p); window = kernel_shape, strides, dilations, before, counts), 1.0 / p)
})

op onnx.GlobalLpPool(x; p = 2) since 2 = onnx.LpPool(x; kernel_shape = drop(shape(x), 2), p)

fn ones_unless(values, space) = values ?? repeat(1, len(space))
fn padded_space(space, before, after) = [before[a] + n + after[a] for [a, n] in enumerate(space)]

# The padding before and after each axis.
fn padding(space, window, strides, dilations, auto_pad, pads) = {
  require auto_pad in ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"], ["there is no auto_pad called ", auto_pad];
  if auto_pad in ["NOTSET", "VALID"] then {
    let pads = pads ?? repeat(0, 2 * len(space));
    require len(pads) == 2 * len(space), ["the pads ", pads, " do not fit ", len(space), " axes"];
    [take(pads, len(space)), drop(pads, len(space))]
  } else halved(
    [max(0, (ceil_div(n, strides[a]) - 1) * strides[a] + window_span(window[a], dilations[a]) - n)
      for [a, n] in enumerate(space)],
    auto_pad)
}

fn halved(totals, auto_pad) = {
  let halves = [[total // 2 for total in totals], [total - total // 2 for total in totals]];
  if auto_pad == "SAME_UPPER" then halves else reverse(halves)
}

# Rounding up adds a window that runs past the padding, but never one that starts beyond the image.
fn pool_counts(space, window, strides, dilations, before, after, ceil_mode) =
  if ceil_mode == 0 then window_counts(padded_space(space, before, after), window, strides, dilations)
  else {
    let further = [n + stride - 1 for [n, stride] in zip(after, strides)];
    let counts = window_counts(padded_space(space, before, further), window, strides, dilations);
    [min(counts[a], ceil_div(n + before[a], strides[a])) for [a, n] in enumerate(space)]
  }
