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

# Vectors have these two functions. The error grows with the logarithm of the result, to at most 5e-6.
rule fractional_power: real
  y @ pow(x, exponent)
  if dtype(x) == f32 and shape(x) == shape(y)
  let [c] = contents(exponent)
  if floor(c) != c and abs(c) < 1e6
  => if c == 0.5 then sqrt(x) else exp(log(select(equal(x, -inf), inf, x)) * c)

# The bounds keep the reciprocal a normal number.
rule divide_by_constant: real
  y @ (x / divisor)
  if dtype(x) == f32 and shape(x) == shape(y)
  let [c] = contents(divisor)
  if 1e-30 < abs(c) and abs(c) < 1e30
  => x * (1 / c)

# A root is zero or far from it, so its reciprocal cannot overflow. One division for each row replaces one
# for each element.
rule divide_by_root: real
  y @ (x / root @ sqrt(_)) if dtype(x) == f32 and not known(shape(root) == shape(y)) => x * (1 / root)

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
