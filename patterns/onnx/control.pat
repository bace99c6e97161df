# ONNX's branches and loops. A subgraph is a function from the list of its inputs to the list of its outputs.

# `body(..)` would mean the builtin of that name.
fn call_subgraph(graph, inputs) = graph(inputs)

op onnx.If(condition; then_branch, else_branch) since 1 = choose(condition, then_branch, else_branch)

# A loop is unrolled if it cannot be typed as one: if it reads a sequence that it builds, say.
op onnx.Loop(limit?, condition?, ..first; body) since 1 = {
  let most = if limit == none then highest(i64) else reshape(limit, []);
  let start = if condition == none then true else reshape(condition, []);
  # A trip is made only if the condition holds, so the body can be told that it does.
  let step = given -> match call_subgraph(body, [given[0], literal(bool, [], [true]), ..drop(given, 1)]) {
    [more, ..others] => [if condition == none then true else reshape(more, []), ..others],
  };
  iterate_appending(most, start, first, step) ?? unrolled(step, most, 0, start, first, [])
}

# Like `iterate`, but a state may be a sequence to which each trip appends one item. Those items become a run.
fn iterate_appending(most, start, first, step) = {
  let growing = [k for [k, state] in enumerate(first) if sort_of(state) == "list"];
  let [plain, n] = [without(range(len(first)), growing), len(first)];
  let results = iterate(most, start, pick(first, plain), given -> {
    let [more, ..others] = step([given[0], ..interleave(growing, repeat([[]], len(growing)), drop(given, 1))]);
    [more, ..pick(others, plain), ..[match others[k] { [[], item] => [item] } for k in growing], ..drop(others, n)]
  });
  let sequences = [[..first[k], results[len(plain) + place]] for [place, k] in enumerate(growing)];
  [..interleave(growing, sequences, take(results, len(plain))), ..drop(results, n)]
}

fn unrolled(step, most, trip, goes_on, states, emitted) = {
  let value = x -> if sort_of(x) == "tensor" then elements(x)[0] else x;
  if trip < required_constant(value(most)) and value(goes_on) then {
    let [more, ..others] = step([literal(i64, [], [trip]), ..states]);
    unrolled(step, most, trip + 1, more, take(others, len(states)), [..emitted, drop(others, len(states))])
  }
  else [..states, ..[stacked([row[k] for row in emitted], 0) for k in range(len([..emitted, []][0]))]]
}

# Tensors of one shape, along a new axis.
fn stacked(xs, axis) = concat(..[onnx.Unsqueeze(x, as_operand([axis])) for x in xs]; axis = wrap(axis, rank(xs[0]) + 1))

# The slice of x at one position of an axis. The position may be known only at run time.
fn slice_at(x, axis, position) = tensor [..i < splice(shape(x), axis, [])] x[..take(i, axis), position, ..drop(i, axis)]

# The last states, and then whatever else each trip gives, stacked. A trip is a function of its number and the states.
fn for_each_trip(count, first, trip) =
  iterate(count, true, first, given -> [true, ..trip([given[0][], ..drop(given, 1)])])

# x with its first axis moved to another place.
fn first_axis_to(x, axis) = transpose(x; perm = interleave([wrap(axis, rank(x))], [0], range(1, rank(x))))

op onnx.Scan(
  ..operands;
  body, num_scan_inputs, scan_input_axes = none, scan_input_directions = none, scan_output_axes = none,
  scan_output_directions = none
) since 9 = {
  require 0 < num_scan_inputs and num_scan_inputs <= len(operands), "num_scan_inputs must count some of the inputs";
  let [first, scanned] = [take(operands, -num_scan_inputs), drop(operands, -num_scan_inputs)];
  let setting = pair -> if pair[0] is none then 0 else pair[0][pair[1]];
  let axes = [wrap(setting([scan_input_axes, k]), rank(x)) for [k, x] in enumerate(scanned)];
  let count = shape(scanned[0])[axes[0]];
  require all(shape(x)[axis] == count for [x, axis] in zip(scanned, axes)), "the scanned inputs differ in length";
  let results = for_each_trip(count, first, given -> call_subgraph(body, [..drop(given, 1), ..[
    slice_at(x, axes[k], if setting([scan_input_directions, k]) == 1 then count - 1 - given[0] else given[0])
    for [k, x] in enumerate(scanned)
  ]]));
  [..take(results, len(first)), ..[
    first_axis_to(
      if setting([scan_output_directions, k]) == 1 then flipped(y, 0) else y, setting([scan_output_axes, k]))
    for [k, y] in enumerate(drop(results, len(first)))
  ]]
}

# In this version everything has a first axis of batch entries, each of which is scanned by itself.
op onnx.Scan(lengths?, ..operands; body, directions = none, num_scan_inputs) since 8 = {
  require lengths == none, "sequences of different lengths are not supported";
  for_each_trip(shape(operands[0])[0], [], entry ->
    onnx.Scan(..[slice_at(x, 0, entry[0]) for x in operands];
      body, num_scan_inputs, scan_input_directions = directions))
}
