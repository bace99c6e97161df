# Operators that work element by element, with NumPy's broadcasting.
#
# A scalar function or an arithmetic sign that is applied to tensors means the operator of the same name here.

fn map(x, f) = tensor [..i < shape(x)] f(x[..i])
fn both(a, b) = broadcast_shape(shape(a), shape(b))

op neg(x) = map(x, e -> -e)
op abs(x) = map(x, e -> abs(e))
op sqrt(x) = map(x, e -> sqrt(e))
op exp(x) = map(x, e -> exp(e))
op log(x) = map(x, e -> log(e))
op tanh(x) = map(x, e -> tanh(e))
op erf(x) = map(x, e -> erf(e))
op sin(x) = map(x, e -> sin(e))
op cos(x) = map(x, e -> cos(e))
op atan(x) = map(x, e -> atan(e))
op floor(x) = map(x, e -> floor(e))
op ceil(x) = map(x, e -> ceil(e))
op round(x) = map(x, e -> round(e))
op logical_not(x) = map(x, e -> not e)
op cast(x; to) = map(x, e -> cast(e, to))

op add(a, b) commutative = tensor [..i < both(a, b)] at(a, i) + at(b, i)
op sub(a, b) = tensor [..i < both(a, b)] at(a, i) - at(b, i)
op mul(a, b) commutative = tensor [..i < both(a, b)] at(a, i) * at(b, i)
op div(a, b) = tensor [..i < both(a, b)] at(a, i) / at(b, i)
op rem(a, b) = tensor [..i < both(a, b)] rem(at(a, i), at(b, i))
op pow(a, b) = tensor [..i < both(a, b)] pow(at(a, i), at(b, i))
op min(a, b) commutative = tensor [..i < both(a, b)] min(at(a, i), at(b, i))
op max(a, b) commutative = tensor [..i < both(a, b)] max(at(a, i), at(b, i))
op equal(a, b) commutative = tensor [..i < both(a, b)] at(a, i) == at(b, i)
op less(a, b) = tensor [..i < both(a, b)] at(a, i) < at(b, i)
op less_equal(a, b) = tensor [..i < both(a, b)] at(a, i) <= at(b, i)
op logical_and(a, b) commutative = tensor [..i < both(a, b)] at(a, i) and at(b, i)
op logical_or(a, b) commutative = tensor [..i < both(a, b)] at(a, i) or at(b, i)
op bit_and(a, b) commutative = tensor [..i < both(a, b)] bit_and(at(a, i), at(b, i))
op bit_or(a, b) commutative = tensor [..i < both(a, b)] bit_or(at(a, i), at(b, i))
op bit_xor(a, b) commutative = tensor [..i < both(a, b)] bit_xor(at(a, i), at(b, i))
op shift_left(a, b) = tensor [..i < both(a, b)] shift_left(at(a, i), at(b, i))
op shift_right(a, b) = tensor [..i < both(a, b)] shift_right(at(a, i), at(b, i))

op select(condition, yes, no) =
  tensor [..i < broadcast_shape(shape(condition), both(yes, no))] select(at(condition, i), at(yes, i), at(no, i))

op relu(x) = map(x, e -> max(e, 0))
op sigmoid(x) = map(x, e -> 1 / (1 + exp(-e)))
op gelu(x) = map(x, e -> 0.5 * e * (1 + erf(e * sqrt(0.5))))
op gelu_tanh(x) = map(x, e -> 0.5 * e * (1 + tanh(0.7978845608028654 * (e + 0.044715 * e * e * e))))
