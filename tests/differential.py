"""Runs the small models in tests/models/ in Tenon and in ONNX Runtime, and fails if their outputs differ.

Each case is a line `# TITLE`, a line `opset N`, and a graph in ONNX's text syntax without its name. An input that is
given a value is fed that value, and any other gets seeded noise. Each case runs as written, and again with the
extents of its float inputs unknown. If there is a constant `exact_y`, the output `y` must equal that, whatever ONNX
Runtime gives. Needs the onnx and onnxruntime packages.
"""

import argparse
import itertools
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from running import Refused, Tensors, run_onnxruntime, run_tenon, with_unknown_extents

HEADER = '<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1]> model '


def cases() -> Iterator[tuple[str, str]]:
    for path in sorted(Path(__file__).with_name("models").glob("*.txt")):
        for title, opset, graph in re.findall(r"(?m)^# (.*)\nopset (\d+)\n((?:(?!# ).*\n)*)", path.read_text()):
            yield f"{path.stem}: {title}", HEADER.format(opset=opset) + graph


def noise(value: onnx.ValueInfoProto, rng: np.random.Generator) -> np.ndarray:
    shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    # Bytes take any value; wider integers are mostly indices, so they stay small.
    return np.asarray(rng.integers(0, 2 if dtype.kind == "b" or dtype.itemsize > 1 else 256, shape)).astype(dtype)


def parse(text: str) -> tuple[onnx.ModelProto, Tensors]:
    model, rng = parser.parse_model(text), np.random.default_rng(0)
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    inputs = {it.name: given[it.name] if it.name in given else noise(it, rng) for it in model.graph.input}
    for tensor in [it for it in model.graph.initializer if it.name in inputs]:
        model.graph.initializer.remove(tensor)
    return model, inputs


def agrees(found: np.ndarray, expected: np.ndarray) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    tolerance = 0 if expected.dtype.kind in "biu" else 1e-2 if expected.dtype.itemsize < 4 else 1e-4
    return np.allclose(found, expected, tolerance, tolerance, equal_nan=True)


def fault(tenon: str, pipelines: list[str], text: str) -> str | None:
    """Why a case fails; None if it passes."""
    model, inputs = parse(text)
    try:
        expected = run_onnxruntime(model, inputs)
    except Refused as error:
        return f"ONNX Runtime fails: {error}"
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for pipeline, form in itertools.product(pipelines, ("plain", "symbolic")):
        try:
            found = run_tenon(tenon, model if form == "plain" else with_unknown_extents(model), inputs, pipeline)
        except Refused as refusal:
            if refusal.is_allowed():
                continue
            return f"{form}, on {pipeline}: {refusal}"
        for value, got, want in zip(model.graph.output, found, expected, strict=True):
            exact = constants.get(f"exact_{value.name}")
            if not (agrees(got, want) if exact is None else np.array_equal(got, exact)):
                want = want if exact is None else exact
                return f"{form}, on {pipeline}: `{value.name}` is\n{got!r}\nand not\n{want!r}"
    return None


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("pattern", nargs="?", default="", help="runs only the cases whose titles match")
    arguments.add_argument("--tenon", default="target/debug/tenon")
    arguments.add_argument("--pipelines", nargs="+", default=["cpu", "reference"])
    options = arguments.parse_args()

    chosen = [(title, text) for title, text in cases() if re.search(options.pattern, title)]
    with ThreadPoolExecutor() as pool:
        faults = list(pool.map(lambda case: fault(options.tenon, options.pipelines, case[1]), chosen))
    print(*(f"{title}: {reason}\n" for (title, _), reason in zip(chosen, faults) if reason), sep="", end="")
    print(f"differential: {faults.count(None)} passed, {len(faults) - faults.count(None)} failed")
    return int(not faults or any(faults))


if __name__ == "__main__":
    sys.exit(main())
