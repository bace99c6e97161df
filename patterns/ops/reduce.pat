# Reductions over some axes. Each keeps those axes, with an extent of 1.

# The shape of x once it is reduced.
fn kept_shape(x, axes) = [if axis in axes then 1 else n for [axis, n] in enumerate(shape(x))]

# The indices i, with k in their place on the reduced axes.
fn along(i, axes, k) = [match position(axes, axis) { none => j, n => k[n] } for [axis, j] in enumerate(i)]

op reduce_sum(x; axes) = tensor [..i < kept_shape(x, axes)] as_type(total_at(x, axes, i, e -> unhalved(e)), dtype(x))

# The sum of a function of the elements that are reduced to the one at i.
fn total_at(x, axes, i, f) = sum [..k < pick(shape(x), axes)] f(x[..along(i, axes, k)])

op reduce_prod(x; axes) = tensor [..i < kept_shape(x, axes)]
  as_type(prod [..k < pick(shape(x), axes)] unhalved(x[..along(i, axes, k)]), dtype(x))

op reduce_min(x; axes) = tensor [..i < kept_shape(x, axes)] min [..k < pick(shape(x), axes)] x[..along(i, axes, k)]
op reduce_max(x; axes) = tensor [..i < kept_shape(x, axes)] max [..k < pick(shape(x), axes)] x[..along(i, axes, k)]

# A mean of integers rounds toward zero.
op reduce_mean(x; axes) = tensor [..i < kept_shape(x, axes)] {
  let [n, total] = [prod(pick(shape(x), axes)), f -> total_at(x, axes, i, f)];
  as_type(
    if is_float(dtype(x)) then total(e -> unhalved(e)) / n
    else if width(dtype(x)) < 8 then total(e -> i64(e)) / max(n, 1)
    else mean_in_parts(total, cast(max(n, 1), dtype(x))),
    dtype(x))
}

# No type holds the sum of 64-bit integers, so their quotients and remainders by the count are summed apart.
fn mean_in_parts(total, n) = {
  let remainders = total(e -> rem(e, n));
  let [whole, rest] = [total(e -> e / n) + remainders / n, rem(remainders, n)];
  if whole > 0 and rest < 0 then whole - 1 else if whole < 0 and rest > 0 then whole + 1 else whole
}

op softmax(x; axis) = through_floats(x, y -> {
  let greatest = reduce_max(y; axes = [axis]);
  let e = tensor [..i < shape(x)] exp(y[..i] - greatest[..splice(i, axis, [0])]);
  let scale = tensor [..i < shape(greatest)] 1 / sum [k < shape(x)[axis]] e[..splice(i, axis, [k])];
  tensor [..i < shape(x)] e[..i] * scale[..splice(i, axis, [0])]
})

# x with zero mean and unit variance, then its mean, and the reciprocal of its deviation. The variance takes a second
# pass, since one pass cancels when the mean is large.
op standardize(x; axes, epsilon) = {
  let y = unhalved(x);
  let mean = reduce_mean(y; axes);
  let deviation = i -> {
    let squares = total_at(y, axes, i, e -> (e - mean[..i]) * (e - mean[..i]));
    sqrt(squares / prod(pick(shape(x), axes)) + epsilon)
  };
  let scale = tensor [..i < shape(mean)] 1 / deviation(i);
  # A product with the reciprocal is faster than a quotient, but would spoil one that is exact.
  let standard = if is_rounded(epsilon) then tensor [..i < shape(x)] (y[..i] - at(mean, i)) * at(scale, i)
    else (y - mean) / (tensor [..i < shape(mean)] deviation(i));
  [as_type(result, dtype(x)) for result in [standard, mean, scale]]
}
