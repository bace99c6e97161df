"""Sends ONNX's operator tests and the models in tests/models/ through `tenon opt --emit onnx`.

Whatever passed ONNX's checker must still pass, and whatever ran in ONNX Runtime must give the same outputs. Each model
goes through unchanged, simplified with unknown extents, simplified with its inputs as weights, and at a newer opset,
which alone may be refused. Needs the onnx and onnxruntime packages.
"""

import argparse
import copy
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import differential
from conformance import as_array
from running import Refused, Tensors, run_onnxruntime, with_unknown_extents

Outputs = list[Any]

SIMPLIFY = ["--pipeline", "simplify-onnx"]
NEWER = ["--opset", "24"]


def cases() -> Iterator[tuple[str, onnx.ModelProto, Tensors, Outputs | None]]:
    """Each with the outputs that ONNX publishes for it, if any."""
    for title, text in differential.cases():
        yield title, *differential.parse(text), None
    for case in collect_testcases():
        assert case.model and case.data_sets, "a node case comes with its model and data"
        given, published = zip(case.model.graph.input, case.data_sets[0][0]), case.data_sets[0][1]
        inputs = {it.name: as_array(value) for it, value in given if it.type.HasField("tensor_type")}
        yield case.name, case.model, inputs, [it if isinstance(it, list) else as_array(it) for it in published]


def with_weights(model: onnx.ModelProto, inputs: Tensors) -> onnx.ModelProto:
    model = copy.deepcopy(model)
    for value in [it for it in model.graph.input if it.name in inputs]:
        model.graph.input.remove(value)
        model.graph.initializer.append(numpy_helper.from_array(inputs[value.name], value.name))
    return model


def complaint(model: onnx.ModelProto) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return None


def outputs(model: onnx.ModelProto, inputs: Tensors) -> Outputs | str:
    """Or why ONNX Runtime fails."""
    try:
        return run_onnxruntime(model, inputs)
    except Refused as error:
        return str(error)


def agrees(found: np.ndarray, expected: np.ndarray) -> bool:
    if isinstance(expected, np.ndarray) and expected.dtype.name.startswith("float8"):
        # ONNX Runtime gives these as bytes.
        return np.array_equal(found.view(expected.dtype).astype(float), expected.astype(float), equal_nan=True)
    is_plain = isinstance(expected, np.ndarray) and expected.dtype.kind in "biuf"
    return differential.agrees(found, expected) if is_plain else repr(found) == repr(expected)


def fault(
    tenon: str, model: onnx.ModelProto, inputs: Tensors, flags: list[str], published: Outputs | None
) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        command = [tenon, "opt", str(path), "--emit", "onnx", "--output", str(path), *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            is_fair = flags == NEWER and done.returncode == 1 and re.search("kept as it is|lowered", done.stderr)
            return None if is_fair else done.stderr
        written = onnx.load(path)
    if list(written.graph.output) != list(model.graph.output):
        return "its outputs have changed"
    if (reason := complaint(written)) and not complaint(model):
        return reason
    expected, found = outputs(model, inputs), outputs(written, inputs)
    is_random = any(re.search("Random|Bernoulli|Multinomial|Dropout", node.op_type) for node in model.graph.node)
    if isinstance(expected, str) or is_random:
        return None
    if isinstance(found, str):
        # ONNX Runtime has no kernels for some versions.
        return None if flags == NEWER and "NOT_IMPLEMENTED" in found else found
    # A folded constant is right, even where ONNX Runtime's own kernel is not.
    return None if any(all(map(agrees, found, it)) for it in (expected, published) if it) else "its outputs differ"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="runs only the cases whose names match")
    parser.add_argument("--tenon", default="target/debug/tenon")
    options = parser.parse_args()

    warnings.simplefilter("ignore")
    trials = {
        f"{name}, {form}": (*trial, published)
        for name, model, inputs, published in cases()
        if re.search(options.pattern, name)
        for form, trial in {
            "unchanged": (model, inputs, []),
            "symbolic": (with_unknown_extents(model), inputs, SIMPLIFY),
            "constant": (with_weights(model, inputs), {}, SIMPLIFY),
            "newer": (model, inputs, NEWER),
        }.items()
    }
    with ThreadPoolExecutor(2) as pool:
        faults = list(pool.map(lambda trial: fault(options.tenon, *trial), trials.values()))
    print(*(f"{name}: {reason.strip()}\n" for name, reason in zip(trials, faults) if reason), sep="", end="")
    print(f"export: {faults.count(None)} passed, {len(faults) - faults.count(None)} failed")
    return int(not faults or any(faults))


if __name__ == "__main__":
    sys.exit(main())
