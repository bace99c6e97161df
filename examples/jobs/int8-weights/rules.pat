# Stores large weights in bytes, with a scale for each column.

param min_elements = 65536

rule quantize_weights: approximate
  onnx.MatMul(x, w)
  if name(w) == "constant" and dtype(w) == f32 and rank(w) == 2 and count(w) >= min_elements
  let scale = max(reduce_max(abs(w); axes = [0]) / 127, 1e-30)
  => onnx.MatMul(x, onnx.DequantizeLinear(i8(round(w / scale)), flat(scale); axis = 1))
