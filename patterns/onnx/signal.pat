# ONNX's Fourier transforms, and the windows and filter banks that go with them.

op onnx.DFT(x: _[.., parts], length?, axis?; inverse = 0, onesided = 0) since 20 = through_floats(x, wide -> {
  let axis = wrap((elements(axis) ?? [-2])[0], rank(x));
  require 1 <= parts and parts <= 2, "the last axis must hold a real part, or a real and an imaginary one";
  require axis < rank(x) - 1, "the last axis holds the parts of a number, and cannot be transformed";
  let [given, outer] = [shape(x)[axis], splice(take(shape(x), -1), axis, [])];
  let to_real = inverse == 1 and onesided == 1;
  let n = (extents(length) ?? [if to_real then 2 * (given - 1) else given])[0];
  require n > 0, "the length of a transform must be positive";
  let signals = tensor [..i < outer, j < n, part < parts] {
    let e = wide[..take(i, axis), j, ..drop(i, axis), part] ?? 0;
    # Each frequency below the middle stands for its mirror image too.
    if not to_real then e else if 2 * j > n then 0 else if j == 0 or 2 * j == n then e else 2 * e
  };
  let bins = if onesided == 1 and inverse == 0 then n // 2 + 1 else n;
  let y = fourier(signals; bins, sign = if inverse == 1 then 1 else -1);
  tensor [..i < splice(take(shape(x), -1), axis, [bins]), part < (if to_real then 1 else 2)]
    y[..splice(i, axis, []), i[axis], part] / (if inverse == 1 then n else 1)
})
op onnx.DFT(x, length?; axis = 1, inverse = 0, onesided = 0) since 17 =
  onnx.DFT(x, length, literal(i64, [], [axis]); inverse, onesided)

# Exporters also write a real signal without its last axis.
op onnx.STFT(signal: _[batch, length, ..], step, window?, frame_length?; onesided = 1) since 17 = {
  let parts = prod(drop(shape(signal), 2));
  let x = reshape(signal, [batch, length, parts]);
  let [[hop], [n]] = [extents(step), extents(frame_length) ?? (if window == none then [length] else shape(window))];
  require window == none or shape(window) == [n], ["the window ", window, " does not fit frames of ", n];
  through_floats(x, wide -> {
    let frames = tensor [b < batch, ..t < window_counts([length], [n], [hop], [1]), j < n, part < parts]
      wide[b, t[0] * hop + j, part] * (if window == none then 1 else cast(window[j], dtype(wide)));
    onnx.DFT(frames; onesided)
  })
}

op onnx.HannWindow(size; output_datatype = 1, periodic = 1) since 17 =
  cosine_window(size, [0.5, -0.5], periodic, output_datatype)

op onnx.HammingWindow(size; alpha = 0.54, beta = 0.46, output_datatype = 1, periodic = 1) since 29 =
  cosine_window(size, [alpha, -beta], periodic, output_datatype)
op onnx.HammingWindow(size; output_datatype = 1, periodic = 1) since 17 =
  onnx.HammingWindow(size; alpha = 25.0 / 46, beta = 21.0 / 46, output_datatype, periodic)

op onnx.BlackmanWindow(size; output_datatype = 1, periodic = 1) since 17 =
  cosine_window(size, [0.42, -0.5, 0.08], periodic, output_datatype)

# A sum of harmonics with these amplitudes, from the constant one up.
fn cosine_window(size, amplitudes, periodic, type) = {
  let [n] = extents(size);
  let period = if periodic == 1 then n else n - 1;
  tensor [j < n] cast(sum([a * cos(turn_angle(k * j, period)) for [k, a] in enumerate(amplitudes)]), onnx_type(type))
}

# Each band is a triangle over three neighbouring edges. The edges are evenly spaced in mels and then rounded down to
# bins, and the last falls one step short of the upper frequency.
op onnx.MelWeightMatrix(band_count, dft_length, sample_rate, lower, upper; output_datatype = 1) since 17 = {
  let [[bands], [n]] = [extents(band_count), extents(dft_length)];
  let number = x -> f64(x[..repeat(0, rank(x))]);
  let edges = tensor [k < bands + 2] {
    let [low, high] = [700 + number(lower), 700 + number(upper)];
    let hertz = low * pow(high / low, f64(k) / f64(bands + 2)) - 700;
    floor(f64(n + 1) * hertz / number(sample_rate))
  };
  tensor [bin < n // 2 + 1, band < bands] {
    let [j, peak] = [f64(bin), edges[band + 1]];
    let foot = if j < peak then edges[band] else edges[band + 2];
    let weight = if j == peak then 1 else if foot == peak then 0 else max((j - foot) / (peak - foot), 0);
    cast(weight, onnx_type(output_datatype))
  }
}
