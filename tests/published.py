"""Runs whole models in Tenon and in ONNX Runtime, on seeded inputs, and fails if their outputs differ.

The error is the norm of the difference over that of the expected output. Needs the onnx and onnxruntime packages.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx

from running import Tensors, run_onnxruntime, run_tenon

# A last bit that moves a quantised value by a whole step changes all that follows.
TOLERANCE, QUANTISED_TOLERANCE = 1e-4, 0.2


def seeded_inputs(model: onnx.ModelProto) -> Tensors:
    """The first axis that is not declared has one element, and any other has 24. Integers serve as tokens and masks."""
    rng, inputs = np.random.default_rng(0), {}
    for value in model.graph.input:
        declared = value.type.tensor_type
        shape = [dim.dim_value or (24 if axis else 1) for axis, dim in enumerate(declared.shape.dim)]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        is_tokens = value.name == "input_ids"
        numbers = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(1, 1000 if is_tokens else 2, shape)
        inputs[value.name] = numbers.astype(dtype)
    return inputs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--tenon", default="target/debug/tenon")
    options, failed = parser.parse_args(), 0
    for path in options.models:
        model = onnx.load(path)
        inputs = seeded_inputs(model)
        pairs = zip(run_tenon(options.tenon, model, inputs, "cpu"), run_onnxruntime(model, inputs), strict=True)
        error = max(float(np.linalg.norm(found - expected) / np.linalg.norm(expected)) for found, expected in pairs)
        is_quantised = any("Quantize" in node.op_type for node in model.graph.node)
        failed += not error <= (QUANTISED_TOLERANCE if is_quantised else TOLERANCE)
        print(f"{path}: error {error:.1e}")
    print(f"published: {len(options.models) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
