# ONNX Runtime's operators on weights that are quantised in blocks, each with a scale and a zero point.

fn fields_per_byte(bits) = {
  require bits in [2, 4, 8], ["there must be 2, 4 or 8 bits, not ", bits];
  8 // bits
}

# The block that holds position j, and j's place in it. `//` is only for positions that are not read from a tensor.
fn block_and_place(j, size) = if sort_of(j) == "scalar" then [j / size, rem(j, size)] else [j // size, j % size]

# The element at i, as an f32. Bytes hold several along the last axis, the first in their lowest bits.
fn field_at(x, i, bits) = if dtype(x) != u8 or bits == 8 then f32(x[..i]) else {
  let [byte, place] = block_and_place(i[-1], fields_per_byte(bits));
  f32(bit_and(shift_right(x[..take(i, -1), byte], u8(place * bits)), 2 * middle_level(bits) - 1))
}

fn middle_level(bits) = prod(repeat(2, bits - 1))

# The weight at i as an f32, whose scale and zero point are at `block`.
fn block_weight(x, scales, zeros, i, block, bits) = {
  let zero = if zeros != none then field_at(zeros, block, bits) else if dtype(x) == u8 then middle_level(bits) else 0;
  (field_at(x, i, bits) - zero) * f32(at(scales, block))
}

# `accuracy_level` only permits less precision.
op com.microsoft.MatMulNBits(
  a: T[..], b: u8[..], scales: T[..], zeros?, groups?, bias?;
  K, N, accuracy_level = 0, bits = 4, block_size, weight_prepacked = 0
) since 1 = {
  require weight_prepacked == 0, "weight_prepacked is not supported";
  require block_size > 0, "block_size must be positive";
  let blocks = ceil_div(K, block_size);
  # Older files keep these operands flat.
  let rows = pair -> {
    let [x, fields] = pair;
    let columns = if dtype(x) == u8 then ceil_div(fields, fields_per_byte(bits)) else fields;
    require count(x) == N * columns, [x, " must hold ", N, " rows of ", columns];
    reshape(x, [N, columns])
  };
  let [b, scales] = [rows([b, blocks * block_size]), rows([scales, blocks])];
  let zeros = if zeros == none then none else rows([zeros, blocks]);
  let weights = tensor [k < K, n < N]
    block_weight(b, scales, zeros, [n, k], [n, if groups == none then k // block_size else i64(groups[k])], bits);
  as_type(plus_optional(onnx.MatMul(as_type(a, f32), weights), bias), T)
}

# Only what is gathered is dequantised. An index out of range gives zeros.
op com.microsoft.GatherBlockQuantized(
  x, indices, scales, zeros?; bits = 4, block_size = 128, gather_axis = 0, quantize_axis = 1
) since 1 = {
  let [axis, blocked] = [wrap(gather_axis, rank(x)), wrap(quantize_axis, rank(x))];
  let whole = [..take(shape(x), -1), shape(x)[-1] * (if dtype(x) == u8 then fields_per_byte(bits) else 1)];
  let size = if block_size == 0 then whole[blocked] else block_size;
  let blocks = splice(whole, blocked, [ceil_div(whole[blocked], size)]);
  require broadcast_shape(blocks, shape(scales)) == blocks, ["the scales ", scales, " do not fit ", blocks, " blocks"];
  tensor [..outer < take(whole, axis), ..j < shape(indices), ..inner < drop(whole, axis + 1)] {
    let wanted = counted_from_end(indices[..j], whole[axis]);
    let i = [..outer, clamp(wanted, 0, whole[axis] - 1), ..inner];
    let weight = block_weight(x, scales, zeros, i, splice(i, blocked, [block_and_place(i[blocked], size)[0]]), bits);
    if wanted == i[axis] then cast(weight, dtype(scales)) else 0
  }
}
