"""Generators of one-operator models, a module for each family. Importing one registers its operators."""

from . import control, elementwise, images, normalizations, others, products, reductions, tensors, transformers
from .draft import GENERATORS, draw

__all__ = ["GENERATORS", "LEFT_OUT", "draw"]

FAMILIES = control, elementwise, images, normalizations, others, products, reductions, tensors, transformers

# The operators that have no generator, by the reason.
LEFT_OUT = {
    "ONNX Runtime draws other numbers": [
        "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
    ],
    "ONNX Runtime lacks it": [
        "ai.onnx.preview.FlexAttention", "DequantizePacked", "Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp",
        "Pack", "SwiGLU", "Unpack",
    ],
}  # fmt: skip
