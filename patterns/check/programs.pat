# Small models, for the rules whose patterns say too little to build an instance from.

fn sample_program() = {
  let T = any_of([f32, f32, f32, f32, f16, f64]);
  let [batch, width] = [if rarely() then new_symbol("n") else any_of([1, 2]), any_of([4, 2, 8, 3])];
  let size = any_of([4, 2, 5]);
  [layers(new_input(T, any_of([[batch, size, width], [batch, width, size, size], [size, width]])), 1 + draw(3))]
}

fn layers(x, depth) = if depth == 0 then x else layers(layer(x), depth - 1)

fn layer(x) = match draw(6) {
  0 => elementwise_layer(x),
  1 => moving_layer(x),
  2 => reducing_layer(x),
  _ => if rank(x) == 4 and not rarely() then image_layer(x) else product_layer(x),
}

fn weights_like(x, shape) = noise(dtype(x), shape)
fn last_extent(x) = shape(x)[-1]

fn elementwise_layer(x) = match draw(9) {
  0 => onnx.Relu(x),
  1 => onnx.Add(x, weights_like(x, [last_extent(x)])),
  2 => onnx.Mul(x, onnx.Sigmoid(x)),
  3 => onnx.Add(onnx.Neg(x), onnx.Neg(x)),
  4 => onnx.Mul(x, onnx.ConstantOfShape(onnx.Shape(x); value = filled(dtype(x), [1], 3.0))),
  5 => x + filled(dtype(x), [last_extent(x)], 2.0) * 0.5,
  6 => x * cast(new_input(u8, shape(x)), dtype(x)),
  7 => x + reduce_sum(exp(weights_like(x, [3, last_extent(x)])); axes = [0]),
  _ => onnx.Gelu(x),
}

fn moving_layer(x) = match draw(10) {
  0 => onnx.Transpose(x; perm = [0, ..shuffled(drop(all_axes(x), 1))]),
  1 => onnx.Reshape(x, integers([-1, last_extent(x)])),
  2 => onnx.Concat(x, onnx.Neg(x); axis = -1),
  3 => onnx.Slice(x, integers([1]), integers([9]), integers([-2])),
  4 => onnx.Gather(x, integers([1, 0, -1]); axis = -1),
  5 => onnx.Pad(x, integers([0, 1, 1, 0]), none, integers([-2, -1])),
  6 => onnx.Resize(x, none, constant(f32, [rank(x)], splice(repeat(1.0, rank(x)), rank(x) - 2, [2.0]))),
  7 => onnx.ScatterElements(x, filled(i64, repeat(1, rank(x)), 1), weights_like(x, repeat(1, rank(x))); axis = -1),
  8 => reshape(onnx.Neg(x), [product(take(shape(x), -1)), last_extent(x)]),
  _ => onnx.TopK(x, integers([2]))[0],
}

fn reducing_layer(x) = match draw(6) {
  0 => onnx.ReduceSum(x, integers([-1])) + x,
  1 => if rarely() then onnx.Softmax'1(x) else onnx.Softmax(x),
  2 => onnx.LayerNormalization(x, weights_like(x, [last_extent(x)]))[0],
  3 => onnx.CumSum(x, constant(i64, [], [-1])),
  4 => x * cast(onnx.ArgMax(x; axis = -1), dtype(x)),
  _ => { let y = new_input(dtype(x), [16, 2]) * 2; x * onnx.ReduceMean(y) + onnx.ReduceMax(y) },
}

fn image_layer(x) = {
  let [channels, window] = [shape(x)[1], any_of([3, 1])];
  let convolved = shape -> onnx.Conv(x, weights_like(x, [..shape, window, window]), weights_like(x, take(shape, 1));
    group = channels // shape[1], pads = repeat(window // 2, 4), strides = repeat(any_of([1, 1, 2]), 2));
  match draw(7) {
    0 | 1 => convolved([any_of([4, 2]), channels]),
    2 => convolved([channels, 1]),
    3 => convolved([8, max(1, channels // 2)]),
    4 => onnx.Relu(convolved([1, channels])),
    5 => onnx.Conv(convolved([8, channels]), weights_like(x, [1, 8, window, window]); pads = [1, 1, 1, 1]),
    _ => pooling_layer(convolved([4, channels])),
  }
}

fn pooling_layer(x) = match draw(3) {
  0 => onnx.MaxPool(x; kernel_shape = [2, 2], pads = [1, 1, 0, 0]),
  1 => onnx.MaxPool(x; kernel_shape = [5, 4], pads = [2, 3, 2, 1]),
  _ => onnx.AveragePool(x; kernel_shape = [4, 5], pads = [1, 2, 2, 2]),
}

fn product_layer(x) = {
  let [depth, columns] = [last_extent(x), any_of([4, 3, 8])];
  let [bytes, scale] = [noise(i8, [depth, columns]), noise_from(0.0, f32, [])];
  match draw(10) {
    0 => matmul(x, weights_like(x, [depth, columns])),
    1 => onnx.Relu(onnx.Add(onnx.MatMul(x, weights_like(x, [depth, columns])), weights_like(x, [columns]))),
    2 => onnx.Mul(onnx.MatMul(x, weights_like(x, [depth, 4])), onnx.MatMul(x, weights_like(x, [depth, 4]))),
    3 => onnx.MatMul(onnx.Softmax(onnx.MatMul(x, swapped(x))), x),
    4 => onnx.MatMul(f32(x), onnx.DequantizeLinear(bytes, scale)),
    5 => f32(onnx.MatMulInteger(u8(x), bytes, filled(u8, [], 3), filled(i8, [], draw(2)))),
    6 => com.microsoft.MatMulNBits(
      onnx.Pad(x, integers([0, 32 - depth]), none, integers([-1])), noise(u8, [columns, 16]),
      weights_like(x, [columns, 2]); K = 32, N = columns, block_size = 16),
    7 => {
      let rows = new_input(dtype(x), [2, 1, 3, depth]);
      onnx.MatMul(new_input(dtype(x), [4, 2, 3]), reshape(broadcast(rows; shape = [2, 2, 3, depth]), [4, 3, depth]))
    },
    8 => x + matmul(matmul(x, weights_like(x, [depth, 0])), weights_like(x, [0, depth])),
    _ => -reshape(onnx.MatMul(x, weights_like(x, [depth, 4])), [..take(shape(x), -1), 2, 2]),
  }
}

fn swapped(x) = onnx.Transpose(x; perm = [..range(rank(x) - 2), rank(x) - 1, rank(x) - 2])
