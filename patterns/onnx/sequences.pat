# ONNX's sequences and optionals, as far as they can be resolved when compiling.
#
# A sequence is a list, so an operator that gives one gives a list with that list in it. An item is a tensor, or a run
# `[x]` that stands for all the slices of x, however many they are. In a loop, `[]` stands for the earlier trips' items.

op onnx.SequenceEmpty(; dtype = none) since 11 = [[]]
op onnx.SequenceConstruct(..xs) since 11 = [xs]
op onnx.SequenceLength(xs) since 11 = literal(i64, [], [sum([shape(run)[0] for run in runs_of(xs)])])

op onnx.SequenceAt(xs, position) since 11 = match xs {
  [[run]] => gather(run, reshape(position, []); axis = 0),
  _ => items_of(xs)[item_position(items_of(xs), position)],
}

op onnx.SequenceErase(xs, position?) since 11 = [splice(items_of(xs), item_position(items_of(xs), position), [])]

op onnx.SequenceInsert(xs, x, position?) since 11 = match elements(position) {
  none => [[..xs, x]],
  [at] => [[..take(items_of(xs), at), x, ..drop(items_of(xs), at)]],
}

# A sequence as tensors that have its items along their first axes.
fn runs_of(xs) = {
  require not [] in xs, "a loop can only append to a sequence";
  [match item { [run] => run, x => reshape(x, [1, ..shape(x)]) } for item in xs]
}

# A sequence as one tensor for each item.
fn items_of(xs) = [
  if sort_of(item) == "tensor" then item else slice_at(run, 0, k)
  for [item, run] in zip(xs, runs_of(xs)) for k in range(shape(run)[0])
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
  let [n, sizes] = [shape(x)[axis], elements(split) ?? [1]];
  let is_regular = split == none or rank(split) == 0;
  require not is_regular or sizes[0] > 0, "the size of a part must be positive";
  if is_regular and sizes == [1] then {
    let run = transpose(x; perm = [axis, ..without(all_axes(x), [axis])]);
    [[[if keepdims == 0 then run else reshape(run, [n, ..splice(shape(x), axis, [1])])]]]
  } else {
    let sizes = if is_regular then [min(sizes[0], n - k * sizes[0]) for k in range(ceil_div(n, sizes[0]))] else sizes;
    [if sizes is [] then [] else onnx.Split(x, as_operand(sizes); axis, output_count = len(sizes))]
  }
}

op onnx.ConcatFromSequence(xs; axis, new_axis = 0) since 11 = {
  require len(xs) > 0, "there is nothing to concatenate";
  let axis = wrap(axis, rank(runs_of(xs)[0]) - 1 + new_axis);
  let joined = run -> match first_axis_to(run, axis) {
    y if new_axis == 1 => y,
    y => reshape(y, [..take(shape(y), axis), shape(y)[axis] * shape(y)[axis + 1], ..drop(shape(y), axis + 2)]),
  };
  concat(..[joined(run) for run in runs_of(xs)]; axis)
}

op onnx.SequenceMap(xs, ..others; body, output_count) since 17 = {
  let operands = [if sort_of(y) == "list" then items_of(y) else y for y in [xs, ..others]];
  let results = [
    call_subgraph(body, [if sort_of(y) == "list" then y[k] else y for y in operands]) for k in range(len(operands[0]))
  ];
  [[row[output] for row in results] for output in range(output_count)]
}

op onnx.Optional(x?; type = none) since 15 = [x]
op onnx.OptionalHasElement(x?) since 15 = literal(bool, [], [x != none])
op onnx.OptionalGetElement(x) since 15 = [x]
