# ONNX's sequences and optionals, where their lengths and presence are known when compiling. A sequence is a list of
# tensors, so an operator that gives one gives a list with that list in it.

op onnx.SequenceEmpty(; dtype = none) since 11 = [[]]
op onnx.SequenceConstruct(..xs) since 11 = [xs]
op onnx.SequenceLength(xs) since 11 = literal(i64, [], [len(xs)])
op onnx.SequenceAt(xs, position) since 11 = xs[item_position(xs, position)]
op onnx.SequenceErase(xs, position?) since 11 = [splice(xs, item_position(xs, position), [])]

op onnx.SequenceInsert(xs, x, position?) since 11 = {
  let [at] = elements(position) ?? [len(xs)];
  [[..take(xs, at), x, ..drop(xs, at)]]
}

# It is the last if none is given.
fn item_position(xs, position) = {
  let [at] = elements(position) ?? [-1];
  require -len(xs) <= at and at < len(xs), ["a sequence of ", len(xs), " has no item ", at];
  from_end(at, len(xs))
}

op onnx.SplitToSequence(x, split?; axis = 0, keepdims = 1) since 11 = {
  let n = shape(x)[wrap(axis, rank(x))];
  let sizes = if split != none and rank(split) == 1 then elements(split) else {
    let [size] = elements(split) ?? [1];
    require size > 0, "the size of a part must be positive";
    [min(size, n - k * size) for k in range(ceil_div(n, size))]
  };
  let parts = if sizes is [] then [] else onnx.Split(x, as_operand(sizes); axis, output_count = len(sizes));
  [if split == none and keepdims == 0 then [onnx.Squeeze(part, as_operand([axis])) for part in parts] else parts]
}

op onnx.ConcatFromSequence(xs; axis, new_axis = 0) since 11 = {
  require len(xs) > 0, "there is nothing to concatenate";
  if new_axis == 1 then stacked(xs, axis) else onnx.Concat(..xs; axis)
}

op onnx.SequenceMap(xs, ..others; body, output_count) since 17 = {
  let results = [call_subgraph(body, [if sort_of(y) == "list" then y[k] else y for y in [xs, ..others]]) for k in range(len(xs))];
  [[row[output] for row in results] for output in range(output_count)]
}

op onnx.Optional(x?; type = none) since 15 = [x]
op onnx.OptionalHasElement(x?) since 15 = literal(bool, [], [x != none])
op onnx.OptionalGetElement(x) since 15 = [x]
