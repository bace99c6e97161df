"""A case while it is being drawn, and the register of generators."""

import copy
import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

F16, F32, F64, I8, I32, I64, U8 = map(np.dtype, ["f2", "f4", "f8", "i1", "i4", "i8", "u1"])
BF16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
FLOATS = (F16, BF16, F32, F64)
TYPES = (*FLOATS, I8, I32, I64, U8, *map(np.dtype, ["i2", "u2", "u4", "u8", "bool"]))

# What the data is like. "offset" has a large mean, and "special" a few NaNs and infinities.
FINITE = ("unit", "whole", "large", "tiny", "offset")
ANY = (*FINITE, "special")
MODERATE = ("unit", "whole", "tiny")

# Widths of layers, lengths of sequences and sizes of vocabularies.
REAL_EXTENTS = (64, 100, 197, 384, 768, 1000, 3000, 4096, 30522, 70000)

Shape = Sequence[int]
Operand = np.ndarray | np.generic | str | None


def i64(values: object) -> np.ndarray:
    return np.asarray(values, I64)


def f32(values: object) -> np.ndarray:
    return np.asarray(values, F32)


def type_number(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


class Draft(random.Random):
    """The choices that all cases share are made here. A generator makes the rest, and adds the nodes."""

    def __init__(self, operator: str, seed: str) -> None:
        super().__init__(f"{operator} {seed}")
        generator = GENERATORS[operator]
        self.arrays = np.random.default_rng(self.getrandbits(64))
        self.domain, _, self.name = operator.rpartition(".")
        versions = schemas()[operator]
        self.schema = self.pick(*versions, versions[-1])
        self.opset = 21 if self.domain else max(self.schema.since_version, generator.since)
        self.schema = [it for it in versions if it.since_version <= self.opset][-1] if not self.domain else self.schema
        types = generator.types or [it for it in TYPES if type_text(it) in self.schema.inputs[0].types]
        self.dtype = self.choices(types, [{F32: 6, F16: 4}.get(it, 1) for it in types])[0]
        self.magnitude = self.choice(generator.magnitudes)
        self.is_symbolic, self.is_real = self.chance(0.4), self.chance(0.3)
        self.slack = generator.slack
        self.nodes: list[onnx.NodeProto] = []
        self.operands: dict[str, np.ndarray] = {}
        self.fed: set[str] = set()

    def pick(self, *options: Any) -> Any:
        return self.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def maybe(self, value: Any) -> Any:
        return value if self.chance() else None

    def flag(self) -> int | None:
        return self.pick(0, 1, 1, None)

    def several(self, count: int, low: int, high: int) -> list[int]:
        return [self.randint(low, high) for _ in range(count)]

    def extent(self, *real: int) -> int:
        """One of these in a case of real sizes, and otherwise a small one."""
        return self.choice(real) if self.is_real else self.randint(1, 6)

    def batch(self) -> int:
        """It may be empty, as when a detector finds nothing."""
        return 0 if self.chance(0.06) else self.randint(1, 2)

    def shape(self, least: int = 0, most: int = 4) -> list[int]:
        shape = self.several(self.randint(least, most), 1, 3 if self.is_real else 6)
        if shape and self.is_real:
            shape[self.pick(-1, self.randrange(len(shape)))] = self.choice(REAL_EXTENTS[: 10 if len(shape) < 3 else 7])
        return shape

    def broadcastable(self, shape: Shape) -> list[int]:
        return [self.pick(n, n, 1) for n in shape[self.pick(0, self.randint(0, len(shape))) :]]

    def axis(self, rank: int) -> int:
        return self.axes(rank, 1)[0]

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        """Distinct axes, some of which count from the end if the opset allows that."""
        chosen = self.sample(range(rank), count or self.randint(1, rank))
        return [axis - rank if self.opset >= 11 and self.chance() else axis for axis in chosen]

    def integers(self, shape: Shape, low: int, high: int, dtype: np.dtype = I64) -> np.ndarray:
        return np.asarray(self.arrays.integers(low, high, shape, endpoint=True)).astype(dtype)

    def uniform_array(self, shape: Shape, low: float, high: float, dtype: np.dtype | None = None) -> np.ndarray:
        return np.asarray(self.arrays.uniform(low, high, shape)).astype(dtype or self.dtype)

    def weights(self, shape: Shape, scale: float = 1) -> np.ndarray:
        """Ordinary numbers of the case's type, whatever its magnitude."""
        if self.dtype not in FLOATS or self.magnitude == "whole" and scale == 1:
            return self.integers(
                shape, 0 if self.dtype.kind in "ub" else -4, 1 if self.dtype == bool else 4, self.dtype
            )
        return np.asarray(self.arrays.standard_normal(shape) * scale).astype(self.dtype)

    def data(self, *shape: int) -> np.ndarray:
        """Numbers of the case's type and magnitude."""
        if self.dtype.kind in "iu" and self.magnitude in ("large", "offset"):
            limits = np.iinfo(self.dtype)
            low = limits.min if self.magnitude == "large" else limits.max - 100
            return np.asarray(self.arrays.integers(low, limits.max, shape, self.dtype, endpoint=True))
        x = self.weights(shape)
        if self.dtype not in FLOATS:
            return x
        # Any two large halves have a product that overflows, and so does a sum of a few.
        large, mean = (self.pick(30, 12000), 200) if self.dtype == F16 else (self.pick(30, 1e9), 1000)
        scale = {"large": large, "tiny": 1 / large}.get(self.magnitude, 1)
        x = np.array(x.astype(F64) * scale + (mean if self.magnitude == "offset" else 0))
        if self.magnitude == "special" and x.size:
            x.flat[self.several(3, 0, x.size - 1)] = self.choices([np.nan, np.inf, -np.inf, -0.0], k=3)
        return x.astype(self.dtype)

    def summable(self, *shape: int) -> np.ndarray:
        """Like `data`, but integers are small, since a result that does not fit one is undefined."""
        return self.data(*shape) if self.dtype in FLOATS else self.weights(shape)

    def node(self, *operands: Operand, outputs: int = 1, **attributes: Any) -> list[str]:
        """Adds the case's operator, without the operands and attributes that its version lacks."""
        known = {name: value for name, value in attributes.items() if name in self.schema.attributes}
        return self.add(self.name, *operands[: self.schema.max_input], outputs=outputs, domain=self.domain, **known)

    def add(self, name: str, *operands: Operand, outputs: int = 1, **attributes: Any) -> list[str]:
        """Adds any operator, and gives the names of its results. An array becomes an input or a constant."""
        inputs = ["" if it is None else it if isinstance(it, str) else self.declare(np.asarray(it)) for it in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        results = [f"y{len(self.nodes)}_{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(name, inputs, results, **attributes))
        return results

    def declare(self, array: np.ndarray) -> str:
        name = f"x{len(self.operands)}"
        if self.chance(0.4 if self.operands else 0.95):
            self.fed.add(name)
        # Where ONNX Runtime has no f64, its f32 stands in, and must be given the same numbers.
        self.operands[name] = f32(array).astype(F64) if array.dtype == F64 else array
        return name

    def model(self) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        """The model, whose outputs are the last node's, and its inputs."""
        inputs = {name: it for name, it in self.operands.items() if name in self.fed}
        graph = helper.make_graph(
            self.nodes,
            "case",
            [helper.make_tensor_value_info(name, type_number(it.dtype), it.shape) for name, it in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in self.nodes[-1].output],
            [numpy_helper.from_array(it, name) for name, it in self.operands.items() if name not in inputs],
        )
        opsets = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": 3}
        imports = [helper.make_opsetid(*it) for it in opsets.items()]
        return helper.make_model(graph, ir_version=11, opset_imports=imports), inputs

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "Draft":
        """A copy with a change to each operand of the case's type."""
        other = copy.copy(self)
        other.operands = {name: change(it) if it.dtype == self.dtype else it for name, it in self.operands.items()}
        return other

    def in_f32(self) -> "Draft":
        return self.changed(f32)

    def nudged(self) -> "Draft":
        """A copy in f32 whose numbers are all moved by some tens of rounding errors."""
        return self.changed(lambda x: f32(f32(x) * np.random.default_rng(0).normal(1, 5e-6, x.shape)))

    def __copy__(self) -> "Draft":
        other = Draft.__new__(Draft)
        vars(other).update(vars(self))
        return other

    def __str__(self) -> str:
        operands = (
            f"{name}: {'fed' if name in self.fed else 'constant'} {it.dtype}{list(it.shape)}"
            + (f" = {it.ravel().tolist()}" if it.size <= 8 else "")
            for name, it in self.operands.items()
        )
        heading = f"opset {self.opset}, {self.magnitude} data, {'unknown' if self.is_symbolic else 'known'} extents"
        return "\n".join(f"  {line}" for line in (heading, *map(onnx.printer.to_text, self.nodes), *operands))


@dataclass
class Generator:
    function: Callable[[Draft], object]
    magnitudes: Sequence[str]
    types: Sequence[np.dtype]
    since: int
    slack: float


GENERATORS: dict[str, Generator] = {}


def generates(
    names: str, magnitudes: Sequence[str] = ANY, types: Sequence[np.dtype] = (), since: int = 7, slack: float = 0
) -> Callable[[Callable[[Draft], object]], Callable[[Draft], object]]:
    """Registers a generator for some operators. By default, the types are those of the first operand's signature.

    `slack` is an absolute error that is allowed, where ONNX Runtime itself is no closer to the true value.
    """

    def register(function: Callable[[Draft], object]) -> Callable[[Draft], object]:
        GENERATORS.update(dict.fromkeys(names.split(), Generator(function, magnitudes, types, since, slack)))
        return function

    return register


def draw(operator: str, seed: str) -> Draft:
    draft = Draft(operator, seed)
    GENERATORS[operator].function(draft)
    return draft


def type_text(dtype: np.dtype) -> str:
    return f"tensor({TensorProto.DataType.Name(type_number(dtype)).lower()})"


@cache
def schemas() -> dict[str, list[Any]]:
    """ONNX Runtime's signatures of each operator, oldest first."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    found: dict[str, list[Any]] = {}
    for schema in sorted(get_all_operator_schema(), key=lambda it: it.since_version):
        found.setdefault(f"{schema.domain}.{schema.name}".lstrip("."), []).append(schema)
    return found
