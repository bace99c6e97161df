# Carries a model's 16-bit activations in f32 between its inputs, its own casts and its outputs, as ONNX Runtime does on
# a CPU. Exports were checked against that, and many of them square or sum their way past 65504.

# The largest computation on weights alone that is widened too. A wide result is not stored, but made in each run.
param max_widened_constant = 1 MiB

# A result in the type that the model says it has. Those that go on computing with it take x in its place.
op narrowed(x; to) = cast(x, to)

fn is_carried(x) = x is narrowed(_; to = _)
fn carried(x) = match x { narrowed(wide; to = _) => wide, _ => if is_half(x) then f32(x) else x }
fn as_declared(wide, old) = if dtype(wide) == dtype(old) then wide else narrowed(wide; to = dtype(old))

# These round nothing, so a table or a cache that only passes through them can stay narrow.
fn only_moves(v) = name(v) in [
  "onnx.Cast", "onnx.CastLike", "onnx.Concat", "onnx.Expand", "onnx.Flatten", "onnx.Gather", "onnx.GatherElements",
  "onnx.GatherND", "onnx.Identity", "onnx.Pad", "onnx.Reshape", "onnx.ScatterND", "onnx.Shape", "onnx.Size",
  "onnx.Slice", "onnx.Split", "onnx.Squeeze", "onnx.Tile", "onnx.Transpose", "onnx.Unsqueeze", "onnx.Where",
]

fn starts_carrying(v) = contains(name(v), ".") and not only_moves(v)
  and not (is_constant(v) and known(bytes(v) > max_widened_constant))

# The inputs of v in f32, but for those that stand for their type or their bits.
fn wide_inputs(v) = match [name(v), inputs(v)] {
  ["onnx.BitCast", xs] => xs,
  ["onnx.CastLike", [x, like]] => [carried(x), like],
  [_, xs] => [carried(x) for x in xs],
}

# A cast to the type that a value is said to have already rounds nothing.
fn wide_results(v) = match v {
  onnx.Cast(x; ..) | onnx.CastLike(x, _; ..) if dtype(x) == dtype(v) => [carried(x)],
  _ => with_inputs(v, wide_inputs(v)),
}

rule carry_in_f32: real
  v
  if any(dtype(x) in [f16, bf16] for x in inputs(v))
  if any(is_carried(x) for x in inputs(v)) or starts_carrying(v)
  if wide_inputs(v) != inputs(v)
  let pairs = zip(wide_results(v), results(v))
  if all(dtype(wide) == dtype(old) or dtype(wide) == f32 and is_half(old) for [wide, old] in pairs)
  => [as_declared(wide, old) for [wide, old] in pairs]

# An operator that takes a shape from data is already a core op.
rule carry_through_view: real
  v @ (reshape(_, _) | (tensor [..] _[..]))
  let [narrowed(wide; to), ..] = [x for x in inputs(v) if is_half(x)]
  let _[..i] = body(v)
  let own = loops(v)
  => narrowed(if name(v) == "reshape" then reshape(wide, shape(v)) else tensor [..own] wide[..i]; to)
