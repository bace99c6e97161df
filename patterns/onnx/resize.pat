# ONNX's Resize, as a resampling of one axis after another.
#
# Scales, and the extents and positions that follow from them, are worked out in f32, as ONNX Runtime and PyTorch do.
# The f32 nearest to 0.7 is a little less, and only the rounding of its product with 640 makes that 448.

op onnx.Resize(
  x, roi?, scales?, sizes?;
  antialias = 0, axes = none, coordinate_transformation_mode = "half_pixel", cubic_coeff_a = -0.75, exclude_outside = 0,
  extrapolation_value = 0.0, keep_aspect_ratio_policy = "stretch", mode = "nearest", nearest_mode = "round_prefer_floor"
) since 11 = {
  require mode in ["nearest", "linear", "cubic"], ["there is no mode of resizing called ", mode];
  let resized = wrap_all(unless_empty(axes) ?? all_axes(x), rank(x));
  let transformation = coordinate_transformation_mode;
  let crops = transformation == "tf_crop_and_resize";
  let old = pick(shape(x), resized);
  let targets = copied_if_same(old, resize_targets(old, scales, sizes, keep_aspect_ratio_policy), antialias);
  let bounds = crop_bounds(if crops then roi else none, len(resized));
  let changes = [
    [axis, old[k], target, [transformation, ..bounds[k]]]
    for [k, axis] in enumerate(resized)
    let target @ [size, scale, _] = targets[k]
    if crops or not known(size == old[k] and scale == 1)
  ];
  let y = if changes is [] then x
    else if mode == "nearest" then in_turn(x, changes, step -> nearest_along(step[0], step[1], nearest_mode))
    else interpolated(x, changes, [mode, cubic_coeff_a, antialias, exclude_outside]);
  if not crops then y else tensor [..i < shape(y)] {
    let places = [[source_position(i[axis], n, target, frame), f32(n - 1)] for [axis, n, target, frame] in changes];
    if any(place < 0 or place > last for [place, last] in places) then cast(extrapolation_value, dtype(x)) else y[..i]
  }
}

# This version does not say how to round. "simple" is what ONNX Runtime does for it.
op onnx.Resize(x, scales; mode = "nearest") since 10 =
  onnx.Resize(x, none, scales; mode, coordinate_transformation_mode = "asymmetric", nearest_mode = "simple")

# An empty operand stands for one that is left out.
fn is_given(x) = x != none and not count(x) is 0

# Where the result starts and ends on each of n axes, from 0 to 1.
fn crop_bounds(roi, n) = if not is_given(roi) then repeat([f32(0), f32(1)], n) else {
  require shape(roi) == [2 * n], ["the region ", roi, " must have a start and an end for each axis"];
  [[f32(roi[k]), f32(roi[n + k])] for k in range(n)]
}

# For each axis: the new extent, the scale, and the scale as a ratio of integers, or none if it is not known to be one.
fn resize_targets(old, scales, sizes, policy) = {
  let by_sizes = is_given(sizes) and (scales == none or assume(count(scales) == 0));
  require by_sizes or is_given(scales) and (sizes == none or count(sizes) == 0),
    "exactly one of scales and sizes must be given";
  require shape(if by_sizes then sizes else scales) == [len(old)], "there must be a scale or size for each axis";
  require policy in ["stretch", "not_larger", "not_smaller"], ["there is no policy called ", policy];
  if not by_sizes then [scaled_target(n, scale) for [n, scale] in zip(old, scale_values(scales))] else {
    let pairs = zip(extents(sizes), old);
    let ratios = [if size is n then f32(1) else f32(size) / f32(n) for [size, n] in pairs];
    if policy == "stretch" then [[size, scale, lowest_terms(size, n)] for [[size, n], scale] in zip(pairs, ratios)]
    else {
      let scale = if policy == "not_larger" then min(ratios) else max(ratios);
      [[as_extent(i64(scale * f32(n) + 0.5)), scale, none] for n in old]
    }
  }
}

# Of scales that data decides, only whole ones are compiled for. So an axis that stays as it is costs nothing.
fn scale_values(scales) = contents(scales) ?? [
  if whole > 0 then f32(whole) else f32(scales[k])
  for [k, whole] in enumerate(elements(map(scales, scale -> if floor(scale) == scale then i32(scale) else 0)))
]

fn scaled_target(n, scale) = {
  require not known(scale <= 0), ["the scale ", scale, " must be positive"];
  if known(scale == floor(scale)) then [n * i64(scale), f32(scale), [i64(scale), 1]]
  else if known(1 / f64(scale) == floor(1 / f64(scale))) then [n // i64(1 / scale), f32(scale), none]
  else [as_extent(i64(f32(n) * f32(scale))), f32(scale), none]
}

# Scales that change no extent change no pixel either. With antialiasing, that goes for each axis alone.
fn copied_if_same(old, targets, antialias) = {
  let same = [target[0] == n for [target, n] in zip(targets, old)];
  [
    if ratio != none or known(scale < 1) and not known(stays) then [size, scale, ratio]
    else [size, if stays then f32(1) else scale, none]
    for [k, [size, scale, ratio]] in enumerate(targets)
    let stays = if antialias == 0 then all(it for it in same) else same[k]
  ]
}

fn lowest_terms(a, b) =
  if is_static(a) and is_static(b) and a > 0 then [k // common_divisor(a, b) for k in [a, b]]
  else first([times, 1] for times in range(1, 33) if known(a == times * b)) ?? [a, b]

# Where on an axis of extent n the new position j lies.
fn source_position(j, n, target, frame) = {
  let [[size, scale, _], [transformation, start, end]] = [target, frame];
  let [k, span, steps] = [f32(j), f32(n - 1), f32(size - 1)];
  match transformation {
    "half_pixel" => (k + 0.5) / scale - 0.5,
    "half_pixel_symmetric" => f32(n) / 2 * (1 - f32(size) / (scale * f32(n))) + (k + 0.5) / scale - 0.5,
    "pytorch_half_pixel" => if size > 1 then (k + 0.5) / scale - 0.5 else f32(0),
    "tf_half_pixel_for_nn" => if scale == 1 then k else (k + 0.5) / scale,
    "asymmetric" => k / scale,
    "align_corners" => if size > 1 then k * span / steps else f32(0),
    "tf_crop_and_resize" => if size > 1
      then start * span + k * (end - start) * span / steps else (start + end) * span / 2,
    _ => { require false, ["there is no coordinate transformation called ", transformation]; k },
  }
}

fn nearest_along(x, change, mode) = {
  let [axis, n, target @ [size, scale, ratio], frame] = change;
  let rounding = if mode == "simple" and known(scale >= 1) then "floor" else mode;
  match ratio {
    [times, 1] if is_static(times) and times > 0 and repeats_evenly(frame[0], rounding) =>
      tensor [..i < splice(shape(x), axis, [size])] x[..splice(i, axis, [i[axis] // times])],
    _ => gather(
      x, tensor [j < size] clamp(nearest(source_position(j, n, target, frame), rounding, scale), 0, n - 1); axis),
  }
}

# Whether enlarging by a whole number repeats each pixel that often.
fn repeats_evenly(transformation, rounding) =
  if rounding == "floor" then transformation in ["asymmetric", "tf_half_pixel_for_nn"]
  else starts_with(rounding, "round") and transformation in ["half_pixel", "pytorch_half_pixel"]

# A position that rounding has moved just off a half is still a tie.
fn nearest(place, mode, scale) = i64(match mode {
  "floor" => floor(place),
  "ceil" => ceil(place),
  "round_prefer_floor" => floor(place) + f32(place - floor(place) > 0.5 + 1e-6),
  "round_prefer_ceil" => floor(place) + f32(place - floor(place) >= 0.5 - 1e-6),
  "simple" | "" => if scale < 1 then ceil(place) else floor(place),
  _ => { require false, ["there is no mode of rounding called ", mode]; place },
})
