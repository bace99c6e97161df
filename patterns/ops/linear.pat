# Matrix products, convolutions and pools. Images are [batch, channel, ..space].

op matmul(a: T[..a_batch, m, k], b: T[..b_batch, k, n]) =
  tensor [..i < broadcast_shape(a_batch, b_batch), row < m, column < n]
    sum [p < k] a[..broadcast_indices(a_batch, i), row, p] * b[..broadcast_indices(b_batch, i), p, column]

# Each row of x times the matrix that it has chosen. The rows are dealt into blocks that share a matrix. A block holds
# an even share of them, so however they choose, twice as many blocks as matrices are enough.
op grouped_matmul(x: T[m, k], w: T[groups, k, n], chosen: _[m]) = {
  let [size, blocks] = [max(1, ceil_div(m, max(1, groups))), min(m, 2 * groups)];
  let ranks = cumulative(tensor [row < m, g < groups] i64(chosen[row] == g); axis = 0, combiner = "add");
  let needs = tensor [g < groups] ((ranks[m - 1, g] ?? 0) + size - 1) / size;
  let ends = cumulative(needs; axis = 0, combiner = "add");
  let owners = tensor [b < blocks] min(sum [g < groups] i64(ends[g] <= b), groups - 1);
  let slots = tensor [row < m] { let g = chosen[row]; (ends[g] - needs[g]) * size + ranks[row, g] - 1 };
  let dealt = scatter(fill(; shape = [blocks * size, k], value = 0, dtype = T), slots, x, none);
  let products = matmul(reshape(dealt, [blocks, size, k]), gather(w, owners; axis = 0));
  gather(reshape(products, [blocks * size, n]), slots; axis = 0)
}

# A convolution with no padding.
op conv(x: T[batch, channels, ..space], w: T[filters, depth, ..window]; strides, dilations, groups = 1) = {
  require len(window) == len(space) and groups > 0 and channels == groups * depth and filters % groups == 0,
    ["the weights ", w, " in ", groups, " groups do not fit ", x];
  tensor [n < batch, f < filters, ..i < window_counts(space, window, strides, dilations)]
    sum [c < depth, ..k < window]
      x[n, f // (filters // groups) * depth + c, ..window_positions(i, k, strides, dilations)] * w[f, c, ..k]
}

# The greatest element in each window. There are `counts` windows, and the first starts `before` the image.
op max_pool(x: T[batch, channels, .._]; window, strides, dilations, before, counts) =
  tensor [n < batch, c < channels, ..i < counts]
    max [..k < window] x[n, c, ..shifted(window_positions(i, k, strides, dilations), before)] ?? lowest(T)

# Where in its plane each element of `greatest` first occurs in its window, counting in row-major order.
op max_pool_places(x: T[batch, channels, ..space], greatest: T[_, _, ..counts]; window, strides, dilations, before) =
  tensor [n < batch, c < channels, ..i < counts] min [..k < window] {
    let j = shifted(window_positions(i, k, strides, dilations), before);
    let [e, place] = [x[n, c, ..j] ?? 0, row_major(j, space)];
    if place >= 0 and (e == greatest[n, c, ..i] or e != e) then place else highest(i64)
  }

# The sum of each window, placed as for `max_pool`.
op sum_pool(x: T[batch, channels, .._]; window, strides, dilations, before, counts) =
  tensor [n < batch, c < channels, ..i < counts] as_type(
    sum [..k < window] unhalved(x[n, c, ..shifted(window_positions(i, k, strides, dilations), before)] ?? 0), T)

fn window_span(size, dilation) = (size - 1) * dilation + 1

fn window_counts(space, window, strides, dilations) = [
  {
    let span = window_span(window[a], dilations[a]);
    require strides[a] > 0 and dilations[a] > 0, "strides and dilations must be positive";
    require span <= space[a], ["a window of ", window, " does not fit in ", space];
    (space[a] - span) // strides[a] + 1
  }
  for a in range(len(space))
]

fn window_positions(i, k, strides, dilations) = [i[a] * strides[a] + k[a] * dilations[a] for a in range(len(i))]
fn shifted(positions, amounts) = [j - amount for [j, amount] in zip(positions, amounts)]
