"""Runs every operator in Tenon and in ONNX Runtime on generated cases, and fails if their outputs differ.

tests/generators/ draws each case: an opset, an element type, attributes, sizes, magnitudes, which operands are constant,
and whether extents are known. A case depends only on its operator and its number, so a failure can be run again alone.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from generators import GENERATORS, LEFT_OUT, draw
from generators.draft import BF16, F16, F32, F64, Draft
from running import Refused, run_onnxruntime, run_tenon, with_unknown_extents

# How often a case is drawn afresh because ONNX Runtime lacks its element type or one of its attributes.
ATTEMPTS = 60

# The error allowed relative to an element, and relative to its tensor's root mean square.
TOLERANCES = {F64: (1e-9, 1e-9), F32: (5e-5, 5e-5), F16: (2e-3, 2e-4), BF16: (1.6e-2, 2e-4)}


def expected_outputs(case: Draft) -> tuple[list[np.ndarray], list[np.dtype] | None]:
    """ONNX Runtime's results, and their types if it has the case's own. Its f32 is the judge of 16-bit floats."""
    own = None
    with suppress(Refused):
        own = run_onnxruntime(*case.model())
    if case.dtype in (F16, BF16) or own is None and case.dtype == F64:
        with suppress(Refused):
            return run_onnxruntime(*case.in_f32().model()), [it.dtype for it in own] if own else None
    own = own or run_onnxruntime(*case.model())
    return own, [it.dtype for it in own]


def finite_rms(x: np.ndarray) -> float:
    finite = x[np.isfinite(x)]
    return float(np.hypot.reduce(finite) / np.sqrt(finite.size)) if finite.size else 0.0


def sensitivities(case: Draft, expected: list[np.ndarray]) -> list[float]:
    """How far each result moves if data with a large mean is rounded differently, as its sums may be."""
    moved = expected
    if case.magnitude == "offset" and case.dtype in TOLERANCES:
        with suppress(Refused):
            moved = run_onnxruntime(*case.nudged().model())
    return [finite_rms(a.astype(float) - b.astype(float)) if a.shape == b.shape else 0 for a, b in zip(moved, expected)]


def difference(case: Draft, got: np.ndarray, want: np.ndarray, sensitivity: float) -> str | None:
    if got.shape != want.shape:
        return f"has the shape {got.shape}, and not {want.shape}"
    if got.dtype in TOLERANCES:
        own, shared = TOLERANCES[F32 if got.dtype == F64 != want.dtype else got.dtype]
        floor = shared * finite_rms(want.astype(float)) + sensitivity + case.slack + (6e-8 if got.dtype == F16 else 0)
        close = np.isclose(got.astype(float), want.astype(got.dtype).astype(float), own, floor, equal_nan=True)
    else:
        close = (got == want) | (
            abs(got.astype(float) - want.astype(float)) <= case.slack if case.slack >= 1 else False
        )
    if close.all():
        return None
    at = tuple(np.argwhere(~close)[0].tolist())
    return f"differs at {np.sum(~close)} of {close.size} places: at {at} it is {got[at]}, and not {want[at]}"


def fault(
    tenon: str, pipeline: str, case: Draft, expected: list[np.ndarray], types: list[np.dtype] | None
) -> str | None:
    """Why a case fails; None if it passes."""
    model, inputs = case.model()
    try:
        found = run_tenon(tenon, with_unknown_extents(model) if case.is_symbolic else model, inputs, pipeline)
    except Refused as refusal:
        return None if refusal.is_allowed() else str(refusal)
    if types and types != [it.dtype for it in found]:
        return f"the types are {[it.dtype for it in found]}, and not {types}"
    for value, got, want, sensitivity in zip(
        model.graph.output, found, expected, sensitivities(case, expected), strict=True
    ):
        if reason := difference(case, got, want, sensitivity):
            return f"`{value.name}` {reason}"
    return None


def check(tenon: str, pipelines: list[str], operator: str, number: int) -> str | None:
    """A description of a case that fails; None if it passes."""
    for attempt in range(ATTEMPTS):
        case = draw(operator, f"{number}.{attempt}")
        try:
            expected, types = expected_outputs(case)
        except Refused as refusal:
            last_refusal = refusal
            continue
        for pipeline in pipelines:
            if reason := fault(tenon, pipeline, case, expected, types):
                return f"{operator} {number}, on {pipeline}: {reason}\n{case}"
        return None
    return f"{operator} {number}: ONNX Runtime ran none of {ATTEMPTS} cases: {last_refusal}"


def unaccounted(tenon: str) -> set[str]:
    """The operators that Tenon has and that have neither a generator nor a reason, and the other way round."""
    table = subprocess.run([tenon, "operators"], capture_output=True, text=True, check=True).stdout
    names = {name.removeprefix("onnx.") for name in re.findall(r"(?m)^\| `(\S+)`", table)}
    return names ^ {*GENERATORS, *(name for listed in LEFT_OUT.values() for name in listed)}


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("pattern", nargs="?", default="", help="runs only the operators whose names match")
    arguments.add_argument("--tenon", default="target/debug/tenon")
    arguments.add_argument("--pipelines", nargs="+", default=["cpu"])
    arguments.add_argument("--cases", type=int, default=10, help="how many cases of each operator")
    arguments.add_argument("--first", type=int, default=0, help="the number of the first case")
    options = arguments.parse_args()

    if names := unaccounted(options.tenon):
        print(f"tests/generators/ and `tenon operators` disagree on {', '.join(sorted(names))}")
        return 1
    numbers = range(options.first, options.first + options.cases)
    chosen = [(name, number) for name in GENERATORS if re.search(options.pattern, name) for number in numbers]

    def quiet_check(case: tuple[str, int]) -> str | None:
        with np.errstate(all="ignore"):
            return check(options.tenon, options.pipelines, *case)

    failures = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for report in filter(None, pool.map(quiet_check, chosen)):
            print(report, flush=True)
            failures += 1
    print(f"generated: {len(chosen) - failures} passed, {failures} failed")
    return int(not chosen or failures > 0)


if __name__ == "__main__":
    sys.exit(main())
