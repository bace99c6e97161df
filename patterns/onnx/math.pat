# ONNX's elementwise operators.

op onnx.Identity(x) since 1 = x
op onnx.Neg(x) since 6 = -x
op onnx.Abs(x) since 6 = abs(x)
op onnx.Reciprocal(x) since 6 = 1 / x
op onnx.Sqrt(x) since 6 = sqrt(x)
op onnx.Exp(x) since 6 = exp(x)
op onnx.Log(x) since 6 = log(x)
op onnx.Tanh(x) since 6 = tanh(x)
op onnx.Erf(x) since 9 = erf(x)
op onnx.Sin(x) since 7 = sin(x)
op onnx.Cos(x) since 7 = cos(x)
op onnx.Floor(x) since 6 = floor(x)
op onnx.Ceil(x) since 6 = ceil(x)
op onnx.Round(x) since 11 = round(x)
op onnx.Sign(x) since 9 = map(x, e -> if e > 0 then 1 else if e < 0 then -1 else e)
op onnx.IsNaN(x) since 9 = not equal(x, x)

op onnx.IsInf(x; detect_negative = 1, detect_positive = 1) since 10 =
  map(x, e -> detect_negative == 1 and e == -inf or detect_positive == 1 and e == inf)

# These have no scalar function of their own. In f64, their identities lose nothing that a narrower type keeps.
fn in_f64(x, f) = map(x, e -> cast(f(f64(e)), dtype(x)))

op onnx.Tan(x) since 7 = in_f64(x, e -> sin(e) / cos(e))
op onnx.Cosh(x) since 9 = in_f64(x, e -> (exp(e) + exp(-e)) / 2)
op onnx.Sinh(x) since 9 = in_f64(x, e -> tanh(e) * (exp(e) + exp(-e)) / 2)
op onnx.Acosh(x) since 9 = in_f64(x, e -> log(e + sqrt(e - 1) * sqrt(e + 1)))
op onnx.Atanh(x) since 9 = in_f64(x, e -> (log_1p(e) - log_1p(-e)) / 2)

op onnx.Add(a, b) since 7 commutative = a + b
op onnx.Sub(a, b) since 7 = a - b
op onnx.Mul(a, b) since 7 commutative = a * b
op onnx.Div(a, b) since 7 = a / b

op onnx.Pow(a, b) since 7 =
  if is_float(dtype(a)) and dtype(b) == dtype(a) then pow(a, b) else cast(pow(f64(a), f64(b)), dtype(a))

# The result has the sign of the dividend if `fmod` is set, and otherwise that of the divisor.
op onnx.Mod(a, b; fmod = 0) since 10 = if fmod == 1 then rem(a, b) else
  tensor [..i < both(a, b)] {
    let [r, divisor] = [rem(at(a, i), at(b, i)), at(b, i)];
    if r != 0 and (r < 0) != (divisor < 0) then r + divisor else r
  }

op onnx.Mean(..xs) since 6 = sum_of(xs) / len(xs)
op onnx.Sum(..xs) since 6 = sum_of(xs)
op onnx.Min(..xs) since 6 = min(xs)
op onnx.Max(..xs) since 6 = max(xs)

fn sum_of(xs) = match xs { [only] => only, [..others, last] => sum_of(others) + last }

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

# The other attributes concern only 8-bit floats.
op onnx.Cast(x; to, saturate = 1, round_mode = "up") since 6 = cast(x, onnx_type(to))
op onnx.CastLike(x, like; saturate = 1, round_mode = "up") since 15 = cast(x, dtype(like))

op onnx.Clip(x, low?, high?) since 11 = {
  let raised = if low == none then x else max(x, low);
  if high == none then raised else min(raised, high)
}
op onnx.Clip(x; min = -3.4028234663852886e38, max = 3.4028234663852886e38) since 6 = onnx.Clip(x, min, max)
