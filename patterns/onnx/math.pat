# ONNX's elementwise operators.

op onnx.Identity(x?) since 1 = if sort_of(x) == "tensor" then x else [x]
op onnx.Neg(x) since 6 = -x
op onnx.Abs(x) since 6 = abs(x)
op onnx.Reciprocal(x) since 6 = 1 / x
op onnx.Sqrt(x) since 6 = sqrt(x)
op onnx.Exp(x) since 6 = exp(x)
op onnx.Log(x) since 6 = log(x)
op onnx.Log1p(x) since 29 = widely(x, e -> log_1p(e))
op onnx.Expm1(x) since 29 = widely(x, e -> exp_m1(e))
op onnx.Tanh(x) since 6 = tanh(x)
op onnx.Erf(x) since 9 = if is_float(dtype(x)) then erf(x) else in_f64(x, e -> erf(e))
op onnx.Sin(x) since 7 = sin(x)
op onnx.Cos(x) since 7 = cos(x)
op onnx.Atan(x) since 7 = atan(x)
op onnx.Floor(x) since 6 = floor(x)
op onnx.Ceil(x) since 6 = ceil(x)
op onnx.Round(x) since 11 = round(x)
op onnx.Sign(x) since 9 = map(x, e -> sign_of(e))
op onnx.IsNaN(x) since 9 = { let y = comparable(x); not equal(y, y) }

op onnx.IsInf(x; detect_negative = 1, detect_positive = 1) since 10 =
  map(comparable(x), e -> detect_negative == 1 and e == -inf or detect_positive == 1 and e == inf)

fn comparable(x) = if is_float8(dtype(x)) then f32(x) else x

# These have no scalar function of their own. In f64, their identities lose nothing that a narrower type keeps.
fn in_f64(x, f) = map(x, e -> cast(f(f64(e)), dtype(x)))

op onnx.Tan(x) since 7 = in_f64(x, e -> sin(e) / cos(e))
op onnx.Asin(x) since 7 = in_f64(x, e -> atan(e / sqrt((1 - e) * (1 + e))))
op onnx.Acos(x) since 7 = in_f64(x, e -> 2 * atan(sqrt((1 - e) / (1 + e))))
op onnx.Cosh(x) since 9 = in_f64(x, e -> hyperbolic_cosine(e))
op onnx.Sinh(x) since 9 = in_f64(x, e -> tanh(e) * hyperbolic_cosine(e))
op onnx.Atanh(x) since 9 = in_f64(x, e -> (log_1p(e) - log_1p(-e)) / 2)
op onnx.Acosh(x) since 9 = in_f64(x, e -> inverse_hyperbolic(e, e - 1 + sqrt(e - 1) * sqrt(e + 1)))

op onnx.Asinh(x) since 9 =
  in_f64(x, e -> sign_of(e) * inverse_hyperbolic(abs(e), abs(e) + e * e / (1 + sqrt(1 + e * e))))

# exp(e) would overflow a little before its half does.
fn hyperbolic_cosine(e) = { let root = exp(e / 2); 0.5 * root * root + 0.5 / root / root }

# log(1 + u), where u nears 2e as e grows, and so may have overflowed.
fn inverse_hyperbolic(e, u) = if e > 1e9 then log(e) + 0.6931471805599453 else log_1p(u)

fn sign_of(e) = if e > 0 then 1 else if e < 0 then -1 else e

op onnx.Add(a, b) since 7 commutative = a + b
op onnx.Sub(a, b) since 7 = a - b
op onnx.Mul(a, b) since 7 commutative = a * b
op onnx.Div(a, b) since 7 = a / b

op onnx.Pow(a, b) since 7 =
  if is_float(dtype(a)) and dtype(b) == dtype(a) then pow(a, b)
  else if is_float(dtype(a)) or is_float(dtype(b)) then cast(pow(f64(a), f64(b)), dtype(a))
  else tensor [..i < both(a, b)] integer_power(at(a, i), i64(at(b, i)))

# Only the powers of -1, 0 and 1 fit when the exponent has more than six bits, and they depend on its parity alone.
# A negative power rounds toward zero.
fn integer_power(base, n) = {
  let exponent = if 0 <= n and n < 64 then n else 62 + bit_and(n, 1);
  if n < 0 and base != 1 and base != -1 then 0 else by_squaring(base, exponent, 6)
}

fn by_squaring(base, n, bits) = {
  let factor = if bit_and(n, 1) == 1 then base else 1;
  if bits == 1 then factor else factor * by_squaring(base * base, shift_right(n, 1), bits - 1)
}

# The result has the sign of the dividend if `fmod` is set, and otherwise that of the divisor.
op onnx.Mod(a, b; fmod = 0) since 10 = if fmod == 1 then rem(a, b) else
  tensor [..i < both(a, b)] {
    let [r, divisor] = [rem(at(a, i), at(b, i)), at(b, i)];
    if r != 0 and (r < 0) != (divisor < 0) then r + divisor else r
  }

op onnx.Mean(..xs) since 6 = at_least_f32(xs, wide -> sum_of(wide) / len(xs))
op onnx.Sum(..xs) since 6 = at_least_f32(xs, wide -> sum_of(wide))
op onnx.Min(..xs) since 6 = in_halves(xs, few -> min(few))
op onnx.Max(..xs) since 6 = in_halves(xs, few -> max(few))

fn sum_of(xs) = in_halves(xs, few -> in_turn(few[0], drop(few, 1), pair -> pair[0] + pair[1]))

# Applies a function that combines a list. A long list is taken in halves, so that no chain grows deep.
fn in_halves(xs, f) =
  if len(xs) <= 16 then f(xs) else f([in_halves(take(xs, len(xs) // 2), f), in_halves(drop(xs, len(xs) // 2), f)])

op onnx.Not(x) since 1 = not x
op onnx.And(a, b) since 7 commutative = a and b
op onnx.Or(a, b) since 7 commutative = a or b
op onnx.Xor(a, b) since 7 commutative = not equal(a, b)
op onnx.Equal(a, b) since 7 commutative = equal(a, b)
op onnx.Less(a, b) since 7 = a < b
op onnx.Greater(a, b) since 7 = a > b
op onnx.LessOrEqual(a, b) since 12 = a <= b
op onnx.GreaterOrEqual(a, b) since 12 = a >= b
op onnx.Where(condition, yes, no) since 9 = select(condition, yes, no)

op onnx.Clip(x, low?, high?) since 11 = {
  let bound = limit -> if rank(limit) > rank(x) then reshape(limit, []) else limit;
  let raised = if low == none then x else max(x, bound(low));
  if high == none then raised else min(raised, bound(high))
}
op onnx.Clip(x; min = -3.4028234663852886e38, max = 3.4028234663852886e38) since 6 =
  onnx.Clip(x, literal(dtype(x), [], [min]), literal(dtype(x), [], [max]))
