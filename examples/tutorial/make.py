"""Writes the tutorial's model: two linear layers with nothing between them, and an operator that is not ONNX's."""

from pathlib import Path

import numpy as np
import onnx

TEXT = """
<ir_version: 8, opset_import: ["": 17, "example": 1]>
tutorial (float[rows, 16] x) => (float[rows, 16] y) {
    [widen] wide = MatMul(x, up)
    [narrow] narrow = MatMul(wide, down)
    [activate] y = example.Swish<beta = 1.5>(narrow)
}
"""

model, rng = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
for name, shape in [("up", (16, 128)), ("down", (128, 16))]:
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 8, name))
onnx.save(model, Path(__file__).with_name("model.onnx"))
