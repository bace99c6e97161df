# Operators that depend on the order of elements. Each reshapes its operands for one of the core's primitives.

# The running "add", "mul", "min" or "max" along an axis.
op cumulative(x; axis, combiner) =
  at_least_f32([x], wide -> reshape(scan(around(wide[0], axis), combiner), shape(x)))

# x with three axes: all those before one, that one, and all those after it.
fn around(x, axis) = reshape(x, [prod(take(shape(x), axis)), shape(x)[axis], prod(drop(shape(x), axis + 1))])

fn flat(x) = reshape(x, [count(x)])

# A copy of x in which slices are replaced by updates, or combined with them. The last axis of `places` holds the
# leading indices of each slice. A negative index counts from the end, and one out of range is a run-time error.
op scatter_slices(x: T[..], places: _[..outer, depth], updates: T[..]; combiner = none) = {
  let [leading, slice] = [take(shape(x), depth), drop(shape(x), depth)];
  require shape(updates) == [..outer, ..slice], ["the updates ", updates, " do not fit ", x, " at ", places];
  let rows = tensor [..i < outer]
    row_major([counted_from_end(places[..i, k], n) for [k, n] in enumerate(leading)], leading);
  let matrices = [reshape(x, [prod(leading), prod(slice)]), reshape(updates, [prod(outer), prod(slice)])];
  let scattered = pair -> scatter(pair[0], flat(rows), pair[1], combiner);
  reshape(if combiner in ["add", "mul"] then at_least_f32(matrices, scattered) else scattered(matrices), shape(x))
}

# How many elements come before the one at these indices; -1 if there is no such element.
fn row_major(indices, shape) =
  if all(0 <= j and j < n for [j, n] in zip(indices, shape))
  then sum([j * prod(drop(shape, a + 1)) for [a, j] in enumerate(indices)])
  else -1

# The positions on an axis of its `count` least elements, or greatest ones, in order. Of equal elements the earlier
# comes first, and NaN is greater than any number.
op argsort(x; axis, count, descending = false) = {
  let [others, n] = [splice(shape(x), axis, []), shape(x)[axis]];
  require 0 <= count and count <= n, ["there are not ", count, " elements on axis ", axis, " of ", x];
  let keys = tensor [..i < others, k < n] {
    let key = sort_key(x[..take(i, axis), k, ..drop(i, axis)]);
    if descending then bit_xor(key, -1) else key
  };
  let positions = reshape(sort(reshape(keys, [prod(others), n]), count), [..others, count]);
  tensor [..i < splice(shape(x), axis, [count])] positions[..splice(i, axis, []), i[axis]]
}

# An i32 or i64 that orders as e does.
fn sort_key(e) =
  if dtype(e) == u64 then bit_xor(i64(e), lowest(i64))
  else if is_float(dtype(e)) then {
    let [wide, key] = if dtype(e) == f64 then [f64, i64] else [f32, i32];
    let magnitude = cast(to_bits(abs(cast(e, wide))), key);
    if e != e then cast(highest(key), key) else if e < 0 then 0 - magnitude else magnitude
  }
  else if dtype(e) in [u32, i64] then i64(e)
  else i32(e)

# The positions at which a vector is true, in order.
op true_positions(mask: bool[n]) = {
  let counts = cumulative(i64(mask); axis = 0, combiner = "add");
  let [total] = measure(tensor [] counts[n - 1] ?? 0);
  # All the others are written to one spare place.
  let places = tensor [k < n, _ < 1] if mask[k] then counts[k] - 1 else total;
  let found = scatter_slices(fill(; shape = [total + 1], value = 0, dtype = i64), places, iota(; size = n));
  tensor [k < total] found[k]
}
