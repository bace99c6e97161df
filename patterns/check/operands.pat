# The operands and attributes that a pattern leaves open. They are chosen by name, to be valid often but not always.

# `others` are the operands that the op has so far.
fn sample_operand(theme, operator, name, others) = {
  let [T, shape, literals] = theme;
  match others {
    _ if name == "condition" => new_input(bool, shape),
    [] => if rarely() then some_tensor(theme, T, partner_shape(shape)) else new_input(T, shape),
    [x, ..] => setting_operand(theme, operator, name, x, others) ?? {
      let like = others[-1];
      some_tensor(theme, if name in ["yes", "no"] then T else dtype(x), operand_shape(operator, name, x, like))
    },
  }
}

fn some_tensor(theme, T, shape) = match draw(5) {
  0 | 1 => new_input(T, shape),
  2 | 3 => noise(T, shape),
  _ => special(theme, T, if rarely() then shape else []),
}

fn special(theme, T, shape) = {
  let usual = if is_float(T) then [0.0, 1.0, 2.0, 0.5, -1.0, 3.0, 0.3, -1.5, 1e-5, -inf, inf] else [0, 1, 2, 3];
  filled(T, shape, or_literal(theme[2], any_of(usual)))
}

# A shape that broadcasts with another, and may be larger.
fn partner_shape(shape) = match draw(7) {
  0 | 1 => shape,
  2 => [],
  3 => drop(shape, max(0, len(shape) - 1)),
  4 => drop([if draw(2) == 0 then 1 else n for n in shape], draw(len(shape) + 1)),
  5 => [if axis == 1 then n else 1 for [axis, n] in enumerate(shape)],
  _ => [any_of([1, 2]), ..[if n is 1 then any_of([1, 2]) else n for n in shape]],
}

fn operand_shape(operator, name, x, previous) = match [name, shape(x)] {
  ["b", [..outer, k]] if contains(operator, "atmul") or contains(operator, "atMul") or operator == "onnx.Gemm" =>
    match draw(6) { 3 => [k], 4 => [..take(outer, max(0, len(outer) - 1)), k, 2], 5 => [2, k], n => [k, [2, k, 3][n]] },
  ["w", [_, channels, ..space]] => {
    let [filters, depth] = any_of([[any_of([1, 2, 3]), channels], [channels, channels], [channels, 1]]);
    [filters, depth, ..[any_of([1, 2, 3]) for _ in space]]
  },
  ["bias", _] if contains(operator, "Conv") => take(shape(previous), 1),
  [_, [_, channels, ..]] if operator == "onnx.BatchNormalization" => [channels],
  ["grid", [batch, _, ..space]] => [batch, ..space, len(space)],
  ["boxes", _] => [2, 4],
  ["updates", _] => shape(previous),
  ["xs", all] => all,
  [_, all] => partner_shape(all),
}

# An operand that says how to treat x, and is no data itself; none for any other.
fn setting_operand(theme, operator, name, x, others) = match name {
  "shape" =>
    integers(or_literal(theme[2], if operator == "onnx.Expand" then fixed(partner_shape(shape(x))) else target(x))),
  "axes" if operator == "onnx.Slice" => integers(take(shuffled(all_axes(x)), min(rank(x), count(others[1])))),
  "axes" => integers(or_literal(theme[2], some_axes(x))),
  "starts" => integers([any_of([0, 0, 1, -1, 9]) for _ in range(1 + draw(max(1, rank(x))))]),
  "ends" => integers([any_of([9, 9, 1, -1, -9]) for _ in range(count(others[1]))]),
  "steps" => integers([any_of([1, -1, 2]) for _ in range(count(others[1]))]),
  "pads" =>
    integers([
      if axis < 2 and rank(x) > 2 and not rarely() then 0 else some_pad() for _ in [0, 1] for axis in all_axes(x)
    ]),
  "repeats" => integers([any_of([1, 1, 2]) for _ in all_axes(x)]),
  "sizes" => { let n = any_of(fixed([..shape(x), 2])); let part = draw(n + 1); integers([part, n - part]) },
  "split" | "k" | "axis" | "length" => constant(i64, if name == "k" then [1] else [], [any_of([1, 2, 3])]),
  "indices" | "positions" =>
    { let all = if contains(operator, "Scatter") then shape(x) else [2]; filled(i64, all, draw(3) - 1) },
  "images" => integers([0, 0]),
  "scales" => constant(f32, [rank(x)], [any_of([1.0, 2.0, 0.5, 1.25]) for _ in all_axes(x)]),
  "value" | "low" | "high" if rank(x) > 0 and not contains(operator, "Attention") => special(theme, dtype(x), []),
  "variance" => noise_from(0.0, dtype(x), shape(others[-1])),
  "like" => new_input(any_of([f32, f16, i32, f64]), []),
  _ => none,
}

fn some_pad() = any_of([0, 1, 0, 1, 2, -1])
fn some_axis(x) = any_of([..reverse(all_axes(x)), -1, 0, -2])

fn some_axes(x) =
  match draw(4) { 0 => [-1], 1 => [some_axis(x)], 2 => drop(all_axes(x), draw(rank(x) + 1)), _ => some_of(all_axes(x)) }

# Another shape with as many elements.
fn reshaped(shape) = match [draw(5), shape] {
  [1, _] => [prod(shape)],
  [2, [..outer, a, b]] => [..outer, a * b],
  [3, _] => shuffled(shape),
  [4, [..outer, 4]] => [..outer, 2, 2],
  [4, _] => shuffled([1, ..shape]),
  _ => shape,
}

fn target(x) = [if is_static(n) and not rarely() then n else any_of([-1, 0]) for n in reshaped(shape(x))]

fn sample_attribute(theme, operator, name, operands, default) = {
  let x = first(it for it in operands if it != none);
  let usual = if x == none then none else attribute_for(operator, name, x, operands);
  let chosen = match [usual, sort_of(default)] {
    [none, "index"] => any_of([default, default, default, 0, 1, 2]),
    [none, "float"] => any_of([default, default, 0.5, 2.0, 0.0]),
    [none, _] if name == "value_floats" => [1.0, -2.0],
    [none, _] => default,
    _ => if default != none and draw(3) == 0 then default else usual,
  };
  or_literal(theme[2], chosen)
}

fn attribute_for(operator, name, x, operands) = {
  let space = drop(shape(x), min(2, rank(x)));
  let each = items -> [any_of(items) for _ in space];
  let is_onnx = contains(operator, ".");
  match name {
    "perm" => if is_onnx and rarely() then none else shuffled(all_axes(x)),
    "axis" => if is_onnx then some_axis(x) else draw(max(1, rank(x))),
    "axes" => if operator == "onnx.Resize" then none else if is_onnx then some_axes(x) else some_of(all_axes(x)),
    "shape" => if operator == "reshape" then reshaped(shape(x)) else [any_of([1, 2]), ..shape(x)],
    "to" => if is_onnx then any_of([1, 6, 10, 11, 7, 2, 9]) else any_of([f32, i32, f16, f64, i64, u8, bool]),
    "kernel_shape" | "window" => if contains(operator, "Conv") then none else each([1, 2, 3]),
    "strides" | "dilations" => if is_onnx and draw(2) == 0 then none else each([1, 1, 1, 2]),
    "pads" => if draw(2) == 0 then none else [..each([0, 1]), ..each([0, 1])],
    "group" | "groups" if len(operands) > 1 and min(rank(x), rank(operands[1])) > 1 =>
      shape(x)[1] // shape(operands[1])[1],
    "before" | "after" => [some_pad() for _ in all_axes(x)],
    "starts" => [draw(2) for _ in all_axes(x)],
    "steps" => [any_of([1, 2, -1]) for _ in all_axes(x)],
    "sizes" => [any_of([1, n, n // 2]) for n in shape(x)],
    "output_count" => if operator == "onnx.Split" then any_of([2, 1, 3]) else 1,
    "num_outputs" => any_of([none, 2]),
    "keepdims" | "transA" | "transB" | "count_include_pad" | "ceil_mode" | "allowzero" | "is_causal" => draw(2),
    "epsilon" => any_of([1e-5, 1e-12, 0.1]),
    _ => none,
  }
}
