# ONNX's Resize, as a resampling of one axis after another. Positions are worked out in f64.

op onnx.Resize(
  x, roi?, scales?, sizes?;
  antialias = 0, axes = none, coordinate_transformation_mode = "half_pixel", cubic_coeff_a = -0.75, exclude_outside = 0,
  extrapolation_value = 0.0, keep_aspect_ratio_policy = "stretch", mode = "nearest", nearest_mode = "round_prefer_floor"
) since 11 = {
  require mode in ["nearest", "linear", "cubic"], ["there is no mode of resizing called ", mode];
  let resized = wrap_all(axes ?? all_axes(x), rank(x));
  let extents = pick(shape(x), resized);
  let crops = coordinate_transformation_mode == "tf_crop_and_resize";
  let bounds = (if crops then given(roi) else none) ?? [..repeat(0.0, len(resized)), ..repeat(1.0, len(resized))];
  let targets = resize_targets(extents, given(scales), given(sizes), keep_aspect_ratio_policy);
  require len(targets) == len(resized) and len(bounds) == 2 * len(resized),
    "there must be a scale or size for each axis";
  let one_axis = step -> {
    let [y, k] = step;
    let [axis, n, [size, scale]] = [resized[k], extents[k], targets[k]];
    let [start, end] = [bounds[k], bounds[len(resized) + k]];
    let sharpness = if antialias == 1 then min(scale, 1) else 1.0;
    let place = j -> source_position(f64(j), n, size, scale, start, end, coordinate_transformation_mode);
    let rounding = if nearest_mode != "simple" then nearest_mode else if scale < 1 then "ceil" else "floor";
    let times = first(
      times for times in range(2, 33)
      if known(size == times * n) and (keep_aspect_ratio_policy == "stretch" and given(sizes) != none
        or known(scale == times)));
    let sampled =
      if mode == "nearest" and times != none and repeats_evenly(coordinate_transformation_mode, rounding)
        then tensor [..i < splice(shape(y), axis, [size])] y[..splice(i, axis, [i[axis] // times])]
      else if mode == "nearest" then gather(y, tensor [j < size] clamp(nearest(place(j), rounding), 0, n - 1); axis)
      else interpolated(y, axis, size, place, mode, cubic_coeff_a, sharpness, exclude_outside);
    if crops then tensor [..i < shape(sampled)]
      if place(i[axis]) < 0 or place(i[axis]) > n - 1 then cast(extrapolation_value, dtype(x)) else sampled[..i]
    else sampled
  };
  let changed =
    [k for [k, [size, scale]] in enumerate(targets) if crops or not known(size == extents[k] and scale == 1)];
  in_turn(x, changed, one_axis)
}

# This version does not say how to round. "simple" is what ONNX Runtime does for it.
op onnx.Resize(x, scales; mode = "nearest") since 10 =
  onnx.Resize(x, none, scales; mode, coordinate_transformation_mode = "asymmetric", nearest_mode = "simple")

# Applies a function of a pair to a value and each item, one after another.
fn in_turn(value, items, step) = match items { [] => value, [item, ..rest] => in_turn(step([value, item]), rest, step) }

# An empty operand stands for one that is left out.
fn given(x) = if x == none or count(x) is 0 then none else extents(x)

# The new extent and the scale of each axis.
fn resize_targets(extents, scales, sizes, policy) = {
  require (scales is none) != (sizes is none), "exactly one of scales and sizes must be given";
  let ratios = scales ?? [if size is n then 1.0 else f64(size) / f64(n) for [size, n] in zip(sizes, extents)];
  if sizes is none then [[scaled_extent(n, scale), f64(scale)] for [n, scale] in zip(extents, scales)]
  else if policy == "stretch" then zip(sizes, [f64(ratio) for ratio in ratios])
  else {
    let scale = f64(if policy == "not_larger" then min(ratios) else max(ratios));
    [[i64(scale * n + 0.5), scale] for n in extents]
  }
}

fn scaled_extent(n, scale) =
  if scale == floor(scale) then n * i64(scale)
  else if 1 / scale == floor(1 / scale) then n // i64(1 / scale)
  else as_extent(i64(f64(n) * scale))

# Where on an axis of extent n the new position j lies.
fn source_position(j, n, size, scale, start, end, mode) = {
  let [span, steps] = [f64(n - 1), f64(size - 1)];
  match mode {
    "half_pixel" => (j + 0.5) / scale - 0.5,
    "half_pixel_symmetric" => f64(n) / 2 * (1 - f64(size) / (scale * f64(n))) + (j + 0.5) / scale - 0.5,
    "pytorch_half_pixel" => if size > 1 then (j + 0.5) / scale - 0.5 else f64(0),
    "tf_half_pixel_for_nn" => (j + 0.5) / scale,
    "asymmetric" => j / scale,
    "align_corners" => if size > 1 then j * span / steps else f64(0),
    "tf_crop_and_resize" => if size > 1
      then start * span + j * (end - start) * span / steps else (start + end) * span / 2,
  }
}

# Whether enlarging by a whole number repeats each pixel that often.
fn repeats_evenly(mode, rounding) =
  if rounding == "floor" then mode in ["asymmetric", "tf_half_pixel_for_nn"]
  else rounding != "ceil" and mode in ["half_pixel", "pytorch_half_pixel"]

fn nearest(place, mode) = i64(match mode {
  "floor" => floor(place),
  "ceil" => ceil(place),
  "round_prefer_floor" => ceil(place - 0.5),
  "round_prefer_ceil" => floor(place + 0.5),
})

# The weight of a sample at distance d.
fn filter_weight(d, mode, a) =
  if mode == "linear" then max(1 - d, 0)
  else if d < 1 then ((a + 2) * d - (a + 3)) * d * d + 1
  else if d < 2 then a * (d - 1) * (d - 2) * (d - 2)
  else 0

# A sharpness below 1 widens the filter, against aliasing.
fn interpolated(x, axis, size, place, mode, a, sharpness, exclude_outside) = {
  let [n, reach] = [shape(x)[axis], i64(ceil((if mode == "linear" then 1.0 else 2.0) / sharpness))];
  let sample = at -> i64(floor(place(at[0]))) - reach + 1 + at[1];
  let weights = tensor [tap < 2 * reach, j < size] {
    let k = sample([j, tap]);
    if exclude_outside == 1 and (k < 0 or k >= n) then 0 else filter_weight(abs(f64(k) - place(j)) * sharpness, mode, a)
  };
  let wide = if dtype(x) == f64 then f64 else f32;
  let shares = cast(weights / reduce_sum(weights; axes = [0]), wide);
  let samples = tensor [tap < 2 * reach, j < size] clamp(sample([j, tap]), 0, n - 1);
  tensor [..i < splice(shape(x), axis, [size])]
    cast(sum [tap < 2 * reach] shares[tap, i[axis]] * cast(x[..splice(i, axis, [samples[tap, i[axis]]])], wide),
      dtype(x))
}
