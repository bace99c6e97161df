# ONNX's softmaxes and normalisations.

op onnx.Softmax(x; axis = -1) since 13 = softmax(x; axis = wrap(axis, rank(x)))

# The greatest element's own 1 is kept out of the sum, so that a probability near 1 keeps its small logarithm.
op onnx.LogSoftmax(x; axis = -1) since 13 = through_floats(x, y -> {
  let axes = [wrap(axis, rank(x))];
  let shifted = y - reduce_max(y; axes);
  let ties = reduce_sum(map(shifted, e -> cast(e == 0, dtype(y))); axes) - 1;
  shifted - map(reduce_sum(map(shifted, e -> if e == 0 then 0 else exp(e)); axes) + ties, rest -> log_1p(rest))
})

op onnx.Hardmax(x; axis = -1) since 13 = {
  let winners = onnx.ArgMax(x; axis);
  tensor [..i < shape(x)] cast(at(winners, i) == i[axis], dtype(x))
}

# An upgrade may be written back as ONNX, where no guard checks an extent. So it asks for the shape at run time.
fn shaped_like(x, y) = onnx.Reshape(y, onnx.Shape(x); allowzero = if 0 in shape(x) then 1 else 0)

# The first versions span every axis from the given one on.
fn flattened(x, axis, f) =
  if wrap(axis, rank(x)) == rank(x) - 1 then f(x) else shaped_like(x, f(onnx.Flatten(x; axis)))

op onnx.Softmax(x; axis = 1) since 1 = flattened(x, axis, rows -> onnx.Softmax(rows))
op onnx.LogSoftmax(x; axis = 1) since 1 = flattened(x, axis, rows -> onnx.LogSoftmax(rows))
op onnx.Hardmax(x; axis = 1) since 1 = flattened(x, axis, rows -> onnx.Hardmax(rows))

# ONNX Runtime had this operator before opset 17, with a result of the scale's type.
op onnx.LayerNormalization(x, scale, bias?; axis = -1, epsilon = 1e-5, stash_type = 1) since 1 = {
  require all(fits_within(it, x) for it in [scale, bias]), ["the scale and bias must broadcast to ", x];
  let [y, ..statistics] = standardize(stashed(x, stash_type); axes = range(wrap(axis, rank(x)), rank(x)), epsilon);
  [scaled_and_shifted(y, scale, bias), ..[as_type(s, onnx_type(stash_type)) for s in statistics]]
}

# x in the type of its statistics, which is never narrower than its own or than f32.
fn stashed(x, stash_type) = if onnx_type(stash_type) == f64 then as_type(x, f64) else unhalved(x)

# The last step of a normalisation, whose result has the scale's type.
fn scaled_and_shifted(y, scale, bias) =
  at_least_f32([scale, bias], wide -> plus_optional(as_type(y, dtype(wide[0])) * wide[0], wide[1]))

fn plus_optional(x, y) = if y == none then x else x + as_type(y, dtype(x))

op onnx.RMSNormalization(x, scale; axis = -1, epsilon = 1e-5, stash_type = 1) since 23 = {
  require fits_within(scale, x), ["the scale must broadcast to ", x];
  let wide = unhalved(x);
  let rms = root_mean_square(wide, axis, epsilon);
  scaled_and_shifted(if is_rounded(epsilon) then wide * (1 / rms) else wide / rms, scale, none)
}

fn root_mean_square(x, axis, epsilon) = sqrt(reduce_mean(x * x; axes = range(wrap(axis, rank(x)), rank(x))) + epsilon)

op onnx.BatchNormalization(
  x, scale, bias, mean, variance; epsilon = 1e-5, momentum = 0.9, training_mode = 0
) since 14 =
  if training_mode == 0 then through_floats(x, y -> {
    let channels = vector -> as_type(if rank(x) == 1 then vector else per_channel(vector, x), dtype(y));
    let [centred, deviation] = [y - channels(mean), sqrt(channels(variance) + epsilon)];
    let product =
      if is_rounded(epsilon) then centred * (channels(scale) / deviation) else centred * channels(scale) / deviation;
    product + channels(bias)
  })
  else {
    let [y, axes] = [unhalved(x), without(all_axes(x), [1])];
    let centre = reduce_mean(y; axes);
    let current = [flat(centre), flat(reduce_mean((y - centre) * (y - centre); axes))];
    let running = [
      as_type(as_type(old, dtype(y)) * momentum + new * (1 - momentum), dtype(old))
      for [old, new] in zip([mean, variance], current)
    ];
    [onnx.BatchNormalization(x, scale, bias, ..current; epsilon), ..running]
  }

# These versions train if they have more than one output. Only the first has `spatial`: without it, each position is a
# channel of its own.
op onnx.BatchNormalization(
  x, scale, bias, mean, variance; epsilon = 1e-5, momentum = 0.9, spatial = 1, output_count
) since 7 = {
  require output_count == 1, "training is not supported before opset 14";
  let parameters = [scale, bias, mean, variance];
  if spatial == 1 then onnx.BatchNormalization(x, ..parameters; epsilon)
  else shaped_like(x, onnx.BatchNormalization(onnx.Flatten(x), ..[flat(p) for p in parameters]; epsilon))
}

op onnx.InstanceNormalization(x, scale, bias; epsilon = 1e-5) since 6 = {
  let y = standardize(unhalved(x); axes = range(2, rank(x)), epsilon)[0];
  scaled_and_shifted(y, per_channel(scale, x), per_channel(bias, x))
}

op onnx.GroupNormalization(
  x: _[batch, channels, ..space], scale, bias; epsilon = 1e-5, num_groups, stash_type = 1
) since 21 = {
  let groups = reshape(x, [batch, num_groups, channels // num_groups, ..space]);
  let y = standardize(unhalved(groups); axes = range(2, rank(groups)), epsilon)[0];
  scaled_and_shifted(reshape(y, shape(x)), per_channel(scale, x), per_channel(bias, x))
}

# This version has a scale and a bias for each group, not for each channel.
op onnx.GroupNormalization(x: _[_, channels, ..], scale, bias; epsilon = 1e-5, num_groups) since 18 = {
  let for_channels = vector -> tensor [c < channels] vector[c // (channels // num_groups)];
  onnx.GroupNormalization(x, for_channels(scale), for_channels(bias); epsilon, num_groups)
}

op onnx.LpNormalization(x; axis = -1, p = 2) since 1 = through_floats(x, y -> {
  require p in [1, 2], "p must be 1 or 2";
  let norm = if p == 1 then onnx.ReduceL1(y, as_operand([axis])) else onnx.ReduceL2(y, as_operand([axis]));
  select(equal(norm, 0), y, y / norm)
})

op onnx.LRN(x: _[batch, channels, ..space]; alpha = 1e-4, beta = 0.75, bias = 1.0, size) since 1 =
  through_floats(x, y -> {
    require size > 0 and is_modest_window([size], [channels]), ["a window of ", size, " channels does not fit ", x];
    let squares = tensor [n < batch, c < channels, ..i < space]
      sum [k < size] { let e = y[n, c + k - (size - 1) // 2, ..i] ?? 0; e * e };
    y / pow(bias + alpha / size * squares, beta)
  })

op onnx.MeanVarianceNormalization(x; axes = [0, 2, 3], epsilon = 1e-9) since 9 = through_floats(x, y -> {
  let centred = y - onnx.ReduceMean(y, as_operand(axes));
  centred / (sqrt(onnx.ReduceMean(centred * centred, as_operand(axes))) + epsilon)
})
