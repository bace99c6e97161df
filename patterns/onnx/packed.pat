# ONNX's DequantizePacked, for the GGUF formats that need no large codebook.
#
# Each decoder gives element j of a block, from a function `byte` that reads the block's bytes as i32.

op onnx.DequantizePacked(x: u8[length]; format, shape, output_dtype = 1) since 29 = {
  let T = onnx_type(output_dtype);
  require T in [f16, bf16, f32, f64], ["the output must be f16, bf16, f32 or f64, not ", T];
  require gguf_block(format) != none, ["the format ", format, " is not supported"];
  let [size, stride] = gguf_block(format);
  require len(shape) > 0 and min(shape) >= 0 and shape[-1] % size == 0,
    ["the shape ", shape, " must end in a multiple of ", size];
  let blocks = prod(shape) // size;
  require length == blocks * stride, ["the shape ", shape, " takes ", blocks * stride, " bytes, not ", length];
  reshape(tensor [b < blocks, j < size] cast(gguf_element(format, k -> i32(x[b * stride + k]), j), T), shape)
}

# The numbers of elements and of bytes in a block.
fn gguf_block(format) = match format {
  "gguf:q1_0" => [128, 18], "gguf:q2_0" => [64, 18], "gguf:q4_0" => [32, 18], "gguf:q4_1" => [32, 20],
  "gguf:q5_0" => [32, 22], "gguf:q5_1" => [32, 24], "gguf:q8_0" => [32, 34], "gguf:q8_1" => [32, 36],
  "gguf:q2_k" => [256, 84], "gguf:q3_k" => [256, 110], "gguf:q4_k" => [256, 144], "gguf:q5_k" => [256, 176],
  "gguf:q6_k" => [256, 210], "gguf:q8_k" => [256, 292], "gguf:iq4_nl" => [32, 18], "gguf:iq4_xs" => [256, 136],
  "gguf:tq1_0" => [256, 54], "gguf:tq2_0" => [256, 66], "gguf:mxfp4" => [32, 17], "gguf:nvfp4" => [64, 36],
  _ => none,
}

fn gguf_element(format, byte, j) = {
  let half = at -> f32(stored_as(f16, i64(byte(at) + 256 * byte(at + 1))));
  let signed = at -> f32(i8(byte(at)));
  # The code of this element, and that of the 16 or 32 elements that share its scale.
  let [code, code16, code32] = [field -> gguf_code(byte, field, n) for n in [j, j // 16, j // 32]];
  match format {
    "gguf:q1_0" => if code([2, 1, 1]) == 1 then half(0) else -half(0),
    "gguf:q2_0" => half(0) * f32(code([2, 2, 1]) - 1),
    "gguf:q4_0" => half(0) * f32(code([2, 4, 16]) - 8),
    "gguf:q4_1" => half(0) * f32(code([4, 4, 16])) + half(2),
    "gguf:q5_0" => half(0) * f32(code([6, 4, 16]) + 16 * code([2, 1, 1]) - 16),
    "gguf:q5_1" => half(0) * f32(code([8, 4, 16]) + 16 * code([4, 1, 1])) + half(2),
    "gguf:q8_0" => half(0) * signed(2 + j),
    "gguf:q8_1" => half(0) * signed(4 + j),
    "gguf:q2_k" =>
      half(80) * f32(bit_and(byte(j // 16), 15)) * f32(code([16, 2, 32])) - half(82) * f32(byte(j // 16) / 16),
    "gguf:q3_k" => half(108) * f32(code16([96, 4, 8]) + 16 * code16([104, 2, 4]) - 32)
      * f32(code([32, 2, 32]) + 4 * code([0, 1, 32]) - 4),
    "gguf:q4_k" | "gguf:q5_k" => {
      let q = if format == "gguf:q4_k" then code([16, 4, 32]) else code([48, 4, 32]) + 16 * code([16, 1, 32]);
      half(0) * gguf_six_bits(byte, 0, j // 32) * f32(q) - half(2) * gguf_six_bits(byte, 1, j // 32)
    },
    "gguf:q6_k" => half(208) * signed(192 + j // 16) * f32(code([0, 4, 64]) + 16 * code([128, 2, 32]) - 32),
    "gguf:q8_k" => stored_as(f32, sum([shift_left(i64(byte(k)), 8 * k) for k in range(4)])) * signed(4 + j),
    "gguf:iq4_nl" => half(0) * gguf_level(code([2, 4, 16])),
    "gguf:iq4_xs" => half(0) * f32(code32([4, 4, 1]) + 16 * code32([2, 2, 1]) - 32) * gguf_level(code([8, 4, 16])),
    "gguf:tq1_0" => half(52) * f32(gguf_trit(byte, j) - 1),
    "gguf:tq2_0" => half(64) * f32(code([0, 2, 32]) - 1),
    "gguf:mxfp4" => f32(stored_as(f64, shift_left(i64(byte(0)) - 128 + 1023, 52))) * gguf_fp4(code([1, 4, 16])),
    "gguf:nvfp4" => gguf_fp8(byte(j // 16)) * gguf_fp4(code([4, 4, 8])),
  }
}

# Code n of a field that starts at some byte. The lowest bits of each byte in a run come first, then the next lowest.
fn gguf_code(byte, field, n) = {
  let [start, bits, run] = field;
  let [plane, planes] = [n // run, 8 // bits];
  let holder = byte(start + plane // planes * run + n % run);
  bit_and(shift_right(holder, i32(plane % planes * bits)), shift_left(1, bits) - 1)
}

# Scale n of 8 in row 0, or minimum n in row 1. The last four take their top bits from the bytes of the first four.
fn gguf_six_bits(byte, row, n) = {
  let own = byte(4 + 4 * row + n % 4);
  f32(if n < 4 then bit_and(own, 63) else gguf_code(byte, [12, 4, 4], 4 * row + n % 4) + 16 * shift_right(own, 6))
}

# A byte is a fraction in base 3, and its digits are spread over runs of 32, 16 and 4 bytes.
fn gguf_trit(byte, j) = {
  let at = if j < 160 then j % 32 else if j < 240 then 32 + j % 16 else 48 + j % 4;
  let digit = if j < 160 then j // 32 else if j < 240 then (j - 160) // 16 else (j - 240) // 4;
  shift_right(3 * bit_and(byte(at) * constant(i32, [5], place_values(3, 5))[digit], 255), 8)
}

fn gguf_level(code) =
  constant(f32, [16], [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])[i64(code)]

# Twice the value of an f4e2m1, so the scales that go with it are halved.
fn gguf_fp4(code) = constant(f32, [16], [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])[i64(code)]

# Half the magnitude of an f8e4m3, in which 127 stands for zero.
fn gguf_fp8(code) = {
  let [exponent, mantissa] = [bit_and(shift_right(code, 3), 15), bit_and(code, 7)];
  f32(if code == 127 then 0 else if exponent == 0 then 2 * mantissa else shift_left(8 + mantissa, exponent)) / 2048
}
