# Before opset 17, exporters spell out layer normalisation, and before opset 20, GELU.

rule fuse_layer_norm: real
  y @ onnx.Add(onnx.Mul(onnx.Div(centred, onnx.Sqrt(onnx.Add(variance, epsilon))), scale), bias)
  let onnx.Sub(x, onnx.ReduceMean(x, -1; keepdims = 1, noop_with_empty_axes = _)) = centred
  let onnx.ReduceMean(onnx.Pow(centred, 2), -1; keepdims = 1, noop_with_empty_axes = _) = variance
  let [value] = contents(epsilon)
  if dtype(x) == f32 and shape(y) == shape(x) and shape(scale) == drop(shape(x), -1) and shape(bias) == shape(scale)
  => onnx.LayerNormalization(x, scale, bias; epsilon = value)[0]

rule fuse_gelu: real
  y @ onnx.Mul(onnx.Mul(x, onnx.Add(onnx.Erf(onnx.Div(x, about(1.4142135, 1e-6))), 1)), 0.5)
  if dtype(x) == f32 and shape(y) == shape(x)
  => onnx.Gelu(x)
