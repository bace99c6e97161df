# ONNX's operators on the bits of integers.

op onnx.BitwiseAnd(a, b) since 18 commutative = bit_and(a, b)
op onnx.BitwiseOr(a, b) since 18 commutative = bit_or(a, b)
op onnx.BitwiseXor(a, b) since 18 commutative = bit_xor(a, b)
op onnx.BitwiseNot(x) since 18 = map(x, e -> bit_xor(e, from_bits(e, -1)))

op onnx.BitShift(a, b; direction) since 11 = {
  require direction in ["LEFT", "RIGHT"], ["there is no direction called ", direction];
  if direction == "LEFT" then shift_left(a, b) else shift_right(a, b)
}

# Each group of codes is the digits of one number, and these numbers lie end to end in the words.
op onnx.Pack(x: u8[..]; axis = -1, bits = none, group_size = none, output_type = 2, radix = none) since 29 = {
  let [axis, T] = [wrap(axis, rank(x)), onnx_type(output_type)];
  let [base, size, group_bits] = code_groups(bits, radix, group_size);
  let [groups, places] = [ceil_div(shape(x)[axis], size), place_values(base, size)];
  let numbers = tensor [..i < splice(shape(x), axis, [groups])]
    sum([i64(x[..splice(i, axis, [i[axis] * size + k])] ?? 0) * places[k] for k in range(size)]);
  cast(recut_bits(numbers, axis, group_bits, bit_width(T), packed_words(groups * group_bits, T)), T)
}

op onnx.Unpack(x: T[..], count: i64[]; axis = -1, bits = none, group_size = none, radix = none) since 29 = {
  let [axis, n] = [wrap(axis, rank(x)), elements(count)[0]];
  let [base, size, group_bits] = code_groups(bits, radix, group_size);
  let [groups, places] = [ceil_div(n, size), as_operand(place_values(base, size))];
  require n >= 0 and shape(x)[axis] == packed_words(groups * group_bits, T),
    ["axis ", axis, " of ", x, " does not hold ", n, " codes"];
  let numbers = recut_bits(x, axis, bit_width(T), group_bits, groups);
  tensor [..i < splice(shape(x), axis, [n])]
    u8(rem(numbers[..splice(i, axis, [i[axis] // size])] / places[i[axis] % size], base))
}

# The radix, and the numbers of codes and of bits in a group.
fn code_groups(bits, radix, group_size) =
  if bits != none then {
    require bits in range(1, 9) and radix == none and group_size == none,
      "bits must be from 1 to 8, with no radix or group_size";
    [shift_left(1, bits), 1, bits]
  } else {
    require radix in range(2, 257) and group_size in range(1, 63),
      "without bits, there must be a radix from 2 to 256 and a group_size from 1 to 62";
    require all(place <= highest(i64) / radix for place in place_values(radix, group_size)),
      ["a group of ", group_size, " codes in radix ", radix, " must fit in an i64"];
    [radix, group_size, first(n for n in range(64) if shift_right(prod(repeat(radix, group_size)) - 1, n) == 0)]
  }

fn place_values(radix, n) = [prod(repeat(radix, k)) for k in range(n)]

fn packed_words(bits, T) = {
  require T in [u8, u32], ["codes are packed in u8 or u32, not in ", T];
  ceil_div(bits, bit_width(T))
}

# Joins the fields of `old` bits along an axis, lowest bit first, and cuts them into n fields of `new` bits.
fn recut_bits(x, axis, old, new, n) = tensor [..i < splice(shape(x), axis, [n])] {
  let start = i[axis] * new;
  let pieces = [
    {
      let field = i64(x[..splice(i, axis, [start // old + k])] ?? 0);
      if k == 0 then shift_right(field, start % old) else shift_left(field, k * old - start % old)
    }
    for k in range(if old % new == 0 then 1 else ceil_div(new - 1, old) + 1)
  ];
  bit_and(sum(pieces), shift_right(highest(i64), 63 - new))
}
