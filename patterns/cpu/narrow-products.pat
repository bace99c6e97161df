# Puts products of narrow types into the forms that the matrix microkernel has.

# Whether x only widens bytes to i32, and if so, their type.
fn byte_type(x) =
  if is_map(x) then match body(x) { cast(y[..], _) if dtype(y) in [u8, i8] => dtype(y), _ => none } else none

# A tensor of i32 as one of the byte type T, and a zero point to subtract from that, in terms of the loops of x. It may
# have been moved or padded since its own zero point was subtracted.
fn as_bytes(x, T) = if not name(x) in ["tensor", "reshape"] then none else match body(x) {
  cast(y[..], _) if byte_type(x) != none => shifted_to(T, x, body(x), dtype(y), i32(0)),
  y[..i] - z[..j] if byte_type(y) != none and byte_type(y) == byte_type(z) and not is_lookup(x) =>
    shifted_to(T, x, body_at(y, i), byte_type(y), body_at(z, j)),
  (y[..i] ?? default) if not is_lookup(x) let [narrow, zero] = as_bytes(y, T) => match [default, loops(x)] {
    [none, own] => [tensor [..own] narrow[..i], substitute(zero, loops(y), i)],
    [0, own] if not uses_any(zero, loops(y)) => [tensor [..own] narrow[..i] ?? cast(zero, T), zero],
    _ => none,
  },
  _ => none,
}

fn shifted_to(T, x, element, from, zero) = {
  let shift = i32(lowest(T)) - i32(lowest(from));
  let own = loops(x);
  if from == T then [tensor [..own] match element { cast(read, _) => read }, zero]
  else [tensor [..own] cast(element + shift, T), zero + shift]
}

fn is_zero(e) = e is 0 or match e { cast(x[..], _) => any_bits(x, -1) is false, _ => false }

# The sum of one factor, which has only those of the product's loops that the factor uses.
fn total_of(v, k, factor) = {
  let own = [i for i in loops(v) if uses(factor, i)];
  let totals = tensor [..own] sum [..k] factor;
  totals[..own]
}

# The left factor as the machine multiplies it, and its zero point. With no instruction for bytes, it is widened to i16,
# in which the zero point can be taken off at once.
fn left_factor(x) =
  if unsigned_byte_products == 1 then as_bytes(x, u8)
  else if signed_byte_products == 1 then as_bytes(x, i8)
  else if as_bytes(x, u8) is none then none
  else [tensor [..i < shape(x)] i16(x[..i]), i32(0)]

# (a - p)(b - q) is ab - pb - q(a - p), and only the first of those needs a product. The weights become the i8.
rule multiply_bytes: exact
  v @ (tensor [..i] sum [..k] one @ _[..] * other @ _[..])
  if dtype(v) == i32
  let [x[..j], w[..l]] = if is_constant(source(one)) then [other, one] else [one, other]
  let [[a, of_a], [b, of_b]] = [left_factor(x), as_bytes(w, i8)]
  let [p, q] = [substitute(of_a, loops(x), j), substitute(of_b, loops(w), l)]
  if not uses_any([p, q], k) and not is_filter(v, x[..j])
  let products = tensor [..i] sum [..k] i32(a[..j]) * i32(b[..l])
  let nearer = if is_zero(p) then products[..i] else products[..i] - p * total_of(v, k, i32(b[..l]))
  => tensor [..i] (if is_zero(q) then nearer else nearer - q * total_of(v, k, i32(a[..j]) - p))

fn widened(read) = match read { x[..i] => { let wide = tensor [..j < shape(x)] f32(x[..j]); wide[..i] } }

# The terms are no longer rounded one by one.
rule widen_product: real
  v @ (tensor [..i] sum [..k] a @ _[..] * b @ _[..])
  if dtype(v) in [f16, bf16] and not is_lookup(v)
  let wide = tensor [..i] sum [..k] widened(a) * widened(b)
  => tensor [..i] cast(wide[..i], dtype(v))
