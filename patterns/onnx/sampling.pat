# ONNX's operators that sample an image at positions which are known only at run time.

op onnx.GridSample(
  x: _[batch, channels, ..space], grid: _[batch, ..sizes, axes];
  align_corners = 0, mode = "linear", padding_mode = "zeros"
) since 20 = through_floats(x, image -> {
  require mode in ["nearest", "linear", "cubic"], ["there is no mode of sampling called ", mode];
  require padding_mode in ["zeros", "border", "reflection"], ["there is no mode of padding called ", padding_mode];
  require axes == len(space) and len(sizes) == len(space), ["the grid ", grid, " does not fit ", x];
  let taps = [
    {
      let places = tensor [..i < [batch, ..sizes]] {
        let u = cast(grid[..i, len(space) - 1 - a], dtype(image)) + 1;
        if align_corners == 1 then u / 2 * (n - 1) else (u * n - 1) / 2
      };
      let [pixels, weights] = sampling_taps(places, mode);
      [map(pixels, j -> padded_pixel(j, n, padding_mode, align_corners)), weights]
    }
    for [a, n] in enumerate(space)
  ];
  tensor [n < batch, c < channels, ..i < sizes] blend_taps(image, [n, c], taps, [n, ..i])
})
op onnx.GridSample(x, grid; align_corners = 0, mode = "bilinear", padding_mode = "zeros") since 16 =
  onnx.GridSample(x, grid; align_corners, padding_mode,
    mode = match mode { "bilinear" => "linear", "bicubic" => "cubic", other => other })

# The pixel that stands in for j on an axis of extent n.
fn padded_pixel(j, n, mode, align_corners) = match mode {
  "zeros" => j,
  "border" => clamp(j, 0, i32(n - 1)),
  "reflection" => {
    let period = i32(max(1, 2 * (n - align_corners)));
    let k = rem(rem(j, period) + period, period);
    min(k, period - 1 + align_corners - k)
  },
}

# The pixels around each of some places on one axis, and their weights. Both have a new last axis.
fn sampling_taps(places, mode) = {
  let [reach, back] = match mode { "nearest" => [1, 0], "linear" => [2, 0], "cubic" => [4, 1] };
  let place = i -> clamp(places[..i], -1 GiB, 1 GiB);
  let pixels = tensor [..i < shape(places), tap < reach]
    i32(if mode == "nearest" then round(place(i)) else floor(place(i))) + i32(tap - back);
  let weights = tensor [..i < shape(places), tap < reach]
    if mode == "nearest" then cast(1, dtype(places))
    else filter_weight(abs(place(i) - floor(place(i)) + (back - tap)), 1, mode, -0.75);
  [pixels, weights]
}

# One sample of a plane of x, given the taps of each axis and the sample's indices in them. Outside, x is zero.
fn blend_taps(x, plane, taps, i) = sum [..k < [shape(pixels)[-1] for [pixels, _] in taps]]
  prod([weights[..i, j] for [[_, weights], j] in zip(taps, k)])
    * (x[..plane, ..[i64(pixels[..i, j]) for [[pixels, _], j] in zip(taps, k)]] ?? 0)

op onnx.AffineGrid(theta: _[batch, rows, columns], size; align_corners = 0) since 20 = through_floats(theta, wide -> {
  let space = drop(extents(size), 2);
  require [batch, rows, columns] == [extents(size)[0], len(space), len(space) + 1],
    ["the matrices ", theta, " do not fit an image of ", extents(size)];
  tensor [n < batch, ..i < space, row < len(space)] {
    let point = [f64(2 * j + 1 - extent) / f64(max(1, extent - align_corners)) for [j, extent] in zip(i, space)];
    cast(sum([f64(wide[n, row, a]) * u for [a, u] in enumerate([..reverse(point), 1])]), dtype(wide))
  }
})

# What each tap sees becomes a channel, which leaves a convolution with a window of one pixel.
op onnx.DeformConv(
  x: T[batch, channels, ..space], w: T[filters, depth, ..window], offsets, bias?, mask?;
  dilations = none, group = 1, kernel_shape = none, offset_group = 1, pads = none, strides = none
) since 19 = through_floats(x, image -> {
  let [strides, dilations] = [ones_unless(strides, space), ones_unless(dilations, space)];
  let [[before, after], ones] = [explicit_padding(space, pads), repeat(1, len(space))];
  let counts = window_counts(padded_space(space, before, after), window, strides, dilations);
  let points = [batch, offset_group * prod(window), ..counts];
  require offset_group > 0 and channels % offset_group == 0, [x, " does not have ", offset_group, " offset groups"];
  require shape(offsets) == splice(points, 1, [points[1] * len(space)]), ["the offsets ", offsets, " do not fit ", x];
  require mask == none or shape(mask) == points, ["the mask must be ", points];
  let moves = reshape(as_type(offsets, dtype(image)), [batch, offset_group, ..window, len(space), ..counts]);
  let gains = if mask == none then none else reshape(mask, [batch, offset_group, ..window, ..counts]);
  let taps = [
    sampling_taps(
      tensor [n < batch, g < offset_group, ..k < window, ..i < counts]
        moves[n, g, ..k, a, ..i] + (window_positions(i, k, strides, dilations)[a] - before[a]),
      "linear")
    for a in range(len(space))
  ];
  let seen = tensor [n < batch, c < channels, ..k < window, ..i < counts] {
    let point = [n, c // (channels // offset_group), ..k, ..i];
    blend_taps(image, [n, c], taps, point) * (if mask == none then 1 else cast(gains[..point], dtype(image)))
  };
  let y = conv(
    reshape(seen, [batch, channels * prod(window), ..counts]),
    reshape(as_type(w, dtype(image)), [filters, depth * prod(window), ..ones]);
    strides = ones, dilations = ones, groups = group);
  with_channel_bias(y, bias)
})

op onnx.Upsample(x, scales; mode = "nearest") since 9 =
  onnx.Resize(x, none, scales; mode, coordinate_transformation_mode = "asymmetric", nearest_mode = "floor")
op onnx.Upsample(x; mode = "nearest", scales) since 7 = onnx.Upsample(x, constant(f32, [len(scales)], scales); mode)
