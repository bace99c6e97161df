"""ONNX's backend interface, for `onnx.backend.test` and the like. It needs the onnx package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper
from onnx.backend import base

from . import _native
from .errors import InvalidArgument
from .session import InferenceSession

Inputs = Mapping[str, ArrayLike] | Sequence[ArrayLike] | np.ndarray

TARGETS = {"CPU": "cpu", "GPU": "gpu"}


class Prepared(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self.outputs = base.namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[np.ndarray, ...]:
        return self.outputs(*self.session.run(None, by_name([it.name for it in self.session.get_inputs()], inputs)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device == "GPU" and bool(_native.adapters()))

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """The keywords are those of an `InferenceSession`."""
        if device not in TARGETS:
            raise InvalidArgument(f"there is no device {device!r}; the devices are {list(TARGETS)}")
        # ONNX's test runner passes its tolerances on.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return Prepared(InferenceSession(model.SerializeToString(), **{"target": TARGETS[device], **options}))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Inputs, device: str = "CPU", outputs_info: object = None, **kwargs: Any
    ) -> tuple[np.ndarray, ...]:
        arrays = {name: np.asarray(value) for name, value in by_name(list(filter(None, node.input)), inputs).items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


def by_name(names: list[str], inputs: Inputs) -> Mapping[str, ArrayLike]:
    if isinstance(inputs, Mapping):
        return inputs
    values = [inputs] if isinstance(inputs, np.ndarray) else inputs
    if len(values) != len(names):
        raise InvalidArgument(f"there must be {len(names)} inputs, not {len(values)}")
    return dict(zip(names, values))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
