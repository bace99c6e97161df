"""Measures a model with each of the five passes on and off, and prints rows of a Markdown table.

Needs GNU time and a release build. --int8 needs onnx and numpy.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

PASSES = ["hoist-constants", "hoist-shapes", "clone-producers", "rematerialize", "coalesce-loops"]
ROUNDS = 5


def with_int8_weights(source: Path, destination: Path) -> None:
    """Stores each MatMul weight as int8 with a scale for each column, to be widened by Cast and Mul."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(source)
    graph = model.graph
    factors = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    for weight in [weight for weight in graph.initializer if weight.name in factors]:
        name, values = weight.name, numpy_helper.to_array(weight)
        scale = np.abs(values).max(0) / 127
        weight.CopyFrom(numpy_helper.from_array(np.round(values / scale).astype(np.int8), f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}.wide", f"{name}.scale"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}.int8"], [f"{name}.wide"], to=onnx.TensorProto.FLOAT))
    onnx.save(model, destination)


def measure(command: list[str]) -> tuple[float, float, int]:
    """Milliseconds a run, peak megabytes, and dispatches."""
    done = subprocess.run(["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True, check=True)
    report = json.loads(done.stdout)
    return report["median_ms"], int(done.stderr) / 1024, report["dispatches"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs")
    parser.add_argument("--int8", action="store_true", help="quantise the weights of products first")
    parser.add_argument("--tenon", default="target/release/tenon")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), arguments.model
        if arguments.int8:
            with_int8_weights(model, model := folder / "model.onnx")
        commands = {}
        for off in [[], *([step] for step in PASSES)]:
            label = off[0] if off else "nothing"
            pipeline = folder / f"{label}.toml"
            pipeline.write_text(f'extends = "cpu"\ndisable = {json.dumps(off)}\n')
            options = ["--inputs", arguments.inputs, "--pipeline", str(pipeline), "--seconds", "0.3", "--json"]
            commands[label] = [arguments.tenon, "bench", str(model), *options]
        # Rounds alternate, so that a slow spell of the machine does not land on one row.
        rounds = [{label: measure(command) for label, command in commands.items()} for _ in range(ROUNDS)]
    for label in commands:
        time, memory, dispatches = min(figures[label] for figures in rounds)
        print(f"| {label} | {time:.3g} | {memory:.0f} | {dispatches} |")


if __name__ == "__main__":
    main()
