"""Times Tenon's GPU target beside eager PyTorch in f32, and fails if their answers differ.

Both sides go from host inputs to host outputs.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from models import CASES, build, export

TOLERANCE = 1e-4
SECONDS = 1.0


def in_pytorch(name: str, device: str) -> tuple[float, np.ndarray]:
    """The median milliseconds, and the output."""
    model, x = build(name)
    model.to(device)
    times: list[float] = []
    with torch.inference_mode():
        # The first runs choose algorithms.
        while len(times) < 6 or sum(times[3:]) < SECONDS:
            start = time.perf_counter()
            y = model(x.to(device)).cpu()
            times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:]), y.numpy()


def in_tenon(tenon: str, folder: Path) -> tuple[float, np.ndarray]:
    common = [str(folder / "model.onnx"), "--inputs", str(folder / "inputs.npz"), "--target", "gpu"]
    subprocess.check_call([tenon, "run", *common, "--output", str(folder / "outputs.npz")])
    report = subprocess.check_output([tenon, "bench", *common, "--json", "--seconds", str(SECONDS)])
    return json.loads(report)["median_ms"], np.load(folder / "outputs.npz")["y"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="runs only the cases whose names have this text")
    parser.add_argument("--tenon", default="target/release/tenon")
    parser.add_argument("--device", default="cuda", help="where PyTorch runs")
    arguments = parser.parse_args()

    # By default, PyTorch rounds the factors of a convolution to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    errors = []
    with tempfile.TemporaryDirectory() as root:
        folders = {name: Path(root, name) for name in CASES if arguments.pattern in name and CASES[name].form == "f32"}
        with multiprocessing.get_context("spawn").Pool() as pool:
            pool.starmap(export, folders.items())
        print("| Model | PyTorch, ms | Tenon, ms | Ratio | Relative error |\n|---|---|---|---|---|")
        for name, folder in folders.items():
            (theirs, expected), (ours, found) = in_pytorch(name, arguments.device), in_tenon(arguments.tenon, folder)
            errors.append(np.linalg.norm(found.astype(float) - expected) / np.linalg.norm(expected.astype(float)))
            print(f"| {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.2f} | {errors[-1]:.0e} |", flush=True)
    return int(not errors or not all(error < TOLERANCE for error in errors))


if __name__ == "__main__":
    sys.exit(main())
