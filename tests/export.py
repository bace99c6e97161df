"""Sends ONNX's operator tests and the models in tests/models/ through `tenon opt --emit onnx`.

Whatever passed ONNX's checker must still pass, and whatever ran in ONNX Runtime must give the same outputs. Each model
goes through unchanged, simplified with unknown extents, simplified with its inputs as weights, and at a newer opset,
which alone may be refused. So do random models, which are then fed other shapes and values than they declare. Needs the
onnx and onnxruntime packages.
"""

import argparse
import copy
import functools
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import differential
from conformance import as_array
from running import Refused, Tensors, onnxruntime_runner, with_unknown_extents
from shape_programs import Program

Outputs = list[Any]
Published = dict[str, Any]

SIMPLIFY = ["--pipeline", "simplify-onnx"]
NEWER = ["--opset", "24"]
TRUSTING = ["--patterns", str(Path(__file__).with_name("trusting.pat"))]
FEEDS = 40


def cases() -> Iterator[tuple[str, onnx.ModelProto, Tensors, Published]]:
    """Each with the outputs that are known to be right, if any."""
    for title, text in differential.cases():
        model, inputs = differential.parse(text)
        exact = [it for it in model.graph.initializer if it.name.startswith("exact_")]
        yield title, model, inputs, {it.name.removeprefix("exact_"): numpy_helper.to_array(it) for it in exact}
    for case in collect_testcases():
        assert case.model and case.data_sets, "a node case comes with its model and data"
        given, published = zip(case.model.graph.input, case.data_sets[0][0]), case.data_sets[0][1]
        inputs = {it.name: as_array(value) for it, value in given if it.type.HasField("tensor_type")}
        outputs = zip(case.model.graph.output, published)
        yield case.name, case.model, inputs, {it.name: y if isinstance(y, list) else as_array(y) for it, y in outputs}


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


def runner(model: onnx.ModelProto) -> Callable[[Tensors], Outputs | str]:
    """It gives the outputs, or why ONNX Runtime fails."""
    run = onnxruntime_runner(model)

    def outputs(inputs: Tensors) -> Outputs | str:
        try:
            return run(inputs)
        except Refused as refusal:
            return str(refusal)

    return outputs


def agrees(found: np.ndarray, expected: np.ndarray) -> bool:
    if isinstance(expected, np.ndarray) and expected.dtype.name.startswith("float8"):
        # ONNX Runtime gives these as bytes.
        return np.array_equal(found.view(expected.dtype).astype(float), expected.astype(float), equal_nan=True)
    is_plain = isinstance(expected, np.ndarray) and expected.dtype.kind in "biuf"
    return differential.agrees(found, expected) if is_plain else repr(found) == repr(expected)


def exported(tenon: str, model: onnx.ModelProto, flags: list[str]) -> onnx.ModelProto | str:
    """Or why the command fails."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        command = [tenon, "opt", str(path), "--output", str(path), *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return f"exit {done.returncode}: {done.stderr}"
        written = onnx.load(path)
    if list(written.graph.output) != list(model.graph.output):
        return "its outputs have changed"
    return written if model.ir_version < 4 or written.graph.input == model.graph.input else "its inputs have changed"


def fault(tenon: str, model: onnx.ModelProto, inputs: Tensors, flags: list[str], published: Published) -> str | None:
    if isinstance(written := exported(tenon, model, flags), str):
        return None if flags == NEWER and re.match("exit 1: (?s:.*)(kept as it is|lowered)", written) else written
    if (reason := complaint(written)) and not complaint(model):
        return reason
    expected, found = runner(model)(inputs), runner(written)(inputs)
    is_random = any(re.search("Random|Bernoulli|Multinomial|Dropout", node.op_type) for node in model.graph.node)
    if isinstance(expected, str) or is_random:
        return None
    if isinstance(found, str):
        # ONNX Runtime has no kernels for some versions.
        return None if flags == NEWER and "NOT_IMPLEMENTED" in found else found
    # A folded constant is right, even where ONNX Runtime's own kernel is not.
    for value, got, want in zip(model.graph.output, found, expected):
        if not agrees(got, want) and not agrees(got, published.get(value.name, want)):
            return "its outputs differ"
    return None


def random_fault(tenon: str, seed: int, flags: list[str]) -> str | None:
    """The written model must give the same outputs for each feed that the original takes."""
    program = Program(seed)
    model, feeds = program.model(), [program.feed() for _ in range(FEEDS)]
    written = exported(tenon, model, flags)
    original, new = runner(model), (lambda _: written) if isinstance(written, str) else runner(written)
    for feed in feeds:
        if isinstance(expected := original(feed), str) or not program.is_valid(expected):
            continue
        if isinstance(found := new(feed), str) or not all(map(differential.agrees, found, expected)):
            given = {name: it.shape if it.dtype.kind == "f" else it.tolist() for name, it in feed.items()}
            reason = found if isinstance(found, str) else "its outputs differ"
            return f"given {given}, {reason}\n{onnx.printer.to_text(model.graph)}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="runs only the cases whose names match")
    parser.add_argument("--tenon", default="target/debug/tenon")
    parser.add_argument("--seeds", type=int, default=300, help="how many random models to try")
    options = parser.parse_args()

    warnings.simplefilter("ignore")
    trials = {
        f"{name}, {form}": functools.partial(fault, options.tenon, *trial, published)
        for name, model, inputs, published in cases()
        if re.search(options.pattern, name)
        for form, trial in {
            "unchanged": (model, inputs, []),
            "symbolic": (with_unknown_extents(model), inputs, SIMPLIFY),
            "constant": (with_weights(model, inputs), {}, SIMPLIFY),
            "newer": (model, inputs, NEWER),
        }.items()
    }
    for seed in range(options.seeds):
        for form, flags in {"simplified": SIMPLIFY, "trusting": SIMPLIFY + TRUSTING}.items():
            if re.search(options.pattern, name := f"random program {seed}, {form}"):
                trials[name] = functools.partial(random_fault, options.tenon, seed, flags)
    with ThreadPoolExecutor(2) as pool:
        faults = list(pool.map(lambda trial: trial(), trials.values()))
    print(*(f"{name}: {reason.strip()}\n" for name, reason in zip(trials, faults) if reason), sep="", end="")
    print(f"export: {faults.count(None)} passed, {len(faults) - faults.count(None)} failed")
    return int(not faults or any(faults))


if __name__ == "__main__":
    sys.exit(main())
