// What generated code calls for the arithmetic that WGSL lacks, or defines too loosely. FLOAT and INTEGER stand for
// each such type, and WORDS for how many a FLOAT takes, which decides how long its series are. UNSIGNED is as wide as
// the INTEGER.

fn floor_quotient(a: i32, b: i32) -> i32 {
  let quotient = quotient_i32(a, b);
  return select(quotient - i32((quotient * b != a) & ((a < 0) != (b < 0))), 0, b == 0);
}

// Vulkan leaves a negative remainder undefined, and a driver may find one in `a - a / b * b`. So only magnitudes are
// divided. A call also keeps a constant divisor of zero from being refused when the shader is built.
fn quotient_INTEGER(a: INTEGER, b: INTEGER) -> INTEGER {
  let size = bitcast<INTEGER>(bitcast<UNSIGNED>(abs(a)) / bitcast<UNSIGNED>(abs(b)));
  return select(size, INTEGER(0) - size, (a < 0) != (b < 0));
}

// Mesa's software driver divides exactly, but leaves a quotient by a constant zero undefined.
fn plain_div_FLOAT(a: FLOAT, b: FLOAT) -> FLOAT {
  return select(a / select(b, 1, b == 0), a * with_sign_FLOAT(infinity_FLOAT(), b), b == 0);
}

// A GPU's quotient may be over two units off, which is enough to round a quantised value the wrong way.
fn div_f32(a: f32, b: f32) -> f32 {
  let rough = a / b;
  let rest = fma(-rough, b, a);
  let better = rough + rest / b;
  return select(better, rough, is_nan_f32(better) | (rest == 0));
}
fn div_f64(a: f64, b: f64) -> f64 { return a / b; }

// So may a root, and that of a square must be exact.
fn sqrt_f32(x: f32) -> f32 {
  let rough = sqrt(x);
  let rest = fma(-rough, rough, x);
  let better = rough + rest / (2 * rough);
  return select(better, rough, is_nan_f32(better) | (rest == 0) | (rough == 0));
}
fn sqrt_f64(x: f64) -> f64 { return sqrt(x); }

// A driver may round a half toward zero, or away from it.
fn round_FLOAT(x: FLOAT) -> FLOAT {
  let below = floor(abs(x));
  let rest = abs(x) - below;
  let is_odd = floor(below * 0.5) != below * 0.5;
  return with_sign_FLOAT(select(below, below + 1, (rest > 0.5) | ((rest == 0.5) & is_odd)), x);
}

// A driver may fold a constant infinity or NaN as if there were none. It cannot know that the launch's number is even.
fn f32_of_bits(bits: u32) -> f32 { return bitcast<f32>(bits | (u32(given[0].x) & 1u)); }
fn f64_of_bits(bits: u64) -> f64 { return bitcast<f64>(bits | u64(u32(given[0].x) & 1u)); }
fn infinity_FLOAT() -> FLOAT { return FLOAT(f32_of_bits(0x7f800000u)); }
fn nan_FLOAT() -> FLOAT { return FLOAT(f32_of_bits(0x7fc00000u)); }

// A driver may assume that there is no NaN, so it is found by its bits.
fn is_nan_f32(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn is_nan_f64(x: f64) -> bool { return (bitcast<u64>(x) << 1u) > (0x7fflu << 53u); }
fn is_negative_f32(x: f32) -> bool { return bitcast<i32>(x) < 0; }
fn is_negative_f64(x: f64) -> bool { return bitcast<i64>(x) < 0li; }
fn with_sign_f32(x: f32, of_sign: f32) -> f32 {
  return bitcast<f32>((bitcast<u32>(x) & 0x7fffffffu) | (bitcast<u32>(of_sign) & 0x80000000u));
}
fn with_sign_f64(x: f64, of_sign: f64) -> f64 {
  return bitcast<f64>(((bitcast<u64>(x) << 1u) >> 1u) | ((bitcast<u64>(of_sign) >> 63u) << 63u));
}

fn equal_FLOAT(a: FLOAT, b: FLOAT) -> bool { return (a == b) & !is_nan_FLOAT(a) & !is_nan_FLOAT(b); }
fn less_FLOAT(a: FLOAT, b: FLOAT) -> bool { return a < b; }
fn less_equal_FLOAT(a: FLOAT, b: FLOAT) -> bool { return a <= b; }
fn min_FLOAT(a: FLOAT, b: FLOAT) -> FLOAT { return select(select(min(a, b), b, is_nan_FLOAT(b)), a, is_nan_FLOAT(a)); }
fn max_FLOAT(a: FLOAT, b: FLOAT) -> FLOAT { return select(select(max(a, b), b, is_nan_FLOAT(b)), a, is_nan_FLOAT(a)); }

// Long division: each step takes off the divisor times a power of two, which is exact.
fn rem_FLOAT(a: FLOAT, b: FLOAT) -> FLOAT {
  if is_nan_FLOAT(a) | is_nan_FLOAT(b) | (abs(a) == infinity_FLOAT()) | (b == 0) { return nan_FLOAT(); }
  var rest = abs(a);
  var part = abs(b);
  for (var n = 0; n < 2100 && part <= rest * 0.5; n++) { part *= 2; }
  for (var n = 0; n < 2100 && part >= abs(b) && rest >= abs(b); n++) {
    rest -= select(0, part, rest >= part);
    part *= 0.5;
  }
  return with_sign_FLOAT(rest, a);
}

fn exp_f32(x: f32) -> f32 { return exp(x); }
fn exp_f64(x: f64) -> f64 {
  let n = round(clamp(x, -800, 800) * 1.4426950408889634);
  let r = fma(n, -1.9082149292705877e-10, fma(n, -0.6931471803691238, clamp(x, -800, 800)));
  var sum = 1lf;
  for (var k = 14; k > 0; k--) { sum = 1 + sum * r / f64(k); }
  let half = i64(i32(n) / 2);
  let scales = vec2(half, i64(i32(n)) - half) + 1023li;
  return select(sum * bitcast<f64>(scales.x << 52u) * bitcast<f64>(scales.y << 52u), x, is_nan_f64(x));
}

// The logarithm of a number from about 0.7 to 1.4. WGSL's own has only a small absolute error there.
fn log_near_one_FLOAT(x: FLOAT) -> FLOAT {
  let s = (x - 1) / (x + 1);
  var sum = FLOAT(0);
  for (var k = 5 * WORDS; k >= 0; k--) { sum = 1 / FLOAT(2 * k + 1) + sum * s * s; }
  return 2 * s * sum;
}
fn log_f32(x: f32) -> f32 {
  return select(select(log(x), log_near_one_f32(x), abs(x - 1) < 0.3), nan_f32(), (x < 0) | is_nan_f32(x));
}
fn log_f64(x: f64) -> f64 {
  if !(x > 0) | (x == infinity_f64()) | is_nan_f64(x) { return f64(log_f32(select(f32(x), -1, x < 0))); }
  let exponent = (bitcast<i64>(x * 1.4142135623730951) >> 52u) - 1023li;
  let fraction = bitcast<f64>(bitcast<i64>(x) - (exponent << 52u));
  return f64(i32(exponent)) * 0.6931471805599453 + log_near_one_f64(fraction);
}

fn tanh_f64(x: f64) -> f64 {
  let y = 2 * min(abs(x), 20);
  var series = f64(1);
  for (var k = 14; k > 1; k--) { series = 1 + series * y * (1 / f64(k)); }
  let grown = select(exp_f64(y) - 1, series * y, y < 0.4);
  return select(with_sign_f64(grown / (grown + 2), x), x, is_nan_f64(x));
}

fn beyond_quarters_f32(x: f32, n: f32) -> f32 {
  return fma(n, -7.549790126404332e-8, fma(n, -4.837512969970703e-4, fma(n, -1.5703125, x)));
}
fn beyond_quarters_f64(x: f64, n: f64) -> f64 {
  return fma(n, -6.077100506506192e-11, fma(n, -1.5707963267341256, x));
}

// Digit n after the point of 2 / pi, in base 4096.
fn quarters_digit(n: i32) -> i32 {
  let pairs = array<i32, 46>(
    0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62, 0x95993c, 0x439041, 0xfe5163, 0xabdebb, 0xc561b7,
    0x246e3a, 0x424dd2, 0xe00649, 0x2eea09, 0xd1921c, 0xfe1deb, 0x1cb129, 0xa73ee8, 0x8235f5, 0x2ebb44, 0x84e99c,
    0x7026b4, 0x5f7e41, 0x3991d6, 0x398353, 0x39f49c, 0x845f8b, 0xbdf928, 0x3b1ff8, 0x97ffde, 0x05980f, 0xef2f11,
    0x8b5a0a, 0x6d1f6d, 0x367ecf, 0x27cb09, 0xb74f46, 0x3f669e, 0x5fea2d, 0x7527ba, 0xc7ebe5, 0xf17b3d, 0x0739f7,
    0x8a5292, 0xea6bfb);
  return select((pairs[max(n, 0) / 2] >> select(12u, 0u, (n & 1) == 1)) & 4095, 0, n < 0);
}

// The quarter turns in a large angle, by long multiplication from the last column up. Those beyond the units' are whole
// turns, and are left out.
fn far_quarters_FLOAT(x: FLOAT) -> FLOAT {
  var rest = abs(x);
  var place = 0;
  for (; place < 85 && rest >= 4096; place++) { rest *= 0.000244140625; }
  var digits: array<i32, 3 * WORDS>;
  for (var n = 0; n < 3 * WORDS; n++) {
    digits[n] = i32(rest);
    rest = fract(rest) * 4096;
  }
  var column = 0;
  var quarters = FLOAT(0);
  for (var k = 2 + 2 * WORDS; k >= 0; k--) {
    column >>= 12u;
    for (var n = 0; n < 3 * WORDS; n++) { column += digits[n] * quarters_digit(place - n - 1 + k); }
    quarters = FLOAT(column & select(4095, 3, k == 0)) + quarters * 0.000244140625;
  }
  return select(quarters, -quarters, x < 0);
}

// The sine of x and some more quarter turns. WGSL's own is only good to 1 part in 2,000, and only near zero.
fn turned_sin_FLOAT(x: FLOAT, quarters: i32) -> FLOAT {
  var n = round(x * 0.6366197723675814);
  var r = beyond_quarters_FLOAT(x, n);
  if abs(x) > 65536 {
    let far = far_quarters_FLOAT(x);
    n = round(far);
    r = (far - n) * 1.5707963267948966;
  }
  let quadrant = i32(n - 4 * floor(n * 0.25)) + quarters;
  var sine = FLOAT(1);
  var cosine = FLOAT(1);
  for (var k = 8 * WORDS + 2; k > 0; k -= 2) {
    sine = 1 - sine * r * r * (1 / FLOAT(k * (k + 1)));
    cosine = 1 - cosine * r * r * (1 / FLOAT(k * (k - 1)));
  }
  let value = select(sine * r, cosine, (quadrant & 1) == 1);
  let has_none = is_nan_FLOAT(x) | (abs(x) == infinity_FLOAT());
  return select(select(value, -value, (quadrant & 2) == 2), nan_FLOAT(), has_none);
}
fn sin_FLOAT(x: FLOAT) -> FLOAT { return turned_sin_FLOAT(x, 0); }
fn cos_FLOAT(x: FLOAT) -> FLOAT { return turned_sin_FLOAT(x, 1); }

// Halving the angle twice makes the series short.
fn atan_f64(x: f64) -> f64 {
  var t = select(abs(x), 1 / abs(x), abs(x) > 1);
  t /= 1 + sqrt(1 + t * t);
  t /= 1 + sqrt(1 + t * t);
  var sum = f64(0);
  for (var k = 12; k >= 0; k--) { sum = 1 / f64(2 * k + 1) - sum * t * t; }
  return with_sign_f64(select(4 * t * sum, 1.5707963267948966 - 4 * t * sum, abs(x) > 1), x);
}

// WGSL's own is not defined for a negative base. A small power in steps of 1/128 is multiplied out from roots, so that
// it can be exact.
fn pow_FLOAT(a: FLOAT, b: FLOAT) -> FLOAT {
  if (b == 0 && !is_nan_FLOAT(b)) | (a == 1 && !is_nan_FLOAT(a)) { return 1; }
  if is_nan_FLOAT(a) | is_nan_FLOAT(b) { return nan_FLOAT(); }
  let is_whole = floor(b) == b;
  if a < 0 && !is_whole && abs(a) != infinity_FLOAT() { return nan_FLOAT(); }
  if floor(128 * b) == 128 * b && abs(b) < 64 {
    var power = FLOAT(1);
    for (var bit = 32; bit > 0; bit /= 2) { power = power * power * select(1, a, (i32(abs(b)) & bit) != 0); }
    var root = abs(a);
    for (var rest = i32(128 * abs(b)) & 127; rest != 0; rest = (2 * rest) & 127) {
      root = sqrt_FLOAT(root);
      power = abs(power) * select(1, root, rest >= 64);
    }
    return select(power, div_FLOAT(1, power), b < 0);
  }
  let magnitude = select(exp_FLOAT(b * log_FLOAT(abs(a))), 1, abs(a) == 1);
  return select(magnitude, -magnitude, is_negative_FLOAT(a) && is_whole && floor(b * 0.5) != b * 0.5);
}

fn to_bf16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan_f32(x));
}

// f8e8m0 is only an exponent.
fn from_power(code: u32) -> f32 { return bitcast<f32>(select(max(code << 23u, 0x400000u), 0x7fc00000u, code == 255u)); }
fn to_power(x: f32) -> u32 {
  let bits = bitcast<u32>(x) & 0x7fffffffu;
  let code = select((bits + 0x3fffffu + ((bits >> 23u) & 1u)) >> 23u, u32(bits > 0x600000u), bits < 0x800000u);
  return select(min(code, 255u), 255u, x < 0);
}

// Any other narrow float, from its mantissa's width, its bias, and the codes of its sign and its special values.
fn widened(code: u32, width: u32, bias: i32, sign_bit: u32, greatest: u32, infinity: u32, nan: u32) -> f32 {
  let magnitude = code & (sign_bit - 1u);
  let exponent = max(magnitude >> width, 1u);
  let scale = bitcast<f32>(u32(i32(exponent - width) - bias + 127) << 23u);
  let number = select(f32(magnitude - ((exponent - 1u) << width)) * scale, infinity_f32(), magnitude == infinity);
  let signed = bitcast<f32>(bitcast<u32>(number) | select(0u, 0x80000000u, (code & sign_bit) != 0u));
  return select(signed, nan_f32(), (code == nan) | ((magnitude > greatest) & (magnitude != infinity)));
}
fn narrowed(x: f32, width: u32, bias: i32, sign_bit: u32, greatest: u32, infinity: u32, nan: u32) -> u32 {
  let exponent = clamp(i32(extractBits(bitcast<u32>(x), 23u, 8u)) - 127, 1 - bias, 32);
  let steps = round_f32(min(abs(x), 1e9) * bitcast<f32>(u32(i32(width) - exponent + 127) << 23u));
  let rounded = (u32(exponent + bias - 1) << width) + u32(steps);
  let overflow = select(select(greatest, nan, nan != 0xffffffffu), infinity, infinity != 0xffffffffu);
  let magnitude = select(rounded, overflow, rounded > greatest);
  let is_signed = is_negative_f32(x) & ((magnitude != 0u) | (nan != sign_bit));
  return select(magnitude | select(0u, sign_bit, is_signed), select(nan, sign_bit, nan == 0xffffffffu), is_nan_f32(x));
}
