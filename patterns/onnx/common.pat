# What the definitions of ONNX's operators share.
#
# The newest version of an operator has the plain name. An older one is defined through it, so rules see one spelling.
# A version is declared only where the meaning or the spelling changed, not where it merely gained types.

# The element type with ONNX's number.
fn onnx_type(code) = {
  require numbered_type(code) != none, ["ONNX element type ", code, " is not supported"];
  numbered_type(code)
}

# The elements of an operand that decides what an operator does, such as its axes; none if it is left out.
fn elements(x) = if x == none then none else required_contents(x)

# The same for an operand that holds only extents, which data may decide without a new compilation.
fn extents(x) = if x == none then none else measure(x)

# The same for positions or amounts, which may be negative.
fn positions(x) = measure_signed(x)

# ONNX Runtime takes an empty list for an attribute that is left out.
fn unless_empty(values) = if values is [] then none else values

# The name that is spelt as a text is, whatever the case of their letters; else the text. ONNX Runtime accepts some so.
fn in_any_case(text, names) = {
  let letters = word -> [match position(alphabet(), c) { none => c, n => n % 26 } for c in characters(word)];
  first(name for name in names if letters(name) == letters(text)) ?? text
}

fn alphabet() = characters("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz")

# An attribute that a later version takes as an operand.
fn as_operand(values) = if values == none then none else literal(i64, [len(values)], values)

# A position that counts from the end if it is negative.
fn from_end(position, extent) = position + extent * clamp(-position, 0, 1)

# A vector with one element for each channel, shaped to broadcast against the image x.
fn per_channel(vector, x) = reshape(vector, [shape(x)[1], ..repeat(1, rank(x) - 2)])

# A constant target with which Reshape gives these extents; none if there is none. 0 copies an extent of x, and -1 is
# whatever is left, which is ambiguous if a copied extent is empty.
fn constant_target(x, extents) = {
  let copied =
    [if not is_static(n) and a < rank(x) and shape(x)[a] is n then 0 else n for [a, n] in enumerate(extents)];
  if 0 in extents then none
  else if all(is_static(n) for n in copied) then copied
  else if len([n for n in extents if not is_static(n)]) == 1 then [if is_static(n) then n else -1 for n in extents]
  else none
}

# Whether an optional operand broadcasts to x without making it larger.
fn fits_within(operand, x) = operand == none or both(x, operand) == shape(x)
