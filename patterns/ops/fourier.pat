# The discrete Fourier transform. The last axis of a tensor holds a real part and, if there is one, an imaginary part.

# The longest transform that is one matrix product.
param max_direct_fourier = 128

# The first `bins` frequencies of each signal, unscaled. The sign is that of the exponent. A long signal of symbolic
# length fails a guard, so that it is compiled for its own length.
op fourier(x: _[..outer, n, parts]; bins, sign) =
  if assume(n <= max_direct_fourier) then direct_fourier(x, outer, n, parts, bins, sign)
  else match first(a for a in reverse(range(2, i64(sqrt(f64(n))) + 1)) if n % a == 0) {
    none => chirp_fourier(x, outer, n, bins, sign),
    a => split_fourier(x, outer, a, n // a, parts, bins, sign),
  }

fn direct_fourier(x, outer, n, parts, bins, sign) = {
  let roots = unit_roots(n, dtype(x));
  let matrix = tensor [j < n, from < parts, k < bins, to < 2] {
    let e = roots[sign * j * k % n, (from + to) % 2];
    if from > to then -e else e
  };
  let y = matmul(reshape(x, [prod(outer), n * parts]), reshape(matrix, [n * parts, bins * 2]));
  reshape(y, [..outer, bins, 2])
}

# Cooley and Tukey's transform of length a * b: b short ones, a turn of each result, and a short ones across those.
fn split_fourier(x, outer, a, b, parts, bins, sign) = {
  let columns = fourier(tensor [..i < outer, j < b, k < a, part < parts] x[..i, k * b + j, part]; bins = a, sign);
  let roots = unit_roots(a * b, dtype(x));
  let turns = tensor [k < a, j < b, part < 2] roots[sign * j * k % (a * b), part];
  let turned = tensor [..i < outer, k < a, j < b, part < 2] complex_product(columns, [..i, j, k], turns, [k, j], part);
  let rows = fourier(turned; bins = ceil_div(bins, a), sign);
  tensor [..i < outer, k < bins, part < 2] rows[..i, k % a, k // a, part]
}

# Bluestein's transform of prime length: a circular convolution with a chirp, over a length that does split.
fn chirp_fourier(x, outer, n, bins, sign) = {
  let [size, roots] = [power_of_two_from(2 * n), unit_roots(2 * n, dtype(x))];
  let chirp = tensor [j < size, part < 2] roots[sign * j * j % (2 * n), part];
  let echo = tensor [j < size, part < 2] chirp[min(j, size - j), part] * (1 - 2 * part) / size;
  let response = fourier(echo; bins = size, sign);
  let padded = tensor [..i < outer, j < size, part < 2] x[..i, j, part] ?? 0;
  let spectrum = fourier(complex_scaled(padded, chirp, size); bins = size, sign);
  complex_scaled(fourier(complex_scaled(spectrum, response, size); bins, sign = -sign), chirp, bins)
}

fn power_of_two_from(n) = if n <= 1 then 1 else 2 * power_of_two_from(ceil_div(n, 2))

# The first n elements of each signal, each times its factor.
fn complex_scaled(x, factors, n) =
  tensor [..i < take(shape(x), -2), j < n, part < 2] complex_product(x, [..i, j], factors, [j], part)

# One part of the product of x at i and y at j.
fn complex_product(x, i, y, j, part) = x[..i, 0] * y[..j, part] + x[..i, 1] * y[..j, 1 - part] * (2 * part - 1)

# The n-th roots of one, counterclockwise.
fn unit_roots(n, T) =
  tensor [k < n, part < 2] cast(if part == 0 then cos(turn_angle(k, n)) else sin(turn_angle(k, n)), T)

# The angle of k steps, where n make a whole turn.
fn turn_angle(k, n) = 6.283185307179586 * f64(k) / f64(n)
