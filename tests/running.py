"""Runs an ONNX model through the `tenon` command, or through ONNX Runtime."""

import copy
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

Tensors = dict[str, np.ndarray]

FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


class Refused(Exception):
    """The run failed, with this message."""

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


def run_onnxruntime(model: onnx.ModelProto, inputs: Tensors) -> list[np.ndarray]:
    return onnxruntime_runner(model)(inputs)


def onnxruntime_runner(model: onnx.ModelProto) -> Callable[[Tensors], list[np.ndarray]]:
    """Each node runs as it is written, with no optimisation, and no memory is planned by the declared shapes."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.enable_mem_reuse, options.enable_mem_pattern = 1, False, False
    load = functools.cache(lambda: onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0))

    def run(inputs: Tensors) -> list[np.ndarray]:
        try:
            return load().run(None, inputs)
        except Exception as error:  # Its errors have no base of their own.
            raise Refused(str(error)) from error

    return run


def with_unknown_extents(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which every axis of a float input is symbolic. The length of an integer vector may decide a rank."""
    model = copy.deepcopy(model)
    for value in model.graph.input:
        if value.type.tensor_type.elem_type in FLOATS:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                dim.dim_param = f"{value.name}_{axis}"
    return model
