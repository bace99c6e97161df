# ONNX's operators that make, reshape and index tensors.

op onnx.Constant(; value = none, value_int = none, value_ints = none, value_float = none, value_floats = none) since 1 =
  if value != none then value
  else if not value_int is none then constant(i64, [], [value_int])
  else if not value_ints is none then constant(i64, [len(value_ints)], value_ints)
  else if not value_float is none then constant(f32, [], [value_float])
  else constant(f32, [len(value_floats)], value_floats)

op onnx.ConstantOfShape(shape; value = none) since 9 =
  if value == none then fill(; shape = extents(shape), value = 0, dtype = f32)
  else fill(; shape = extents(shape), value = elements(value)[0], dtype = dtype(value))

op onnx.Range(start: T[..], limit: T[..], delta: T[..]; stash_type = 1) since 11 = {
  let value = x -> if contents(x) == none then flat(x)[0] else contents(x)[0];
  let [from, to, step] = [value(start), value(limit), value(delta)];
  require not known(step == 0), "the step must not be zero";
  let size =
    if not is_float(T) and contents(delta) != none then -((positions(start)[0] - positions(limit)[0]) // step)
    else as_extent(i64(max(ceil((f64(to) - f64(from)) / f64(step)), 0)));
  let wide = if is_float(T) and width(T) < 4 then onnx_type(stash_type) else T;
  tensor [i < max(size, 0)] cast(cast(from, wide) + cast(i, wide) * cast(step, wide), T)
}

# An integer that may be known only at run time, as an extent.
fn as_extent(n) = if is_index(n) then n else measure(tensor [] n)[0]

op onnx.Shape(x; start = 0, end = none) since 1 = {
  let bound = axis -> clamp(from_end(axis, rank(x)), 0, rank(x));
  as_operand(pick(shape(x), range(bound(start), bound(end ?? rank(x)))))
}

op onnx.Size(x) since 1 = literal(i64, [], [count(x)])

op onnx.Reshape(x, shape; allowzero = 0) since 5 = {
  let wanted = extents(shape);
  let is_literal = allowzero == 1 or is_forced(x, wanted);
  let given = [target_extent(x, axis, n, is_literal) for [axis, n] in enumerate(wanted)];
  let others = without(given, [-1]);
  require len(given) <= len(others) + 1 and all(n >= 0 for n in others), [wanted, " is not a shape"];
  require len(given) == len(others) or prod(others) > 0, "the extent -1 is ambiguous when another is 0";
  reshape(x, [if n is -1 then count(x) // prod(others) else n for n in given])
}

# Whether a target's one symbolic extent is right even if it is zero, since no other could make up the count.
fn is_forced(x, target) = match [n for n in target if not (is_static(n) and n > 0)] {
  [n] => not is_static(n) and known(count(x) == prod(target)),
  _ => false,
}

# Zero copies the operand's extent, unless it is literal, and -1 is whatever is left. A symbolic extent is most likely
# neither.
fn target_extent(x, axis, n, is_literal) =
  if n is -1 or axis < rank(x) and shape(x)[axis] is n then n
  else if not is_literal and axis < rank(x) then
    (if assume(n > 0) then n else if known(n >= 0) or assume(n == 0) then shape(x)[axis] else whatever_is_left(n))
  else if not assume(n >= 0) then whatever_is_left(n)
  else { require is_literal or n > 0, ["the extent 0 copies an axis that ", x, " lacks"]; n }

fn whatever_is_left(n) = { require n == -1, [n, " is not an extent"]; -1 }

op onnx.Flatten(x; axis = 1) since 1 = reshape(x, [prod(take(shape(x), axis)), prod(drop(shape(x), axis))])

op onnx.Squeeze(x, axes?) since 13 = {
  let gone =
    if axes == none then [a for a in all_axes(x) if is_one(shape(x)[a])] else wrap_all(elements(axes), rank(x));
  require all(shape(x)[a] == 1 for a in gone), ["the axes ", gone, " of ", x, " are not all of extent 1"];
  reshape(x, pick(shape(x), without(all_axes(x), gone)))
}
op onnx.Squeeze(x; axes = none) since 1 = onnx.Squeeze(x, as_operand(axes))

# A symbolic extent is taken to be more than 1, if a run will check that.
fn is_one(n) = if not is_static(n) and (if can_guard() then assume(n > 1) else known(n > 1)) then false
  else required_constant(n) == 1

op onnx.Unsqueeze(x, axes) since 13 = {
  let added = wrap_all(elements(axes), rank(x) + len(elements(axes)));
  reshape(x, interleave(added, repeat(1, len(added)), shape(x)))
}
op onnx.Unsqueeze(x; axes) since 1 = onnx.Unsqueeze(x, as_operand(axes))

op onnx.Transpose(x; perm = none) since 1 = transpose(x; perm = perm ?? reverse(all_axes(x)))
op onnx.Expand(x, shape) since 8 = broadcast(x; shape = broadcast_shape(shape(x), extents(shape)))
op onnx.Gather(x, indices; axis = 0) since 1 = gather(x, indices; axis = wrap(axis, rank(x)))

# As in ONNX Runtime, an operand that adds nothing need not fit the others.
op onnx.Concat(..xs; axis) since 4 = {
  let full = [x for x in xs if not (shape(x) is [0] or rank(x) == rank(xs[0]) and shape(x)[wrap(axis, rank(x))] is 0)];
  let length = x -> shape(x)[wrap(axis, rank(x))];
  let must_fit = can_guard() or all(known(length(x) > 0) for x in full) or assume(can_join(full, axis));
  let fitting = if must_fit then full else [x for x in full if assume(length(x) > 0)];
  let parts = if len(fitting) == 0 then xs else fitting;
  concat(..parts; axis = wrap(axis, rank(parts[0])))
}

fn can_join(xs, axis) = {
  let others = x -> splice(shape(x), wrap(axis, rank(x)), []);
  all(others(x) == others(xs[0]) for x in xs)
}

op onnx.Slice(x, starts, ends, axes?, steps?) since 10 = {
  let [first, last] = [positions(starts), positions(ends)];
  let sliced = wrap_all(elements(axes) ?? range(len(first)), rank(x));
  let steps = if steps == none then repeat(1, len(sliced)) else positions(steps);
  require all(len(given) == len(sliced) for given in [first, last, steps]),
    "each axis must have one start, one end and one step";
  let is_from_data = any(contents(given) is none for given in [starts, ends]);
  let runs = [
    match position(sliced, axis) { none => [0, 1, n], k => slice_run(n, first[k], last[k], steps[k], is_from_data) }
    for [axis, n] in enumerate(shape(x))
  ];
  slice(x; starts = [run[0] for run in runs], steps = [run[1] for run in runs], sizes = [run[2] for run in runs])
}
op onnx.Slice(x; starts, ends, axes = none) since 1 =
  onnx.Slice(x, as_operand(starts), as_operand(ends), as_operand(axes))

# The start, step and size of a slice of an axis of extent n.
fn slice_run(n, start, end, step, is_from_data) = {
  require (if is_static(step) then step != 0 else abs(step) > 0), "a step must not be zero";
  if known(step >= 0) or known(step <= 0) then directed_run(n, start, end, step, is_from_data) else {
    let [up, down] = [directed_run(n, start, end, k, true) for k in [max(step, 1), min(step, -1)]];
    let is_up = clamp(step, 0, 1);
    let [from, stride, size] = [is_up * a + (1 - is_up) * b for [a, b] in zip(up, down)];
    [from, stride, abbreviated(size, 32)]
  }
}

# The same for a step whose sign is known.
fn directed_run(n, start, end, step, is_from_data) = {
  let is_backward = known(step <= 0);
  let [low, high] = if is_backward then [-1, n - 1] else [0, n];
  # No axis is this long, so the size is the same, and the arithmetic cannot overflow.
  let tame = k -> if is_static(k) or is_from_data then clamp(k, -1024 GiB, 1024 GiB) else k;
  let stride = tame(if is_backward then min(step, -1) else max(step, 1));
  # One element at a position that varies most likely exists, and then the size is a constant.
  let is_element = not is_static(start) and step is 1 and end - start is 1 and (is_from_data or known(start >= 0))
    and hope(start >= 0 and end <= n);
  if is_element then [start, 1, 1] else {
    let from = clamp(slice_position(tame(start), n, is_from_data), 0, high);
    let size = max(0, -((from - clamp(slice_position(tame(end), n, is_from_data), low, high)) // stride));
    let has_sign = k -> known(k < 0) or known(k >= 0);
    if has_sign(start) and has_sign(end) then [from, stride, size]
    else [abbreviated(max(from, 0), 32), stride, abbreviated(size, 32)]
  }
}

# A position counts from the end if it is negative. A difference of extents seldom is, and is simpler if it is not.
fn slice_position(k, n, is_from_data) =
  if not is_from_data and not known(k <= 0) and hope(k >= 0) then k else from_end(k, n)

op onnx.Split(x, sizes?; axis = 0, num_outputs = none, output_count) since 13 = {
  let axis = wrap(axis, rank(x));
  let n = shape(x)[axis];
  let share = ceil_div(n, output_count);
  let sizes = extents(sizes) ?? [clamp(n - k * share, 0, share) for k in range(output_count)];
  require len(sizes) == output_count, ["the sizes ", sizes, " do not fit ", output_count, " outputs"];
  let edges = running_totals(0, sizes);
  require edges[-1] == n, ["the sizes ", sizes, " do not add up to ", n];
  [
    slice(x; starts = splice(repeat(0, rank(x)), axis, [edges[k]]), steps = repeat(1, rank(x)),
      sizes = splice(shape(x), axis, [size]))
    for [k, size] in enumerate(sizes)
  ]
}
op onnx.Split(x; axis = 0, split = none, output_count) since 2 = onnx.Split(x, as_operand(split); axis, output_count)

# A start, and its sum with ever more of some extents. It works in halves, since there may be thousands.
fn running_totals(start, sizes) =
  if len(sizes) <= 32 then [start + sum(take(sizes, k)) for k in range(len(sizes) + 1)] else {
    let early = running_totals(start, take(sizes, len(sizes) // 2));
    [..take(early, -1), ..running_totals(abbreviated(early[-1], 8), drop(sizes, len(sizes) // 2))]
  }
