# ONNX's pools over regions of interest. Each region is cut into a grid of bins, and each bin gives one element.
#
# No loop has a length that depends on data, so where the size of a bin decides the work, it is that of the whole image.

op onnx.RoiAlign(
  x: T[batch, channels, height, width], boxes: T[regions, 4], images: _[regions];
  coordinate_transformation_mode = "half_pixel", mode = "avg", output_height = 1, output_width = 1, sampling_ratio = 0,
  spatial_scale = 1.0
) since 16 = through_floats(x, image -> {
  let mode = in_any_case(mode, ["avg", "max"]);
  require mode in ["avg", "max"], ["there is no mode of pooling called ", mode];
  require coordinate_transformation_mode in ["half_pixel", "output_half_pixel"],
    ["there is no coordinate transformation called ", coordinate_transformation_mode];
  let corners = as_type(boxes, dtype(image)) * spatial_scale;
  let centred = coordinate_transformation_mode == "half_pixel";
  let down @ [rows, row_weights, row_samples] =
    bin_taps(corners, 1, height, output_height, sampling_ratio, centred, mode);
  let across @ [columns, column_weights, column_samples] =
    bin_taps(corners, 0, width, output_width, sampling_ratio, centred, mode);
  let pooled = if sampling_ratio <= 0 and mode == "avg" then dense_sums(image, images, down, across)
    else tensor [r < regions, c < channels, i < output_height, j < output_width] {
      let taps = [..drop(shape(rows), 2), ..drop(shape(columns), 2)];
      let term = k -> {
        let [u, v] = [[r, i, ..take(k, 2)], [r, j, ..drop(k, 2)]];
        weighted(row_weights[..u] * column_weights[..v], image[images[r], c, rows[..u], columns[..v]])
      };
      if mode == "avg" then sum [..k < taps] term(k) else max [..k < taps] term(k)
    };
  if mode == "max" then pooled
  else tensor [r < regions, ..i < drop(shape(pooled), 1)] pooled[r, ..i] / (row_samples[r] * column_samples[r])
})
op onnx.RoiAlign(
  x, boxes, images; mode = "avg", output_height = 1, output_width = 1, sampling_ratio = 0, spatial_scale = 1.0
) since 10 = onnx.RoiAlign(x, boxes, images; mode,
  coordinate_transformation_mode = "output_half_pixel", output_height, output_width, sampling_ratio, spatial_scale)

# The pixels that each bin takes from an axis of extent n and their weights, as [region, bin, sample, side]; and how
# many samples each region's bins have.
#
# With no fixed ratio, samples are nearly a pixel apart, so n + 5 of them cover the image and include one beyond each
# end. Those that a bin does not need repeat its last, which changes no maximum, and count for nothing in a mean.
fn bin_taps(corners, axis, n, bins, ratio, centred, mode) = {
  let bin_layout = r -> {
    let [from, to] = [corners[r, a] - (if centred then 0.5 else 0) for a in [axis, axis + 2]];
    let size = (if centred then to - from else max(to - from, 1)) / bins;
    [from, size, if ratio > 0 then cast(ratio, dtype(corners)) else ceil(size)]
  };
  let sample = i -> {
    let [r, bin, k, _] = i;
    let [from, size, samples] = bin_layout(r);
    let start = from + bin * size;
    let skipped = if ratio > 0 then 0 else clamp(floor((-1 - start) * samples / size - 1), 0, samples - 1);
    let place = start + (min(skipped + k, samples - 1) + 0.5) * size / samples;
    let inside = samples > 0 and -1 <= place and place <= n;
    let counts = inside and (mode == "max" or skipped + k < samples);
    [if inside then clamp(place, 0, n - 1) else 0, cast(counts, dtype(corners))]
  };
  let taps = [shape(corners)[0], bins, if ratio > 0 then ratio else n + 5, 2];
  let pixels = tensor [..i < taps] min(i64(sample(i)[0]) + i[3], n - 1);
  let weights = tensor [..i < taps] {
    let [place, share] = sample(i);
    share * (if i[3] == 0 then 1 - (place - floor(place)) else place - floor(place))
  };
  [pixels, weights, tensor [r < shape(corners)[0]] max(bin_layout(r)[2], 1)]
}

# A sum of any number of samples is a weighting of whole rows and then of columns: two matrix products. Those would
# spread an infinity or a NaN to every bin, so such pixels are left out, and added to the bins that they lie in.
fn dense_sums(image, images, down, across) = {
  let [[batch, channels, height, width], [rows, row_weights, _], [columns, column_weights, _]] =
    [shape(image), down, across];
  let [[regions, output_height, .._], [_, output_width, .._]] = [shape(rows), shape(columns)];
  let planes = transpose(image; perm = [0, 2, 3, 1]);
  let finite = reshape(map(planes, e -> if abs(e) < inf then e else 0), [batch * height, width * channels]);
  let batch_rows = tensor [r < regions, ..i < drop(shape(rows), 1)] images[r] * height + rows[r, ..i];
  let bands = reshape(
    matmul(dense_taps(batch_rows, row_weights, batch * height), finite), [regions, output_height, width, channels]);
  let sums = matmul(reshape(dense_taps(columns, column_weights, width), [regions, 1, output_width, width]), bands);
  transpose(sums + infinities(planes, images, pixel_spans(down), pixel_spans(across)); perm = [0, 3, 1, 2])
}

# The sum of the pixels in each bin that are not finite. Running counts of them give that from the bin's four corners.
# The low half of a count is for +inf, and the high half for -inf. A NaN is one of each.
fn infinities(planes, images, rows, columns) = {
  let marks = map(planes, e -> i64(not e < inf) + shift_left(i64(not e > -inf), 32));
  let counts = cumulative(cumulative(marks; axis = 1, combiner = "add"); axis = 2, combiner = "add");
  tensor [r < shape(rows)[0], i < shape(rows)[1], j < shape(columns)[1], c < shape(planes)[3]] {
    let corner = ends -> counts[images[r], rows[r, i, ends[0]], columns[r, j, ends[1]], c] ?? 0;
    let found = corner([1, 1]) - corner([0, 1]) - corner([1, 0]) + corner([0, 0]);
    let infinity = cast(inf, dtype(planes));
    (if u32(found) > 0 then infinity else 0) - (if shift_right(found, 32) > 0 then infinity else 0)
  }
}

# The pixel before the first that has some weight in each bin, and the last that has. They are equal if none has.
fn pixel_spans(taps) = {
  let [pixels, weights, _] = taps;
  tensor [..i < take(shape(pixels), 2), end < 2] {
    let samples = drop(shape(pixels), 2);
    let last = max [..k < samples] if weights[..i, ..k] > 0 then pixels[..i, ..k] else -1;
    let before = min [..k < samples] if weights[..i, ..k] > 0 then pixels[..i, ..k] - 1 else highest(i64);
    if end == 0 then min(before, last) else last
  }
}

# The weight of each of n pixels in each bin.
fn dense_taps(pixels, weights, n) = {
  let bins = take(shape(pixels), 2);
  let places = tensor [..i < shape(pixels), a < 3] [i[0], i[1], pixels[..i]][a];
  scatter_slices(fill(; shape = [..bins, n], value = 0, dtype = dtype(weights)), places, weights; combiner = "add")
}

op onnx.MaxRoiPool(
  x: T[_, channels, height, width], boxes: T[regions, 5]; pooled_shape, spatial_scale = 1.0
) since 1 = {
  require len(pooled_shape) == 2, "the pooled shape must be a height and a width";
  let rows = bin_edges(boxes, 2, spatial_scale, height, pooled_shape[0]);
  let columns = bin_edges(boxes, 1, spatial_scale, width, pooled_shape[1]);
  let bands = tensor [r < regions, c < channels, i < pooled_shape[0], w < width]
    max [h < height] if rows[r, i, 0] <= h and h < rows[r, i, 1] then x[i64(boxes[r, 0]), c, h, w] else lowest(T);
  tensor [r < regions, c < channels, i < pooled_shape[0], j < pooled_shape[1]]
    if rows[r, i, 0] >= rows[r, i, 1] or columns[r, j, 0] >= columns[r, j, 1] then 0
    else max [w < width] if columns[r, j, 0] <= w and w < columns[r, j, 1] then bands[r, c, i, w] else lowest(T)
}

# The first pixel of each bin on an axis of extent n, and the one after its last. Corners round away from zero.
fn bin_edges(boxes, column, scale, n, bins) = tensor [r < shape(boxes)[0], bin < bins, end < 2] {
  let [from, to] = [{ let e = f64(f32(boxes[r, a]) * scale); i64(if e < 0 then e - 0.5 else e + 0.5) }
    for a in [column, column + 2]];
  let edge = f32(bin + end) * (f32(max(to - from + 1, 1)) / bins);
  clamp(from + i64(if end == 0 then floor(edge) else ceil(edge)), 0, n)
}
