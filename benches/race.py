"""Times Tenon against ONNX Runtime and OpenVINO on the CPU, and prints a Markdown table.

Every engine runs in a fresh process, in turn, and keeps its best round. It fails if Tenon's answer is not ONNX
Runtime's. Needs a release build, and torch, transformers, onnxscript, onnxruntime, openvino and matplotlib.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tenon-benches")
PEERS = ("onnxruntime", "openvino")

# The milliseconds of a run, and of loading plus the first run.
Times = tuple[float, float]


def model_folders(pattern: str) -> Iterator[tuple[Path, float]]:
    """Each with the relative error that is allowed."""
    import models

    for name in filter(re.compile(pattern).search, models.CASES):
        if not (CACHE / name / "inputs.npz").exists():
            models.export(name, CACHE / name)
        yield CACHE / name, {"int8": 0.2, "f16": 1e-2}.get(models.CASES[name].form, 1e-4)


def operator_folders(pattern: str) -> Iterator[tuple[Path, float]]:
    import onnx

    lines = Path(__file__).with_name("operators.txt").read_text().splitlines()
    for name, inputs, nodes in (line.split(" | ") for line in lines if not line.startswith("#")):
        for size, count in [("small", "4"), ("large", "256")] if re.search(pattern, name) else []:
            text = f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => (y) {{ {nodes} }}'
            model, rng, feeds = onnx.parser.parse_model(re.sub(r"\bN\b", count, text)), np.random.default_rng(0), {}
            for value in list(model.graph.input):
                shape = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
                is_float = value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
                feeds[value.name] = rng.standard_normal(shape, "f") if is_float else rng.integers(100, size=shape)
                if value.name.startswith("w"):
                    model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(value.name) / 8, value.name))
                    model.graph.input.remove(value)
            folder = CACHE / f"{name}, {size}"
            folder.mkdir(parents=True, exist_ok=True)
            onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
            np.savez(folder / "inputs.npz", allow_pickle=False, **feeds)
            yield folder, 1e-4


def loader(peer: str, path: Path, threads: int) -> Callable[[], Callable[[dict[str, np.ndarray]], np.ndarray]]:
    """Imports a peer, so that this is not timed."""
    if peer == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4

        def load() -> Callable[[dict[str, np.ndarray]], np.ndarray]:
            session = onnxruntime.InferenceSession(path, options)
            return lambda feeds: session.run(None, feeds)[0]

        return load

    # Without this package OpenVINO reports nothing about its use.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    def compile_model() -> Callable[[dict[str, np.ndarray]], np.ndarray]:
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)[0]

    return compile_model


def time_peer(peer: str, folder: Path, threads: int, seconds: float) -> tuple[Times, np.ndarray] | None:
    load, feeds = loader(peer, folder / "model.onnx", threads), dict(np.load(folder / "inputs.npz"))
    stamps = [time.perf_counter()]
    try:
        run = load()
    except Exception:  # noqa: BLE001 - A peer that cannot load a model is left out.
        return None
    while len(stamps) < 5 or stamps[-1] - stamps[1] < seconds:
        y = run(feeds)
        stamps.append(time.perf_counter())
    start, *runs = 1e3 * np.diff(stamps)
    return (statistics.median(runs), start), np.array(y)


def error_of(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(found.astype(float) - expected) / np.linalg.norm(expected.astype(float)))


def race(folder: Path, tolerance: float, options: argparse.Namespace) -> tuple[Times, Times, float]:
    """Tenon's times, the best of the peers that agree with the first, and Tenon's error."""
    common = [f"{folder}/model.onnx", "--inputs", f"{folder}/inputs.npz", "--threads", str(options.threads)]
    ours, theirs = [], []
    for _ in range(options.rounds):
        command = [options.tenon, "bench", *common, "--json", "--seconds", str(options.seconds)]
        report = json.loads(subprocess.check_output(command))
        ours.append((report["median_ms"], report["load_ms"] + report["first_run_ms"]))
        for peer in options.peers:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                theirs.append(pool.apply(time_peer, (peer, folder, options.threads, options.seconds)))
    assert theirs[0], f"{options.peers[0]} cannot load {folder.name}"
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.check_call([options.tenon, "run", *common, "--output", f"{scratch}/y.npz"])
        error = error_of(np.load(f"{scratch}/y.npz")["y"], theirs[0][1])
    right = [times for times, y in filter(None, theirs) if error_of(y, theirs[0][1]) <= tolerance]
    return tuple(np.min(ours, 0)), tuple(np.min(right, 0)), error


def draw(ratios: dict[str, float], path: Path) -> None:
    from matplotlib import figure, rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        chart = figure.Figure((7, 1 + len(ratios) / 4), layout="constrained")
        axes = chart.subplots()
        names, values = zip(*sorted(ratios.items(), key=lambda pair: pair[1]))
        bars = axes.barh(names, np.subtract(values, 1), left=1, color=["C0" if it > 1 else "C3" for it in values])
        axes.bar_label(bars, [f" {value:.2f} " for value in values])
        axes.set(xscale="log", xlim=(0.15, 10), xlabel="Tenon's speed over the faster peer's")
        axes.set_xticks([0.25, 0.5, 1, 2, 4, 8], ["1/4", "1/2", "1", "2", "4", "8"])
        axes.minorticks_off()
        chart.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="runs only the cases whose names match")
    parser.add_argument("--operators", action="store_true", help="times single operators, and not models")
    parser.add_argument("--tenon", default="target/release/tenon")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()

    cases = list((operator_folders if options.operators else model_folders)(options.pattern))
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    print("| Case | Run, ms | Peer | Ratio | Start, ms | Peer |\n|---|---|---|---|---|---|")
    ratios, wrong = {}, []
    for folder, tolerance in cases:
        (run, start), (peer_run, peer_start), error = race(folder, tolerance, options)
        ratios[folder.name] = peer_run / run
        wrong += [] if error <= tolerance else [f"{folder.name} is wrong by {error:.1e}"]
        cells = f"{run:.3g} | {peer_run:.3g} | {peer_run / run:.2f} | {start:.0f} | {peer_start:.0f}"
        print(f"| {folder.name} | {cells} |", flush=True)
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios.values()):.2f}.", *wrong, sep="\n")
    if options.chart:
        draw(ratios, options.chart)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
