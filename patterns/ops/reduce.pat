# Reductions over some axes. Each keeps those axes, with an extent of 1.

# `combine` is given the extents to run over, and a function from positions on them to an element.
fn reduced(x, axes, combine) =
  tensor [..i < [if a in axes then 1 else n for [a, n] in enumerate(shape(x))]]
    combine([pick(shape(x), axes), k -> x[..interleave(axes, k, pick(i, without(all_axes(x), axes)))]])

op reduce_sum(x; axes) = reduced(x, axes, over -> { let [n, element] = over; sum [..k < n] element(k) })
op reduce_prod(x; axes) = reduced(x, axes, over -> { let [n, element] = over; prod [..k < n] element(k) })
op reduce_min(x; axes) = reduced(x, axes, over -> { let [n, element] = over; min [..k < n] element(k) })
op reduce_max(x; axes) = reduced(x, axes, over -> { let [n, element] = over; max [..k < n] element(k) })

op reduce_mean(x; axes) = map(reduce_sum(x; axes), total -> total / prod(pick(shape(x), axes)))

op softmax(x; axis) = {
  let e = exp(x - reduce_max(x; axes = [axis]));
  e * (1 / reduce_sum(e; axes = [axis]))
}

# Zero mean and unit variance. The variance takes a second pass, since one pass cancels when the mean is large.
op standardize(x; axes, epsilon) = {
  let centred = x - reduce_mean(x; axes);
  centred * (1 / sqrt(reduce_mean(centred * centred; axes) + epsilon))
}
