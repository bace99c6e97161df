# For a device that has no HardSwish. The numbers take the type of x.

rule lower_hard_swish: real
  onnx.HardSwish(x) if is_float(dtype(x)) => onnx.Mul(x, onnx.Div(onnx.Clip(onnx.Add(x, 3), 0, 6), 6))
