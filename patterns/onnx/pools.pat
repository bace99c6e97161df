# ONNX's pools over sliding windows.

op onnx.MaxPool(
  x: _[_, _, ..space];
  kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, dilations = none, pads = none, storage_order = 0, strides = none,
  output_count = 1
) since 1 = {
  let [strides, dilations] = [ones_unless(strides, space), ones_unless(dilations, space)];
  let [before, after] = padding(space, kernel_shape, strides, dilations, auto_pad, pads);
  let counts = pool_counts(space, kernel_shape, strides, dilations, before, after, ceil_mode);
  let y = max_pool(x; window = kernel_shape, strides, dilations, before, counts);
  if output_count < 2 then y else {
    let places = max_pool_places(x, y; window = kernel_shape, strides, dilations, before);
    [y, tensor [n < shape(y)[0], c < shape(y)[1], ..i < counts]
      (n * shape(y)[1] + c) * prod(space)
        + (if storage_order == 0 then places[n, c, ..i] else column_major_place(places[n, c, ..i], space))]
  }
}

# The place of the same element when the first axis moves fastest.
fn column_major_place(place, space) =
  sum([rem(place / prod(drop(space, a + 1)), n) * prod(take(space, a)) for [a, n] in enumerate(space)])

op onnx.MaxUnpool(x: T[batch, channels, ..space], places, output_shape?; kernel_shape, pads = none, strides = none)
since 9 = {
  require shape(places) == shape(x), ["the indices ", places, " do not fit ", x];
  let [strides, [before, after]] = [ones_unless(strides, space), explicit_padding(space, pads)];
  let sizes = extents(output_shape) ?? [batch, channels,
    ..[(n - 1) * strides[a] + kernel_shape[a] - before[a] - after[a] for [a, n] in enumerate(space)]];
  let zeros = fill(; shape = [prod(sizes), 1], value = 0, dtype = T);
  reshape(scatter(zeros, reshape(places, [count(x)]), reshape(x, [count(x), 1]), none), sizes)
}

op onnx.AveragePool(
  x: T[_, _, ..space];
  kernel_shape, auto_pad = "NOTSET", ceil_mode = 0, count_include_pad = 0, dilations = none, pads = none, strides = none
) since 1 = {
  let [strides, dilations] = [ones_unless(strides, space), ones_unless(dilations, space)];
  let [before, after] = padding(space, kernel_shape, strides, dilations, auto_pad, pads);
  let counts = pool_counts(space, kernel_shape, strides, dilations, before, after, ceil_mode);
  # The standard counts what `ceil_mode` lets a window overhang as padding. PyTorch does not, yet exports its pools with
  # these attributes, so a pool that it could have made, one with no dilation, keeps its meaning.
  let overhang =
    if ceil_mode == 0 or all(d == 1 for d in dilations) then after else [n + strides[a] for [a, n] in enumerate(after)];
  let [counted, start] =
    if count_include_pad == 0 then [space, before] else [padded_space(space, before, overhang), repeat(0, len(space))];
  at_least_f32([x], wide -> {
    # Pooling a tensor of ones counts the elements of each window.
    let ones = fill(; shape = [1, 1, ..counted], value = 1, dtype = dtype(wide[0]));
    sum_pool(wide[0]; window = kernel_shape, strides, dilations, before, counts)
      / sum_pool(ones; window = kernel_shape, strides, dilations, before = start, counts)
  })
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

# Rounding up adds a window that runs past the padding, but never one that starts beyond the image.
fn pool_counts(space, window, strides, dilations, before, after, ceil_mode) = {
  require is_modest_window(window, space), ["a window of ", window, " is too large for ", space];
  [
    {
      let [padded, span] = [before[a] + n + after[a], window_span(window[a], dilations[a])];
      # ONNX's shape inference and ONNX Runtime round toward zero, which is up for a window longer than the image.
      let rounds_up = ceil_mode != 0 or known(padded < span);
      let count = length -> window_counts([length], [window[a]], [strides[a]], [dilations[a]])[0];
      if rounds_up then min(count(padded + strides[a] - 1), ceil_div(n + before[a], strides[a]))
      else if can_guard() then count(padded)
      else if strides[a] == 1 then padded - span + 1
      else count(max(padded, span)) - max(span - padded, 0) // strides[a]
    }
    for [a, n] in enumerate(space)
  ]
}

# Padding lets a window be larger than its image, but then nothing else would bound the work.
fn is_modest_window(window, space) =
  all(size - n <= 1024 for [size, n] in zip(window, space) if not known(size <= 1024))
