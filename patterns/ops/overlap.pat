# Operators that lay windows over an image and add up what overlaps. The first window starts `before` the image, whose
# extents are `sizes`.
#
# Along an axis, only every so many taps of a window can reach the same position: that is the period. The first of them
# is the position's phase. Each later one belongs to a window that lies a fixed number earlier: that is the lag.

# The transpose of `conv`.
op conv_transpose(
  x: T[batch, channels, ..space], w: T[channels, share, ..window]; strides, dilations, before, sizes, groups = 1
) = {
  require len(window) == len(space) and groups > 0 and channels % groups == 0,
    ["the weights ", w, " in ", groups, " groups do not fit ", x];
  let [periods, _, _] = overlap_steps(window, strides, dilations);
  if all(is_static(n) and (n < period or n % period == 0) for [n, period] in zip(window, periods))
  then convolved_by_phase(x, w, strides, dilations, before, sizes, groups)
  else {
    let depth = channels // groups;
    let filters = transpose(reshape(w, [groups, depth, share * prod(window)]); perm = [0, 2, 1]);
    let windows = matmul(filters, reshape(x, [batch, groups, depth, prod(space)]));
    overlap_add(reshape(windows, [batch, groups * share, ..window, ..space]); strides, dilations, before, sizes)
  }
}

# Where all phases have as many taps, one convolution gives each as a channel, and those are then interleaved. A missing
# tap could not be made up by a zero, whose product with an infinity would spoil a position that no window puts it in.
fn convolved_by_phase(x, w, strides, dilations, before, sizes, groups) = {
  let [[batch, channels, ..space], [_, share, ..window], T] = [shape(x), shape(w), dtype(x)];
  let [axes, depth] = [range(len(space)), channels // groups];
  let [periods, lags, taps] = overlap_steps(window, strides, dilations);
  let phases = [min(periods[a], window[a]) for a in axes];
  let filters = tensor [g < groups, ..phase < phases, f < share, c < depth, ..t < taps]
    w[g * depth + c, f, ..[phase[a] + periods[a] * (taps[a] - 1 - t[a]) for a in axes]];
  let margin = [0, 0, ..[(taps[a] - 1) * lags[a] for a in axes]];
  let planes = conv(
    pad(x; before = margin, after = margin), reshape(filters, [groups * prod(phases) * share, depth, ..taps]);
    strides = repeat(1, len(space)), dilations = lags, groups);
  let apart = reshape(planes, [batch, groups, ..phases, share, ..drop(shape(planes), 2)]);
  tensor [n < batch, f < groups * share, ..i < sizes] {
    let [reached, phase, last] = overlap_sources(i, before, strides, dilations);
    if reached then apart[n, f // share, ..phase, f % share, ..last] ?? 0 else cast(0, T)
  }
}

# The windows are given, as [batch, channel, ..tap, ..window's number].
op overlap_add(x: T[batch, channels, ..rest]; strides, dilations, before, sizes) = {
  let [periods, lags, taps] = overlap_steps(take(rest, len(sizes)), strides, dilations);
  tensor [n < batch, c < channels, ..i < sizes] {
    let [reached, phase, last] = overlap_sources(i, before, strides, dilations);
    let total = sum [..t < taps] unhalved(x[n, c,
      ..[phase[a] + periods[a] * j for [a, j] in enumerate(t)], ..[last[a] - lags[a] * j for [a, j] in enumerate(t)]
    ] ?? 0);
    if reached then as_type(total, T) else cast(0, T)
  }
}

# For each axis: the period, the lag, and the most taps that reach one position.
fn overlap_steps(window, strides, dilations) = {
  require all(n > 0 for n in [..strides, ..dilations]), "strides and dilations must be positive";
  let reduced = steps -> [n // common_divisor(strides[a], dilations[a]) for [a, n] in enumerate(steps)];
  [reduced(strides), reduced(dilations), [ceil_div(n, period) for [n, period] in zip(window, reduced(strides))]]
}

# Whether any tap can reach the position i; its phases; and the last window that it lies in.
fn overlap_sources(i, before, strides, dilations) = {
  let sources = [
    {
      let [j, unit] = [i[a] + before[a], common_divisor(strides[a], dilations[a])];
      let inverse = first(k for k in range(strides[a]) if (k * dilations[a] - unit) % strides[a] == 0);
      let phase = j // unit * inverse % (strides[a] // unit);
      [j % unit == 0, phase, (j - phase * dilations[a]) // strides[a]]
    }
    for a in range(len(i))
  ];
  [all(it[0] for it in sources), [it[1] for it in sources], [it[2] for it in sources]]
}

fn common_divisor(a, b) = if b == 0 then a else common_divisor(b, a % b)
