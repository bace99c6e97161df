"""Runs ONNX's own operator tests, and fails if one that conformance.txt lists no longer passes.

Each runs as published, and again with the extents of its float inputs unknown.
With --bless it runs them all, and lists those that pass. Needs the onnx package.
"""

import argparse
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from running import Refused, run_tenon, with_unknown_extents

PASSING = Path(__file__).with_name("conformance.txt")
FORMS = ("plain", "symbolic")


def as_array(value: object) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def agrees(found: np.ndarray, expected: np.ndarray, case: TestCase) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(found, expected)
    # ONNX's own runner allows bfloat16 two units in the last place.
    relative = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    return np.allclose(found.astype(float), expected.astype(float), relative, case.atol, equal_nan=True)


def fault(tenon: str, pipeline: str, case: TestCase, form: str) -> str | None:
    """Why a case fails; None if it passes."""
    assert case.model and case.data_sets, "a node case comes with its model and data"
    graph = case.model.graph
    if not all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
        return "it needs values that are not tensors"
    inputs, outputs = case.data_sets[0]
    model = case.model if form == "plain" else with_unknown_extents(case.model)
    feeds = {it.name: as_array(value) for it, value in zip(graph.input, inputs)}
    try:
        found = run_tenon(tenon, model, feeds, pipeline)
    except Refused as refusal:
        return None if refusal.is_allowed() else str(refusal)
    for number, (got, want) in enumerate(zip(found, outputs)):
        if not agrees(got, as_array(want), case):
            return f"output {number} is wrong"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", default="target/debug/tenon")
    parser.add_argument("--pipeline", default="cpu")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--bless", action="store_true")
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")
    cases = {case.name: case for case in collect_testcases()}
    # Another version of onnx may lack some.
    names = sorted(cases if arguments.bless else cases.keys() & PASSING.read_text().split())

    def first_fault(name: str) -> str | None:
        faults = (fault(arguments.tenon, arguments.pipeline, cases[name], form) for form in arguments.forms)
        return next(filter(None, faults), None)

    with ThreadPoolExecutor() as pool:
        faults = dict(zip(names, pool.map(first_fault, names)))
    passing = [name for name in names if faults[name] is None]
    if arguments.bless:
        PASSING.write_text("\n".join(passing) + "\n")
    else:
        print(*(f"{name}: {reason}\n" for name, reason in faults.items() if reason is not None), sep="", end="")
    print(f"conformance: {len(passing)} passed, {len(names) - len(passing)} failed")
    return int(not passing or not arguments.bless and len(passing) < len(names))


if __name__ == "__main__":
    sys.exit(main())
