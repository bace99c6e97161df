"""A tensor compiler for ONNX, with the interface of ONNX Runtime."""

from ._native import VERSION as __version__
from ._native import adapters
from .errors import Error, InvalidArgument, InvalidModel, OutOfMemory, RunFailed
from .options import ExecutionMode, GraphOptimizationLevel, SessionOptions, get_available_providers
from .session import InferenceSession, NodeArg

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "NodeArg",
    "OutOfMemory",
    "RunFailed",
    "SessionOptions",
    "__version__",
    "adapters",
    "get_available_providers",
]
