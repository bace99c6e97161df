# ONNX's sequences and optionals, as far as they can be resolved when compiling.
#
# A sequence is a list, so an operator that gives one gives a list with that list in it. An item is a tensor, or stands
# for any number of them:
#
# - A run `[x]` is all the slices of x.
# - A ragged run `[rows, sizes, axis]` is `rows` cut into parts of those sizes, with their first axes moved to `axis`.
# - In a loop, `[]` is the earlier trips' items.

op onnx.SequenceEmpty(; dtype = none) since 11 = [[]]
op onnx.SequenceConstruct(..xs) since 11 = [xs]
op onnx.SequenceLength(xs) since 11 = literal(i64, [], [sum([item_count(item) for item in whole(xs)])])

op onnx.SequenceAt(xs, position) since 11 = match [whole(xs), joined_run(xs, position)] {
  [[[rows, sizes, axis]], _] => ragged_part(rows, sizes, axis, reshape(position, [])),
  [_, none] => items_of(xs)[item_position(items_of(xs), position)],
  [_, run] => gather(run, reshape(position, []); axis = 0),
}

op onnx.SequenceErase(xs, position?) since 11 = match joined_run(whole(xs), position) {
  none => [splice(items_of(xs), item_position(items_of(xs), position), [])],
  run => {
    let n = shape(run)[0];
    let at = if position == none then n - 1 else from_end(positions(position)[0], n);
    require 0 <= at and at < n, ["a sequence of ", n, " has no item there"];
    [[[tensor [k < n - 1, ..i < drop(shape(run), 1)] run[k + clamp(k + 1 - at, 0, 1), ..i]]]]
  },
}

op onnx.SequenceInsert(xs, x, position?) since 11 = if position == none then [[..xs, x]] else
  match joined_run(whole(xs), position) {
    run if run != none and known(drop(shape(run), 1) == shape(x)) => {
      let n = shape(run)[0];
      let at = from_end(positions(position)[0], n);
      require 0 <= at and at <= n, ["a sequence of ", n, " has no such place"];
      [[[tensor [k < n + 1, ..i < shape(x)] if k == at then x[..i] else run[k - clamp(k - at, 0, 1), ..i] ?? 0]]]
    },
    _ => { let [at] = elements(position); [[..take(items_of(xs), at), x, ..drop(items_of(xs), at)]] },
  }

# A sequence as one run, in which a position need not be known while compiling; none if it is not one. Tensors that are
# alike are copied into one only for a position from data.
fn joined_run(xs, position) = match xs {
  [[run]] => run,
  _ if position != none and contents(position) is none and are_alike(xs) => concat(..runs_of(xs); axis = 0),
  _ => none,
}

fn whole(xs) = { require not [] in xs, "a loop can only append to a sequence"; xs }
fn item_count(item) = match item { [run] => shape(run)[0], [_, sizes, _] => count(sizes), _ => 1 }
fn are_alike(xs) = all(sort_of(x) == "tensor" for x in xs) and len(unique([shape(x) for x in xs])) == 1

# A sequence as tensors that have its items along their first axes.
fn runs_of(xs) = [as_run(item) for item in whole(xs)]

fn as_run(item) = match item {
  [run] => run,
  [rows, sizes, axis] => {
    let [size] = measure(tensor [] max(0, max [k < count(sizes)] sizes[k]));
    require count(sizes) * size == shape(rows)[0], "the items of the sequence differ in shape";
    in_equal_parts(rows, count(sizes), size, axis)
  },
  x => reshape(x, [1, ..shape(x)]),
}

# The run of so many parts of some rows, each with its first axis moved to `axis`.
fn in_equal_parts(rows, parts, size, axis) = transpose(
  reshape(rows, [parts, size, ..drop(shape(rows), 1)]);
  perm = [0, ..interleave([axis], [1], range(2, rank(rows) + 1))])

fn ragged_part(rows, sizes, axis, position) = {
  let [size, end] = [gather(x, position; axis = 0) for x in [sizes, cumulative(sizes; axis = 0, combiner = "add")]];
  first_axis_to(tensor [k < measure(size)[0], ..i < drop(shape(rows), 1)] rows[end[] - size[] + k, ..i], axis)
}

# A sequence as one tensor for each item.
fn items_of(xs) = [
  match item {
    [run] => slice_at(run, 0, k),
    [rows, sizes, axis] => ragged_part(rows, sizes, axis, literal(i64, [], [k])),
    x => x,
  }
  for item in whole(xs) for k in range(item_count(item))
]

# It is the last if none is given.
fn item_position(xs, position) = {
  let [at] = elements(position) ?? [-1];
  require -len(xs) <= at and at < len(xs), ["a sequence of ", len(xs), " has no item ", at];
  from_end(at, len(xs))
}

# The standard ignores `keepdims` if there is a split, but PyTorch exports `unbind` with both and means it.
op onnx.SplitToSequence(x, split?; axis = 0, keepdims = 1) since 11 = {
  let axis = wrap(axis, rank(x));
  let [n, rows] = [shape(x)[axis], transpose(x; perm = [axis, ..without(all_axes(x), [axis])])];
  let listed = sizes -> if sizes is [] then [] else onnx.Split(x, as_operand(sizes); axis, output_count = len(sizes));
  let items = if split == none or rank(split) == 0 then {
    let [size] = extents(split) ?? [1];
    require size > 0, "the size of a part must be positive";
    let parts = ceil_div(n, max(size, 1));
    if size is 1 then [[if keepdims == 0 then rows else in_equal_parts(rows, n, 1, axis)]]
    else if is_static(parts) then listed([min(size, n - k * size) for k in range(parts)])
    else [[rows, tensor [k < parts] min(size, n - k * size), axis]]
  }
  else if contents(split) != none and len(unique(contents(split))) != 1 then listed(contents(split))
  else match (contents(split) ?? [fill_value(split)])[0] {
    none => {
      let [total] = measure(tensor [] sum [k < count(split)] i64(split[k]));
      require total == n, ["the sizes ", split, " do not add up to ", n];
      [[rows, i64(split), axis]]
    },
    size => {
      require count(split) * size == n, ["the sizes ", split, " do not add up to ", n];
      [[in_equal_parts(rows, count(split), size, axis)]]
    },
  };
  [items]
}

op onnx.ConcatFromSequence(xs; axis, new_axis = 0) since 11 = {
  require len(xs) > 0, "there is nothing to concatenate";
  let item_rank = match whole(xs)[0] { [run] => rank(run) - 1, [rows, _, _] => rank(rows), x => rank(x) };
  let axis = wrap(axis, item_rank + new_axis);
  let joined = item -> match item {
    [rows, _, own] if new_axis == 0 and own == axis => first_axis_to(rows, axis),
    _ if new_axis == 1 => first_axis_to(as_run(item), axis),
    _ => {
      let y = first_axis_to(as_run(item), axis);
      reshape(y, [..take(shape(y), axis), shape(y)[axis] * shape(y)[axis + 1], ..drop(shape(y), axis + 2)])
    },
  };
  concat(..[joined(item) for item in xs]; axis)
}

op onnx.SequenceMap(xs, ..others; body, output_count) since 17 = {
  let operands = [xs, ..others];
  let count = sum([item_count(item) for item in whole(xs)]);
  let step = given ->
    [true, ..[[y] for y in call_subgraph(body, on_sequences(operands, ys -> onnx.SequenceAt(ys, given[0])))]];
  match if is_static(count) then none else iterate(count, true, [], step) ?? none {
    none => {
      let listed = on_sequences(operands, ys -> items_of(ys));
      let results = [call_subgraph(body, on_sequences(listed, ys -> ys[k])) for k in range(count)];
      [[row[output] for row in results] for output in range(output_count)]
    },
    runs => [[run] for run in runs],
  }
}

fn on_sequences(operands, f) = [if sort_of(y) == "list" then f(y) else y for y in operands]

op onnx.Optional(x?; type = none) since 15 = [x]
op onnx.OptionalHasElement(x?) since 15 = literal(bool, [], [x != none])
op onnx.OptionalGetElement(x) since 15 = [x]
