# Spells each operator as the opset that is being written does. Where no rule applies, a newer opset is tried.

# What an op needs of the opset, beyond what its signature shows.
fn least_opset(v) = match v {
  onnx.QuantizeLinear(_, scale, _; ..) | onnx.DequantizeLinear(_, scale, _; ..) if not count(scale) is 1 => 13,
  _ => 1,
}

# Whether a node that rules cannot see would be wrong in a newer opset, although its definition and signature fit.
fn needs_respelling(operator, input_count, old, new) =
  operator == "onnx.Split" and input_count == 1 and old < 18 and new >= 18

# What gives one value a second name.
fn copying_operator() = "Identity"

# Whether an optional operand is left out or has constant elements, so that it can become an attribute.
fn is_listable(x) =
  x == none or not contents(x) is none and all(sort_of(e) != "index" or is_static(e) for e in contents(x))
fn as_list(x) = if x == none then none else contents(x)

rule list_reduced_axes: exact
  v @ (onnx.ReduceSum(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceMean(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceMax(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceMin(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceProd(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceL1(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceL2(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceLogSum(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceLogSumExp(x, given; keepdims, noop_with_empty_axes)
    | onnx.ReduceSumSquare(x, given; keepdims, noop_with_empty_axes))
  if opset < (if name(v) == "onnx.ReduceSum" then 13 else 18) and is_listable(given)
  let axes = if as_list(given) is [] then none else as_list(given)
  if axes != none or noop_with_empty_axes == 0
  => match name(v) {
    "onnx.ReduceSum" => onnx.ReduceSum'1(x; axes, keepdims),
    "onnx.ReduceMean" => onnx.ReduceMean'1(x; axes, keepdims),
    "onnx.ReduceMax" => onnx.ReduceMax'1(x; axes, keepdims),
    "onnx.ReduceMin" => onnx.ReduceMin'1(x; axes, keepdims),
    "onnx.ReduceProd" => onnx.ReduceProd'1(x; axes, keepdims),
    "onnx.ReduceL1" => onnx.ReduceL1'1(x; axes, keepdims),
    "onnx.ReduceL2" => onnx.ReduceL2'1(x; axes, keepdims),
    "onnx.ReduceLogSum" => onnx.ReduceLogSum'1(x; axes, keepdims),
    "onnx.ReduceLogSumExp" => onnx.ReduceLogSumExp'1(x; axes, keepdims),
    "onnx.ReduceSumSquare" => onnx.ReduceSumSquare'1(x; axes, keepdims),
  }

rule list_squeezed_axes: exact
  v @ (onnx.Squeeze(x, given) | onnx.Unsqueeze(x, given))
  if opset < 13 and is_listable(given) and (given == none or count(given) > 0)
  let axes = as_list(given)
  => if name(v) == "onnx.Squeeze" then onnx.Squeeze'1(x; axes) else onnx.Unsqueeze'1(x; axes)

# Equal parts are counted by an attribute from opset 18 on, and must not be before.
rule count_equal_parts: exact
  v @ onnx.Split(x, none; axis, num_outputs, output_count)
  if (opset < 18) != (num_outputs == none)
  => if opset >= 18 then onnx.Split(x; axis, num_outputs = output_count, output_count)
    else onnx.Split(x, as_operand([shape(part)[axis] for part in results(v)]); axis, output_count)

rule list_split_sizes: exact
  onnx.Split(x, sizes; axis, num_outputs = none, output_count)
  if opset < 13 and is_listable(sizes)
  => onnx.Split'2(x; axis, split = as_list(sizes), output_count)

rule softmax_of_rows: exact
  v @ (onnx.Softmax(x; axis) | onnx.LogSoftmax(x; axis) | onnx.Hardmax(x; axis))
  if opset < 13 and wrap(axis, rank(x)) == rank(x) - 1
  => match name(v) {
    "onnx.Softmax" => onnx.Softmax'1(x; axis = rank(x) - 1),
    "onnx.LogSoftmax" => onnx.LogSoftmax'1(x; axis = rank(x) - 1),
    "onnx.Hardmax" => onnx.Hardmax'1(x; axis = rank(x) - 1),
  }

rule list_slice_bounds: exact
  onnx.Slice(x, starts, ends, axes, steps)
  if opset < 10 and all(is_listable(it) for it in [starts, ends, axes, steps]) and count(starts) > 0
  if all(step == 1 for step in as_list(steps) ?? [])
  => onnx.Slice'1(x; starts = as_list(starts), ends = as_list(ends), axes = as_list(axes))

rule list_pads: exact
  onnx.Pad(x, pads, value, none; mode)
  if opset < 11 and is_float(dtype(x)) and is_listable(pads) and is_listable(value)
  => onnx.Pad'2(x; pads = contents(pads), mode, value = (as_list(value) ?? [0.0])[0])

rule list_clip_bounds: exact
  onnx.Clip(x, low, high)
  if opset < 11 and dtype(x) == f32 and is_listable(low) and is_listable(high)
  let [[min], [max]] = [as_list(low) ?? [-inf], as_list(high) ?? [inf]]
  if all(bound == none or rank(bound) == 0 for bound in [low, high])
  => onnx.Clip'6(x; min, max)

rule list_top_count: exact
  onnx.TopK(x, k; axis, largest = 1, sorted = 1)
  if opset < 10 and is_listable(k)
  => onnx.TopK'1(x; axis, k = contents(k)[0])

rule older_dropout: exact
  v @ onnx.Dropout(x, _, _; seed = _) if opset < 12 and use_count(results(v)[1]) == 0 => x

rule older_batch_normalization: exact
  onnx.BatchNormalization(x, scale, bias, mean, variance; epsilon, momentum, training_mode = 0)
  if opset < 14
  => onnx.BatchNormalization'7(x, scale, bias, mean, variance; epsilon, momentum, output_count = 1)

rule older_grid_sample: exact
  onnx.GridSample(x, grid; align_corners, mode, padding_mode)
  if opset < 20 and rank(x) == 4
  => onnx.GridSample'16(x, grid; align_corners, padding_mode,
    mode = match mode { "linear" => "bilinear", "cubic" => "bicubic", other => other })

rule older_roi_align: exact
  onnx.RoiAlign(x, boxes, images;
    coordinate_transformation_mode = "output_half_pixel", mode, output_height, output_width, sampling_ratio,
      spatial_scale)
  if opset < 16
  => onnx.RoiAlign'10(x, boxes, images; mode, output_height, output_width, sampling_ratio, spatial_scale)

rule list_fourier_axis: exact
  onnx.DFT(x, length, axis; inverse, onesided)
  if opset < 20 and is_listable(axis)
  => onnx.DFT'17(x, length; axis = (as_list(axis) ?? [rank(x) - 2])[0], inverse, onesided)

# Only the Resize of opset 10 rounds in the way that is called "simple": down on an axis that grows, up on any other.
rule spell_simple_rounding: exact
  onnx.Resize(x, none, scales, none; mode, nearest_mode = "simple", coordinate_transformation_mode = "asymmetric",
    antialias = 0, axes = none, cubic_coeff_a = -0.75, exclude_outside = 0, extrapolation_value = _,
    keep_aspect_ratio_policy = _)
  if scales != none and is_listable(scales)
  let resized = step -> onnx.Resize(step[0], none, literal(f32, [rank(x)], step[1]);
    mode, nearest_mode = step[2], coordinate_transformation_mode = "asymmetric")
  => if opset < 11 then onnx.Resize'10(x, scales; mode)
    else if all(scale >= 1 for scale in contents(scales)) then resized([x, contents(scales), "floor"])
    else resized([resized([x, [min(scale, 1.0) for scale in contents(scales)], "ceil"]),
      [max(scale, 1.0) for scale in contents(scales)], "floor"])

rule spell_withdrawn: exact
  v @ (onnx.Upsample(_, _; ..) | onnx.Scatter(_, _, _; ..))
  let new = match v {
    onnx.Upsample(x, scales; mode) if opset < 9 and is_listable(scales) =>
      onnx.Upsample'7(x; mode, scales = contents(scales)),
    _ if opset > 10 => expand(v),
    _ => v,
  }
  => new
