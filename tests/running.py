"""Runs an ONNX model through the `tenon` command."""

import copy
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

Tensors = dict[str, np.ndarray]

FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


class Refused(Exception):
    """The command failed, with this message."""

    def is_allowed(self) -> bool:
        """Whether it is one of the GPU target's documented refusals of f64."""
        return re.search(r"the GPU target has no `\w+` of f64|in f64, which this adapter lacks", str(self)) is not None


def run_tenon(tenon: str, model: onnx.ModelProto, inputs: Tensors, pipeline: str) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "model.onnx")
        for number, (input_name, array) in enumerate(inputs.items()):
            onnx.save_tensor(numpy_helper.from_array(array, input_name), folder / f"input_{number}.pb")
        command = [tenon, "run", str(folder / "model.onnx"), "--inputs", name, "--output", name, "--pipeline", pipeline]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Refused(f"exit {done.returncode}: {done.stderr}")
        paths = (folder / f"output_{number}.pb" for number in range(len(model.graph.output)))
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def with_unknown_extents(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which every axis of a float input is symbolic. The length of an integer vector may decide a rank."""
    model = copy.deepcopy(model)
    for value in model.graph.input:
        if value.type.tensor_type.elem_type in FLOATS:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                dim.dim_param = f"{value.name}_{axis}"
    return model
