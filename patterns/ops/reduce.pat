# Reductions over some axes. Each keeps those axes, with an extent of 1.

# The shape of x once it is reduced.
fn kept_shape(x, axes) = [if axis in axes then 1 else n for [axis, n] in enumerate(shape(x))]

# The indices i, with k in their place on the reduced axes.
fn along(i, axes, k) = [match position(axes, axis) { none => j, n => k[n] } for [axis, j] in enumerate(i)]

op reduce_sum(x; axes) = tensor [..i < kept_shape(x, axes)] sum [..k < pick(shape(x), axes)] x[..along(i, axes, k)]
op reduce_prod(x; axes) = tensor [..i < kept_shape(x, axes)] prod [..k < pick(shape(x), axes)] x[..along(i, axes, k)]
op reduce_min(x; axes) = tensor [..i < kept_shape(x, axes)] min [..k < pick(shape(x), axes)] x[..along(i, axes, k)]
op reduce_max(x; axes) = tensor [..i < kept_shape(x, axes)] max [..k < pick(shape(x), axes)] x[..along(i, axes, k)]

op reduce_mean(x; axes) = {
  let n = pick(shape(x), axes);
  tensor [..i < kept_shape(x, axes)] (sum [..k < n] x[..along(i, axes, k)]) / prod(n)
}

op softmax(x; axis) = {
  let greatest = reduce_max(x; axes = [axis]);
  let e = tensor [..i < shape(x)] exp(x[..i] - greatest[..splice(i, axis, [0])]);
  let scale = tensor [..i < shape(greatest)] 1 / sum [k < shape(x)[axis]] e[..splice(i, axis, [k])];
  tensor [..i < shape(x)] e[..i] * scale[..splice(i, axis, [0])]
}

# x with zero mean and unit variance, then its mean, and the reciprocal of its deviation. The variance takes a second
# pass, since one pass cancels when the mean is large.
op standardize(x; axes, epsilon) = {
  let [mean, n] = [reduce_mean(x; axes), pick(shape(x), axes)];
  let scale = tensor [..i < shape(mean)] {
    let squares = sum [..k < n] { let centred = x[..along(i, axes, k)] - mean[..i]; centred * centred };
    1 / sqrt(squares / prod(n) + epsilon)
  };
  [tensor [..i < shape(x)] (x[..i] - at(mean, i)) * at(scale, i), mean, scale]
}
