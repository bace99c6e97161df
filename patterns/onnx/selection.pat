# ONNX's operators that select as many elements as the data says.

op onnx.NonZero(x) since 9 = {
  let found = true_positions(flat(bool(x)));
  if rank(x) == 0 then fill(; shape = [0, count(found)], value = 0, dtype = i64)
  else tensor [axis < rank(x), k < count(found)] unravelled(found[k], shape(x))[axis]
}

# The indices of the element that has this many before it.
fn unravelled(position, shape) = [rem(position / prod(drop(shape, a + 1)), n) for [a, n] in enumerate(shape)]

op onnx.Compress(x, condition: bool[_]; axis = none) since 9 =
  if axis is none then gather(flat(x), true_positions(condition); axis = 0)
  else gather(x, true_positions(condition); axis = wrap(axis, rank(x)))

# The distinct slices, where each first is, which of them each slice is, and how many there are of each.
op onnx.Unique(x; axis = none, sorted = 1) since 11 = {
  let [y, axis] = if axis is none then [flat(x), 0] else [x, wrap(axis, rank(x))];
  let [slices, n] = [around(y, axis), shape(y)[axis]];
  let [outer, _, inner] = shape(slices);
  let keys = reshape(tensor [a < outer, b < inner, k < n] sort_key(slices[a, k, b]), [outer * inner, n]);
  # Stable sorts, from the last element of a slice to the first, leave the slices in order.
  let [order] = for_each_trip(outer * inner, [iota(; size = n)], given -> {
    let [t, order] = given;
    let column = tensor [k < n] keys[outer * inner - 1 - t, order[k]];
    [gather(order, argsort(column; axis = 0, count = n); axis = 0)]
  });
  let is_new = tensor [k < n] k == 0 or max [j < outer * inner] keys[j, order[k]] != keys[j, order[max(k - 1, 0)]];
  let starts = true_positions(is_new);
  let firsts = gather(order, starts; axis = 0);
  let shown = if sorted == 1 then iota(; size = count(starts)) else argsort(firsts; axis = 0, count = count(starts));
  let groups = cumulative(i64(is_new); axis = 0, combiner = "add") - 1;
  let pick_from = pair -> gather(pair[0], pair[1]; axis = 0);
  [
    gather(y, pick_from([firsts, shown]); axis),
    pick_from([firsts, shown]),
    pick_from([inverse_permutation(shown), pick_from([groups, inverse_permutation(order)])]),
    pick_from([tensor [g < count(starts)] (starts[g + 1] ?? n) - starts[g], shown]),
  ]
}

fn inverse_permutation(p) = scatter_slices(p, reshape(p, [count(p), 1]), iota(; size = count(p)))

# Each trip takes the best box that is left of every image and class, and drops those that overlap it.
op onnx.NonMaxSuppression(
  boxes: f32[images, n, 4], scores: f32[images, classes, n], most?, most_overlap?, least_score?; center_point_box = 0
) since 10 = {
  let number = x -> if x == none then 0 else flat(x)[0];
  let eligible = map(scores, score -> least_score == none or score > number(least_score));
  let [m] = measure(tensor [] max(0, max [b < images, c < classes] sum [k < n] i64(eligible[b, c, k])));
  let order = argsort(select(eligible, scores, -inf); axis = 2, count = m, descending = true);
  let edges = tensor [side < 2, axis < 2, b < images, c < classes, k < m] {
    let [p, q] = [boxes[b, order[b, c, k], axis], boxes[b, order[b, c, k], axis + 2]];
    if center_point_box == 1 then p + f32(2 * side - 1) * q / 2 else if side == 0 then min(p, q) else max(p, q)
  };
  let nothing = fill(; shape = shape(order), value = false, dtype = bool);
  let first = [onnx.GatherElements(eligible, order; axis = 2), nothing];
  let [_, kept] = iterate(tensor [] number(most), tensor [] m > 0, first, given -> {
    let [_, left, kept] = given;
    let best = tensor [b < images, c < classes] min [k < m] select(left[b, c, k], i32(k), i32(m - 1));
    let still = tensor [b < images, c < classes, k < m]
      left[b, c, k] and i32(k) != best[b, c]
        and not overlap(edges, [b, c, k], [b, c, i64(best[b, c])]) > number(most_overlap);
    let taken = tensor [b < images, c < classes, k < m] kept[b, c, k] or left[b, c, k] and i32(k) == best[b, c];
    [tensor [] max [..i < shape(still)] still[..i], still, taken]
  });
  let found = true_positions(flat(kept));
  tensor [k < count(found), part < 3] {
    let [b, c, j] = unravelled(found[k], shape(kept));
    [b, c, order[b, c, j]][part]
  }
}

# The area that two boxes share, over the area of their union.
fn overlap(edges, i, j) = {
  let area = k -> prod([edges[1, axis, ..k] - edges[0, axis, ..k] for axis in range(2)]);
  let shared = prod([
    max(0, min(edges[1, axis, ..i], edges[1, axis, ..j]) - max(edges[0, axis, ..i], edges[0, axis, ..j]))
    for axis in range(2)
  ]);
  shared / (area(i) + area(j) - shared)
}
