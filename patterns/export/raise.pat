# Turns tensor operators into ONNX's, so that a rule can be written with either.

rule raise_unary: real
  v @ (neg(x) | abs(x) | sqrt(x) | exp(x) | log(x) | tanh(x) | erf(x) | sin(x) | cos(x) | atan(x) | floor(x) | ceil(x)
    | round(x) | logical_not(x) | relu(x) | sigmoid(x) | gelu(x) | gelu_tanh(x))
  => match name(v) {
    "neg" => onnx.Neg(x), "abs" => onnx.Abs(x), "sqrt" => onnx.Sqrt(x), "exp" => onnx.Exp(x), "log" => onnx.Log(x),
    "tanh" => onnx.Tanh(x), "erf" => onnx.Erf(x), "sin" => onnx.Sin(x), "cos" => onnx.Cos(x), "atan" => onnx.Atan(x),
    "floor" => onnx.Floor(x), "ceil" => onnx.Ceil(x), "round" => onnx.Round(x), "logical_not" => onnx.Not(x),
    "relu" => onnx.Relu(x), "sigmoid" => onnx.Sigmoid(x), "gelu" => onnx.Gelu(x),
    "gelu_tanh" => onnx.Gelu(x; approximate = "tanh"),
  }

rule raise_binary: exact
  v @ (add(a, b) | sub(a, b) | mul(a, b) | div(a, b) | rem(a, b) | pow(a, b) | min(a, b) | max(a, b) | equal(a, b)
    | less(a, b) | less_equal(a, b) | logical_and(a, b) | logical_or(a, b))
  => match name(v) {
    "add" => onnx.Add(a, b), "sub" => onnx.Sub(a, b), "mul" => onnx.Mul(a, b), "div" => onnx.Div(a, b),
    "rem" => onnx.Mod(a, b; fmod = 1), "pow" => onnx.Pow(a, b), "min" => onnx.Min(a, b), "max" => onnx.Max(a, b),
    "equal" => onnx.Equal(a, b), "less" => onnx.Less(a, b), "less_equal" => onnx.LessOrEqual(a, b),
    "logical_and" => onnx.And(a, b), "logical_or" => onnx.Or(a, b),
  }

rule raise_select: exact
  select(condition, yes, no) => onnx.Where(condition, yes, no)

# From a float to an integer, ONNX's cast neither saturates nor says what NaN becomes.
rule raise_cast: exact
  cast(x, T) if is_float(T) and width(T) > 1 or not is_float(dtype(x)) and not is_float(T)
  => onnx.Cast(x; to = first(code for code in range(32) if numbered_type(code) is T))

# A target of 0 copies an extent of the operand, unless `allowzero` says otherwise.
rule raise_reshape: exact
  reshape(x, extents)
  if opset >= 14 or not 0 in extents
  => match constant_target(x, extents) {
    target if target != none let new = onnx.Reshape(x, as_operand(target)) if shape(new) is extents => new,
    _ => onnx.Reshape(x, as_operand(extents); allowzero = if opset >= 14 then 1 else 0),
  }

rule raise_transpose: exact
  transpose(x; perm) => onnx.Transpose(x; perm)

rule raise_broadcast: exact
  broadcast(x; shape) => onnx.Expand(x, as_operand(shape))

rule raise_slice: exact
  v @ slice(x; starts, steps, sizes)
  if all(is_static(step) and step > 0 for step in steps) and all(start >= 0 for start in starts)
  let axes = [a for a in all_axes(x) if not known([starts[a], steps[a], sizes[a]] == [0, 1, shape(x)[a]])]
  let ends = [starts[a] + steps[a] * sizes[a] for a in axes]
  let cut = onnx.Slice(x, ..[as_operand(it) for it in [pick(starts, axes), ends, axes, pick(steps, axes)]])
  if shape(cut) is sizes
  => if axes is [] then x else cut

rule raise_pad: exact
  pad(x; before, after, value) => onnx.Pad(x, as_operand([..before, ..after]), literal(dtype(x), [], [value]))

rule raise_concat: exact
  concat(..xs; axis) => onnx.Concat(..xs; axis)

rule raise_gather: exact
  gather(x, positions; axis) => onnx.Gather(x, positions; axis)

rule raise_matmul: real
  matmul(a, b) => onnx.MatMul(a, b)

rule raise_conv: real
  conv(x, w; strides, dilations, groups) => onnx.Conv(x, w; strides, dilations, group = groups)

rule raise_softmax: exact
  softmax(x; axis) if axis >= 0 => onnx.Softmax(x; axis)

rule raise_reduction: exact
  v @ (reduce_sum(x; axes) | reduce_prod(x; axes) | reduce_min(x; axes) | reduce_max(x; axes) | reduce_mean(x; axes))
  if len(axes) > 0 and all(axis >= 0 for axis in axes) and unique(axes) == axes
  let listed = as_operand(axes)
  => match name(v) {
    "reduce_sum" => onnx.ReduceSum(x, listed), "reduce_prod" => onnx.ReduceProd(x, listed),
    "reduce_min" => onnx.ReduceMin(x, listed), "reduce_max" => onnx.ReduceMax(x, listed),
    "reduce_mean" => onnx.ReduceMean(x, listed),
  }
