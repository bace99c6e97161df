# Questions about structured ops. They look at index maps and bodies, never at where an op came from.

fn is_structured(v) = name(v) == "tensor"
fn is_index(e) = sort_of(e) == "index"
fn is_number(e) = sort_of(e) == "scalar" and size(e) == 1 and reads(e) is []

# The tensor and the indices of a read.
fn source(read) = match read { (x[..] ?? _) => x }
fn indices(read) = match read { (_[..i] ?? _) => i }

fn uses_any(e, loops) = any(uses(e, i) for i in loops)

# The distinct reads of x in the body of v.
fact reads_of(v, x) = unique([read for read @ (x[..] ?? _) in reads(body(v))])

# The loops of v that have more than one trip.
fact moving_loops(v) = without(loops(v), [0])

# The loops of the host that v varies with, each as its trip's number. Nothing should move into one from outside.
fact host_loops(v) = match name(v) {
  "enter" => [results(v)[0], ..host_loops_of(inputs(v))],
  "leave" => without(host_loops_of(inputs(v)), [inputs(v)[0]]),
  _ => host_loops_of(inputs(v)),
}
fn host_loops_of(xs) = unique([trip for x in xs for trip in host_loops(x)])
fn runs_as_often(v, x) = len(host_loops(v)) == len(host_loops(x))

# The loops of a reduction.
fn reduction_loops(e) = match e { (sum [..k] _) | (prod [..k] _) | (min [..k] _) | (max [..k] _) => k }

# A reduction of the same kind as `like`.
fn reduced_like(like, extents, term) = match like {
  sum [..] _ => sum [..k < extents] term(k),
  prod [..] _ => prod [..k < extents] term(k),
  min [..] _ => min [..k < extents] term(k),
  max [..] _ => max [..k < extents] term(k),
}

# The loops of all the reductions in v, outermost first.
fact inner_loops(v) = unique([k for e in reductions(body(v)) for k in reduction_loops(e)])

fact is_map(v) = name(v) == "tensor" and reductions(body(v)) is []
fn is_reduction(v) = name(v) == "tensor" and not is_map(v)

# Whether v calls a scalar function that costs far more than an addition, or is a table worked out in f64.
fact is_costly(v) =
  any(true for (exp(_) | log(_) | erf(_) | tanh(_) | sin(_) | cos(_) | atan(_) | pow(_, _)) in parts(body(v)))
  or inputs(v) is [] and any(true for cast(_, f64) in parts(body(v)))

# How often the innermost part of the body runs.
fact trips(v) = count(v) * terms(v)
fn terms(v) = prod([extent(k) for k in inner_loops(v)])

# Whether v evaluates its reads of x no more often than x has elements.
fn reads_once(v, x) = len(reads_of(v, x)) == 1 and known(trips(v) <= count(x))

# The size of the body of v once that of x has replaced each read of it.
fn merged_size(v, x) = size(body(v)) + size(body(x)) * len([1 for (x[..] ?? _) in reads(body(v))])

# Whether v looks something up by an index that it has read.
fn is_lookup(v) = any(not is_index(j) for read in reads(body(v)) for j in indices(read))

# Whether v only moves elements, by equal steps: a transpose, slice or broadcast, or a reshape that splits axes.
fact is_view(v) = name(v) in ["tensor", "reshape"] and match body(v) {
  _[..i] => all(is_index(j) and stride(j, k) != none for j in i for k in moving_loops(v)),
  _ => false,
}

# The last axis of a read that depends on a loop; -1 if none does.
fact axis_along(read, k) = max([-1, ..[axis for [axis, j] in enumerate(indices(read)) if uses(j, k)]])

# Whether a read moves to the next element in memory with each trip of a loop.
fact is_consecutive(read, k) = {
  let axis = axis_along(read, k);
  axis >= 0 and prod(drop(shape(source(read)), axis + 1)) is 1
    and not uses(take(indices(read), axis), k)
    and is_index(indices(read)[axis]) and stride(indices(read)[axis], k) is 1
}

# Whether the terms of a reduction are neighbours in memory, and its results are not.
fn reduces_along_rows(v) = inner_loops(v) is [.., _] and runs_along_rows(v, inner_loops(v)[-1])

fn runs_along_rows(v, k) = not known(extent(k) < 8)
  and not any(is_filter(v, read) and is_consecutive(read, i) and known(extent(i) >= extent(k))
    for read in reads(body(v)) for i in moving_loops(v))
  and any(is_consecutive(read, k) and not any(is_consecutive(read, i) for i in moving_loops(v))
    for read in reads(body(v)))

# The numbers by which some reads divide a loop, greatest first, if they divide its extent too.
fn divisors(i, some_reads) = {
  let divided = [j for read in some_reads for j in indices(read) if is_index(j) and stride(j, i) is none];
  if divided is [] or not is_static(extent(i)) then [] else {
    let sizes = [n for n in range(2, min(1025, extent(i))) if extent(i) % n == 0];
    let first_change = j -> first(n for n in sizes if not known(substitute(j, [i], [n]) == substitute(j, [i], [0])));
    sort_by(without(unique([first_change(j) for j in divided]), [none]), n -> -n)
  }
}

# Whether v is a view that keeps the order of the axes, so that reading through it is no slower than reading a copy.
fact is_slice(v) = is_view(v) and {
  let order = without([axis_along(body(v), k) for k in moving_loops(v)], [-1]);
  sort_by(order, axis -> axis) == order
}

# The input of v that has the most elements; none if it has no inputs.
fn largest_input(v) = first(x for x in sort_by(inputs(v), x -> -upper_bound(count(x))))

# Whether v is a cheap map to a wider type, such as a dequantisation.
fact is_widening(v) = is_map(v) and not inputs(v) is [] and width(dtype(largest_input(v))) < width(dtype(v))
  and not is_costly(v) and not is_lookup(v)

# Each is computed once, however often it appears.
fn innermost_reductions(v) = unique([e for e in reductions(body(v)) if len(reductions(e)) == 1])

# A read, without any cast that widens it; none for anything else.
fn bare(e) = match e { _[..] => e, cast(read @ _[..], _) if width(dtype(read)) < 4 => read, _ => none }

# The two reads whose products v sums, if that is its one innermost reduction and it is of f32 or of bytes.
fact factors(v) =
  if is_reduction(v) and (dtype(v) in [f32, i32] or integer_products) then
    match innermost_reductions(v) {
      [sum [..] a * b] let [x @ _[..], y @ _[..]] = [bare(a), bare(b)]
        if dtype(a) == f32 or dtype(a) == i32 and (integer_products or width(dtype(x)) + width(dtype(y)) <= 3) => [x, y],
      _ => none,
    }
  else none

# Whether a window slides over each plane of a factor, as in a depthwise convolution. No second row uses the same
# elements, so this has nothing to gain from being a product.
fn is_filter(v, image) = all(uses(image, i) for i in moving_loops(v))
  and any(uses_any(j, loops(v)) and uses_any(j, inner_loops(v)) for j in indices(image))

# Whether v only weighs a few planes, as when colours become grey.
fn is_blend(v, weights) = not uses_any(weights, loops(v)) and known(terms(v) <= 4)

# The factors of a matrix product, a convolution or the like: first the one that is the same in every column.
fact product(v) = first(
  [left, right]
  for [a, b] in [factors(v)]
  for [left, right] in [[a, b], [b, a]]
  for [.., column] in [loops(v)]
  if uses(right, column) and not uses(left, column) and not is_filter(v, right) and not is_blend(v, left))

fact is_product(v) = is_reduction(v) and not product(v) is none

# How many terms of a product one instruction takes: as many of its left factor as fill 32 bits.
fn group_size(v) = if fused_factors then 1 else 4 // width(dtype(product(v)[0]))

# The axes of a product along which both factors vary.
fn batch_axes(v) = [axis for [axis, i] in enumerate(loops(v)) if all(uses(read, i) for read in factors(v))]

# Such a product is tiled by columns too, so that each thread reads only part of the weights.
fn shares_weights(v) = is_product(v) and batch_axes(v) is []

# Whether v is the left factor of a batched product, as the probabilities are in attention.
fn feeds_rows(v, u) = not shares_weights(u) and all(product(u)[0] is read for read in reads_of(u, v))

# Like `product`, for factors that may be any expressions, such as padded reads.
fact dot(v) = first(
  [left, right]
  for [sum [..] a * b] in [innermost_reductions(v)]
  for [left, right] in [[a, b], [b, a]]
  for [.., column] in [loops(v)]
  if uses(right, column) and not uses(left, column) and not any(is_filter(v, read) for read in reads(right)))

fn dot_batch_axes(v) = [axis for [axis, i] in enumerate(take(loops(v), -1)) if uses(dot(v)[1], i)]

# Whether a loop moves, and stays on an axis of n elements. Otherwise each tile would compute the whole axis.
fn covers(n, i) = not i is 0 and (extent(i) is n or known(extent(i) <= n))

# For each axis of v, the axis of `root` that it runs in step with on every path between them, or none.
fact axes_in(v, root) =
  if v == root then all_axes(v)
  else {
    let paths = [
      [match position(loops(u), j) { axis if axis != none and covers(n, j) => axes_in(u, root)[axis], _ => none }
        for [j, n] in zip(indices(read), shape(v))]
      for u in users(v) if is_structured(u) for read in reads_of(u, v)
    ];
    [match unique([path[axis] for path in paths]) { [only] => only, _ => none } for axis in all_axes(v)]
  }

# The short axes along which v chooses between formulas. They are best kept whole, and unrolled.
fact choice_axes(v) = if size(body(v)) < 8 then [] else unique([
  axis for select(equal(i, n), _, _) in parts(body(v))
  let axis = position(loops(v), i)
  if axis != none and axis < rank(v) - 1 and is_index(n) and is_static(n) and is_static(extent(i)) and extent(i) <= 8
])

# The axes of `root` along which v cannot be cut into tiles.
fn missing_axes(v, root) = without([axis for axis in all_axes(root) if not shape(root)[axis] is 1], axes_in(v, root))

# How many elements of x belong to one position on the axes of `root` that are shared.
fn row_span(x, root, shared) =
  prod([n for [n, axis] in zip(shape(x), axes_in(x, root)) if not axis in shared])
  * (if is_product(x) or shares_windows(x) then 1 else terms(x))

# Whether a reduction is over a window, which shares its elements with the next.
fn has_window(v) = known(terms(v) <= 1024) and any(is_filter(v, read) for read in reads(body(v)))

# Whether the lanes of its vectors are neighbouring results, which then share their reads.
fn shares_windows(v) = has_window(v) and not reduces_along_rows(v)

fn can_fuse(x) = use_count(x) == 1 and not is_output(x) and name(users(x)[0]) == "tiles"

# The same values as v, computed with its axes in another order and read back through a view.
fn stored_in_order(v, order) = {
  let reordered = pick(loops(v), order);
  let stored = tensor [..reordered] body(v);
  tensor [..i < shape(v)] stored[..pick(i, order)]
}

# The element of x at i, read from a copy that has one axis moved innermost.
fn read_with_axis_last(x, i, axis) = {
  let order = [..without(all_axes(x), [axis]), axis];
  let copy = tensor [..j < pick(shape(x), order)] x[..[j[position(order, a)] for a in all_axes(x)]];
  copy[..pick(i, order)]
}

fn body_at(x, i) = substitute(body(x), loops(x), i)

# The op v with one expression in place of another.
fn with_part(v, old, new) = {
  let i = loops(v);
  tensor [..i] rewrite(body(v), e -> if e is old then new else none)
}
