# ONNX's conversions between element types.

op onnx.Cast(x; to, saturate = 1, round_mode = "up") since 6 = converted(x, onnx_type(to), saturate, round_mode)
op onnx.CastLike(x, like; saturate = 1, round_mode = "up") since 15 = converted(x, dtype(like), saturate, round_mode)

op onnx.BitCast(x: S[..]; to) since 26 = {
  let T = onnx_type(to);
  require bit_width(S) == bit_width(T) or width(S) == width(T) and all(U in [bool, i8, u8] for U in [S, T]),
    ["the types ", S, " and ", T, " must have the same number of bits"];
  map(x, e -> stored_as(T, to_bits(e)))
}

fn stored_as(T, bits) = from_bits(cast(0, T), bits)

fn is_float8(T) = is_float(T) and bit_width(T) == 8

fn converted(x, T, saturate, round_mode) =
  if T == f8e8m0 then map(x, e -> to_power_of_two(abs(f64(e)), saturate, round_mode))
  else if is_float8(T) and saturate == 1 then map(x, e -> saturated(f64(e), T))
  else if T in [i2, u2, i4, u4] and is_float(dtype(x)) then map(x, e -> truncated_or_zero(f64(e), T))
  else cast(x, T)

# The nearest finite value of an 8-bit float type. Only one of those types has an infinity to stop short of.
fn saturated(e, T) = {
  let greatest = cast(if T == f8e5m2 then 57344 else highest(T), dtype(e));
  cast(clamp(e, -greatest, greatest), T)
}

# The specification leaves a float that is out of range undefined. ONNX's reference implementation gives zero.
fn truncated_or_zero(e, T) = cast(if f64(lowest(T)) - 1 < e and e < f64(highest(T)) + 1 then e else 0, T)

# An f64 is rounded by adding to its 52 bits of mantissa, which may carry into the exponent, and then dropping them.
fn to_power_of_two(e, saturate, round_mode) = {
  require round_mode in ["up", "down", "nearest"], ["there is no round_mode called ", round_mode];
  let nudge = match round_mode { "up" => shift_left(1, 52) - 1, "nearest" => shift_left(1, 51), _ => 0 };
  let bounded = clamp(e, f64(lowest(f8e8m0)), f64(highest(f8e8m0)));
  let exponent = shift_right(to_bits(bounded) + nudge, 52) - 1023;
  stored_as(f8e8m0, if e != e or saturate == 0 and e != bounded then 255 else exponent + 127)
}
