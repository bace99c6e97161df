# Only Tenon's host knows the value of a symbol, so a written model works it out from the shapes of its inputs.

# A vector that holds one extent.
fact extent_vector(n) = match operation(n) {
  _ if is_static(n) => as_operand([n]),
  none => { let [x, axis] = input_with(n); onnx.Gather(onnx.Shape(x), as_operand([axis])) },
  ["add", a, b] => onnx.Add(extent_vector(a), extent_vector(b)),
  ["mul", a, b] => onnx.Mul(extent_vector(a), extent_vector(b)),
  ["min", a, b] => onnx.Min(extent_vector(a), extent_vector(b)),
  ["max", a, b] => onnx.Max(extent_vector(a), extent_vector(b)),
  # An index that is divided by zero gives zero, and any other quotient rounds down, where ONNX's rounds toward zero.
  ["div", a, b] if not known(b > 0) => onnx.Mul(quotient(a, max(b, 1)), extent_vector(min(b, 1))),
  ["div", a, b] => quotient(a, b),
}

fn quotient(a, b) = {
  let [dividend, divisor] = [extent_vector(a), extent_vector(b)];
  onnx.Div(if known(a >= 0) then dividend else onnx.Sub(dividend, onnx.Mod(dividend, divisor)), divisor)
}

rule compute_extents: exact
  v
  if name(v) == "literal" and has_symbols(v)
  let joined = onnx.Concat(..[extent_vector(n) for n in contents(v)]; axis = 0)
  => as_type(if rank(v) == 1 then joined else reshape(joined, shape(v)), dtype(v))
