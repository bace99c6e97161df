# The linear and cubic filters of Resize.
#
# Where a scale is a ratio of integers, so is each weight. The sums then take only the numerators, and are divided once,
# at the end. So a third of the way from 0 to 3 is exactly 1, and a flat image stays flat.

# x filtered along each axis that changes.
fn interpolated(x, changes, filter) = {
  let wide = if dtype(x) == f64 or not is_float(dtype(x)) and width(dtype(x)) >= 4 then f64 else f32;
  let passes = [[change[0], ..filter_taps(change, filter, wide)] for change in changes];
  let sums = in_turn(x, passes, step -> {
    let [y, [axis, pixels, weights, _]] = step;
    tensor [..i < splice(shape(y), axis, [shape(pixels)[1]])] sum [tap < shape(pixels)[0]]
      weighted(weights[tap, i[axis]], cast(y[..splice(i, axis, [pixels[tap, i[axis]]])], wide))
  });
  tensor [..i < shape(sums)] {
    let e = sums[..i] / prod([totals[i[axis]] for [axis, _, _, totals] in passes]);
    cast(if is_float(dtype(x)) then e else round(e), dtype(x))
  }
}

# A pixel with no weight is not looked at, whatever it holds.
fn weighted(weight, pixel) = if weight == 0 then 0 else weight * pixel

# The pixels that each new position takes and their weights, as [tap, position], and the total of those weights.
fn filter_taps(change, filter, T) = {
  let [[_, n, [size, scale, ratio], _], [mode, a, antialias, exclude_outside]] = [change, filter];
  let support = if mode == "linear" then 1 else 2;
  let reach = if antialias == 0 then support else widened_reach(support, n, size, scale);
  let pixel = at -> split_position(at[1], change)[0] + at[0] + 1 - reach;
  let weights = tensor [tap < 2 * reach, j < size] {
    let [_, beyond, unit] = [cast(part, T) for part in split_position(j, change)];
    let [to, from] = [cast(part, T) for part in ratio ?? [scale, 1]];
    let width = if antialias == 0 then unit else max(unit, unit * from / to);
    let weight = filter_weight(abs(cast(tap + 1 - reach, T) * unit - beyond), width, mode, a);
    if exclude_outside == 1 and (pixel([tap, j]) < 0 or pixel([tap, j]) >= n) then 0 else weight
  };
  let totals = tensor [j < size] sum [tap < 2 * reach] weights[tap, j];
  [
    tensor [tap < 2 * reach, j < size] clamp(pixel([tap, j]), 0, n - 1),
    tensor [tap < 2 * reach, j < size] weights[tap, j] / power_of_two_over(totals[j]),
    map(totals, total -> total / power_of_two_over(total)),
  ]
}

# How many pixels to each side a filter reaches once it is widened against aliasing. If the scale is not a constant, it
# is bounded by the extents: the new one was rounded up by half a pixel at most.
fn widened_reach(support, n, size, scale) = {
  let reach = i64(ceil(support / scale));
  max(support, if is_index(reach) then reach else ceil_div(2 * support * n, max(2 * size - 1, 1)))
}

# The pixel at or before the source of position j, and how far beyond it that lies, as a numerator and a denominator.
fn split_position(j, change) = {
  let [_, n, target @ [size, _, ratio], frame] = change;
  let fraction = match [frame[0], ratio] {
    ["align_corners", _] => [i64(j) * (n - 1), max(size - 1, 1)],
    ["asymmetric", [to, from]] => [i64(j) * from, max(to, 1)],
    ["half_pixel" | "half_pixel_symmetric" | "pytorch_half_pixel", [to, from]] =>
      [if frame[0] == "pytorch_half_pixel" and size == 1 then 0 else i64(2 * j + 1) * from - to, 2 * max(to, 1)],
    _ => none,
  };
  match fraction {
    [steps, unit] => [(steps + unit) / unit - 1, rem(steps + unit, unit), unit],
    none => { let place = source_position(j, n, target, frame); [i64(floor(place)), place - floor(place), 1] },
  }
}

# The weight of a pixel at distance d, where the first zero is at `width`. It grows with a power of that width.
fn filter_weight(d, width, mode, a) =
  if mode == "linear" then max(width - d, 0)
  else if d < width then ((a + 2) * d - (a + 3) * width) * d * d + width * width * width
  else if d < 2 * width then a * (d - width) * (d - 2 * width) * (d - 2 * width)
  else 0

# Dividing the weights by this rounds nothing, and keeps their sums from overflowing.
fn power_of_two_over(e) = cast(2 * from_bits(f32(e), shift_left(shift_right(to_bits(f32(e)), 23), 23)), dtype(e))
