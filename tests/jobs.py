"""Runs the pipelines in examples/jobs/ on the models that they are for, and measures what they write.

Each result must pass ONNX's checker and agree with its model in ONNX Runtime, whose optimiser is off. A job whose model
is not given is left out. Needs the onnx and onnxruntime packages, and sympy for ONNX Runtime's BERT optimiser.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from running import Tensors

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
JOBS = Path(__file__).parent.parent / "examples/jobs"

# Each job's model, the largest error that it may have, and the operators that it must leave.
EXPECTED = {
    "fuse-norm-and-gelu": ("minilm", 1e-5, {"LayerNormalization": 13, "Gelu": 6, "Erf": 0, "ReduceMean": 0}),
    "merge-projections": ("minilm", 1e-5, {"MatMul": 36, "Split": 6}),
    "fuse-attention": ("smollm2", 2e-3, {"RMSNormalization": 61, "Attention": 30, "Softmax": 0, "IsNaN": 0}),
    "lower-in-blocks": ("mobilenet", 1e-5, {"HardSwish": 9, "Clip": 12}),
    "make-standard": ("minilm", 1e-5, {"BiasGelu": 0, "SkipLayerNormalization": 0, "LayerNormalization": 13}),
    "int8-weights": ("minilm", 0.5, {"DequantizeLinear": 30}),
}


def inputs_for(model: onnx.ModelProto) -> Tensors:
    """Every symbolic extent is 8, and half of each mask is padding."""
    rng, inputs = np.random.default_rng(0), Tensors()
    for value in model.graph.input:
        shape = [dim.dim_value or 8 for dim in value.type.tensor_type.shape.dim]
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            inputs[value.name] = rng.standard_normal(shape, np.float32)
        else:
            inputs[value.name] = rng.integers(0, 2000 if value.name in ("input_ids", "ids") else 2, shape)
    return inputs


def first_output(path: Path, inputs: Tensors) -> np.ndarray:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0].ravel().astype(float)


def optimized_by_onnx_runtime(path: Path, folder: Path) -> Path:
    from onnxruntime.transformers import fusion_options, optimizer

    fusions = fusion_options.FusionOptions("bert")
    fusions.enable_attention = fusions.enable_embed_layer_norm = False
    model = optimizer.optimize_model(str(path), "bert", 12, 384, optimization_options=fusions, opt_level=0)
    model.save_model_to_file(str(folder / "fused.onnx"))
    return folder / "fused.onnx"


def passes(tenon: str, job: str, path: Path, folder: Path) -> bool:
    _, allowed, operators = EXPECTED[job]
    path = optimized_by_onnx_runtime(path, folder) if job == "make-standard" else path
    result, pipeline = folder / "result.onnx", JOBS / job / "pipeline.toml"
    command = [
        tenon,
        "opt",
        str(path),
        "--pipeline",
        str(pipeline),
        "--emit",
        "onnx",
        "--output",
        str(result),
        "--timing",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{job}: {done.stderr}")
        return False
    onnx.checker.check_model(result, full_check=True)
    model = onnx.load(result, load_external_data=False)
    inputs, counts = inputs_for(model), Counter(node.op_type for node in model.graph.node)
    found, expected = first_output(result, inputs), first_output(path, inputs)
    error, cosine = abs(found - expected).max(), found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
    milliseconds = sum(map(float, re.findall(r"(?m)^[a-z]\S* +([\d.]+) ms", done.stderr)))
    megabytes = sum(file.stat().st_size for file in folder.glob("result.*")) / 1e6
    cells = f"{model.opset_import[0].version} | {counts.total()} | {megabytes:.1f} | {error:.1e} | {cosine:.4f}"
    print(f"| `{job}` | {cells} | {milliseconds:.1f} |")
    is_standard = [it.domain for it in model.opset_import] == [""]
    return is_standard and error <= allowed and cosine > 0.998 and all(counts[it] == n for it, n in operators.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", default="target/debug/tenon")
    for model in ("minilm", "smollm2", "mobilenet"):
        parser.add_argument(f"--{model}", type=Path)
    options = parser.parse_args()

    print("| Job | Opset | Nodes | MB | Largest error | Cosine | Steps, ms |\n|---|---|---|---|---|---|---|")
    outcomes = {}
    for job, (model, _, _) in EXPECTED.items():
        if path := getattr(options, model):
            with tempfile.TemporaryDirectory() as folder:
                outcomes[job] = passes(options.tenon, job, path, Path(folder))
    print(*(f"{job} failed\n" for job, passed in outcomes.items() if not passed), sep="", end="")
    return int(not outcomes or not all(outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
