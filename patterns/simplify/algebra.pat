# Identities of tensor operators. A constant may broadcast, so dropping one must not change the shape.

rule add_integer_zero: exact
  y @ (x + 0) if not is_float(dtype(x)) and shape(x) == shape(y) => x

# Subtracting 0.0 keeps the sign of -0.0, which adding it does not.
rule subtract_zero: exact
  y @ (x - 0) if shape(x) == shape(y) => x

rule scale_by_one: exact
  y @ (x * 1 | x / 1) if shape(x) == shape(y) => x

rule square: exact
  y @ pow(x, 2) if shape(x) == shape(y) => x * x

rule cube: real
  y @ pow(x, 3) if shape(x) == shape(y) => x * x * x

# Vectors have roots, logarithms and exponentials. Only an exponent in steps of 1/128 can have an exact power other
# than 0, 1 and infinity. For the others, the error grows with the logarithm of the result, to at most 5e-6.
rule fractional_power: real
  y @ pow(x, exponent)
  if dtype(x) == f32 and shape(x) == shape(y)
  let [c] = contents(exponent)
  if floor(c) != c and (if floor(128 * c) == 128 * c then abs(c) < 4 else abs(c) < 1e6)
  let base = select(equal(x, -inf), inf, x)
  => if c == 0.5 then sqrt(x)
    else if floor(128 * c) != 128 * c then exp(log(base) * c)
    else if c < 0 then 1 / power_by_roots(base, -c)
    else power_by_roots(base, c)

# No factor is further from 1 than the result is, so none overflows before it does.
fn power_by_roots(x, c) =
  if c == 1 then x else if c > 1 then x * power_by_roots(x, c - 1) else power_by_roots(sqrt(x), 2 * c)

# Any other reciprocal is rounded, and 21 * (1 / 7) is more than 3. The bounds keep it a normal number.
rule divide_by_constant: exact
  y @ (x / divisor)
  if dtype(x) in [f32, f64] and shape(x) == shape(y)
  let [c] = contents(divisor)
  if is_power_of_two(c) and 1e-30 < abs(c) and abs(c) < 1e30
  => x * (1 / c)

# The last bit of its argument is lost in the rounding of `erf` itself. This is how a GELU is exported.
rule scale_error_function: real
  y @ erf(x / divisor)
  if dtype(x) == f32 and shape(x) == shape(y)
  let [c] = contents(divisor)
  if 1e-30 < abs(c) and abs(c) < 1e30
  => erf(x * (1 / c))

# A normalisation takes one division for each row, and not for each element. With such an epsilon its result is not
# exact anyway. A root is zero or far from it, so its reciprocal cannot overflow.
rule divide_by_root: real
  y @ (x / root @ sqrt(_ + epsilon))
  if dtype(x) == f32 and not known(shape(root) == shape(y))
  let [c] = contents(epsilon)
  if is_rounded(c)
  => x * (1 / root)

rule drop_cast: exact
  cast(x, T) if dtype(x) == T => x

rule merge_transposes: exact
  transpose(transpose(x; perm = p); perm = q) => transpose(x; perm = pick(p, q))

rule drop_transpose: exact
  transpose(x; perm) if perm == all_axes(x) => x

rule merge_reshapes: exact
  reshape(reshape(x, _), shape) => reshape(x, shape)

rule drop_reshape: exact
  reshape(x, shape) if shape(x) == shape => x
