"""ONNX Runtime's ways to configure a session, as far as typical scripts use them."""

import enum
import warnings
from collections.abc import Sequence

from . import _native
from .errors import InvalidArgument

Providers = Sequence[str | tuple[str, object]]

TARGETS = {"CPUExecutionProvider": "cpu", "WebGpuExecutionProvider": "gpu"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only `intra_op_num_threads` has an effect, with 0 for one thread on each core."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = 2


def get_available_providers() -> list[str]:
    """The providers that can run here. The CPU is first, so that passing this list on keeps the default."""
    return [name for name, target in TARGETS.items() if target == "cpu" or _native.adapters()]


def target_of(providers: Providers) -> str:
    """The target of the first provider that Tenon has."""
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    chosen = next((name for name in names if name in TARGETS), None)
    if chosen is None:
        raise InvalidArgument(f"Tenon has none of the providers {names}; it has {list(TARGETS)}")
    if chosen != names[0]:
        warnings.warn(f"Tenon has no {names[0]}, and uses {chosen}; for a GPU, pass target='gpu'", stacklevel=3)
    return TARGETS[chosen]
