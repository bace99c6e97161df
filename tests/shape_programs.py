"""Random ONNX models whose meaning depends on the shapes of their inputs, and inputs that defy what they declare.

Their inputs share the names of extents, or have no rank or a default. Their inner values have stale declarations. Only
ranks are tracked, so many feeds are not valid; ONNX Runtime says which are.
"""

import random
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from running import Tensors

END = 2**63 - 1


class Program:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.graph = helper.make_graph([], "main", [], [])
        # The rank of each value of floats, and each input's extents: a number, or None if it is free.
        self.ranks: dict[str, int] = {}
        self.extents: dict[str, list[int | None]] = {}
        self.defaults: list[str] = []
        # For each Concat, the output that has the difference of its operands' shapes, and its axis.
        self.joins: list[tuple[int, int]] = []
        rank = self.random.randint(1, 3)
        for number in range(3):
            self.add_input(f"x{number}", self.random.choice([rank, rank, rank, 1]))
        steps = [self.broadcast, self.expand, self.slice, self.reshape, self.reshape, self.concat, self.product]
        steps += [self.pad, self.tile, self.squeeze, self.transpose, self.unknown, self.branch, self.count, self.split]
        steps += [self.pool]
        for _ in range(self.random.randint(2, 5)):
            x = self.random.choice([*self.ranks, *list(self.ranks)[-1:] * 3])
            result, rank = self.random.choice(steps)(x)
            if self.random.random() < 0.3:
                result = self.again(result)
            self.add_output(self.node("Neg", result), TensorProto.FLOAT)
            self.add_output(self.node("Shape", result), TensorProto.INT64)
            self.ranks.update({result: rank} if rank else {})

    def model(self) -> onnx.ModelProto:
        return helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)

    def feed(self) -> Tensors:
        usual, feed = self.random.randint(1, 4), Tensors()
        for name, extents in self.extents.items():
            shape = [fixed or self.random.choice([usual] * 6 + [0, 1, 1, 2, 3]) for fixed in extents]
            feed[name] = np.array([self.random.randint(-9, 9) for _ in np.ndindex(*shape)], np.float32).reshape(shape)
        return feed | {name: np.array([self.random.randint(-2, 3)]) for name in self.defaults}

    def is_valid(self, outputs: list[np.ndarray]) -> bool:
        """ONNX Runtime also joins an empty operand that does not fit, and may leave a hole for it."""
        return not any(np.delete(outputs[position], axis).any() for position, axis in self.joins)

    def add_input(self, name: str, rank: int) -> None:
        declared = [self.random.choice(["n", "n", "m", "None", "-1", None, 1, 2]) for _ in range(rank)]
        has_rank = self.random.random() < 0.95
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, declared if has_rank else None))
        self.ranks[name], self.extents[name] = rank, [it if isinstance(it, int) else None for it in declared]

    def add_output(self, name: str, dtype: int) -> None:
        self.graph.output.append(helper.make_tensor_value_info(name, dtype, None))

    def node(self, operator: str, *inputs: str, outputs: int = 1, **attributes: object) -> str:
        names = [f"v{len(self.graph.node)}_{number}" for number in range(outputs)]
        self.graph.node.append(helper.make_node(operator, inputs, names, **attributes))  # type: ignore[arg-type]
        return names[-1]

    def again(self, result: str) -> str:
        """Repeats the last node, whose typing may have been remembered, unless that would repeat a subgraph's names."""
        last = self.graph.node[-1]
        if list(last.output) != [result] or last.op_type in ("If", "Cast"):
            return result
        self.add_output(result, TensorProto.FLOAT)
        return self.node(
            last.op_type, *last.input, **{it.name: helper.get_attribute_value(it) for it in last.attribute}
        )

    def integers(self, *values: int) -> str:
        name = f"k{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def extent(self, x: str, axis: int) -> str:
        return self.node("Gather", self.node("Shape", x), self.integers(axis))

    def number(self) -> str:
        """One integer: an extent, arithmetic on some, a constant, or an input that has a default."""
        x = self.random.choice(list(self.ranks))
        match self.random.choice(["extent"] * 4 + ["Neg", "Sub", "Add", "Mul", "Div", "Mod", "constant", "default"]):
            case "extent":
                return self.extent(x, self.random.randrange(self.ranks[x]))
            case "Neg":
                return self.node("Neg", self.number())
            case "Div" | "Mod" as operator:
                return self.node(operator, self.number(), self.integers(self.random.choice([2, -2])))
            case "constant":
                return self.integers(self.random.randint(-2, 2))
            case "default":
                self.defaults.append(name := self.integers(self.random.randint(0, 1)))
                self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, [1]))
                return name
            case operator:
                return self.node(operator, self.number(), self.number())

    def vector(self, length: int, usual: Callable[[int], str]) -> str:
        items = [usual(axis) if self.random.random() < 0.7 else self.number() for axis in range(length)]
        return self.node("Concat", *items, axis=0)

    def partner(self, x: str) -> str:
        return self.random.choice([name for name, rank in self.ranks.items() if rank == self.ranks[x]])

    def broadcast(self, x: str) -> tuple[str, int]:
        y = self.random.choice(list(self.ranks))
        return self.node(self.random.choice(["Add", "Add", "Mul", "Max"]), x, y), max(self.ranks[x], self.ranks[y])

    def expand(self, x: str) -> tuple[str, int]:
        y = self.partner(x)
        return self.node("Expand", x, self.vector(self.ranks[x], lambda axis: self.extent(y, axis))), self.ranks[x]

    def slice(self, x: str) -> tuple[str, int]:
        start, end = (self.number() if self.random.random() < 0.6 else self.integers(it) for it in (0, END))
        axis, step = self.random.randrange(self.ranks[x]), self.random.choice([1, 1, 1, 2])
        return self.node("Slice", x, start, end, self.integers(axis), self.integers(step)), self.ranks[x]

    def reshape(self, x: str) -> tuple[str, int]:
        y, rank = self.random.choice([x, self.partner(x)]), self.ranks[x]
        target = self.vector(rank, lambda axis: self.extent(y, axis))
        if self.random.random() < 0.4:
            target, rank = self.node("Concat", self.number(), self.integers(-1), axis=0), 2
        return self.node("Reshape", x, target), rank

    def concat(self, x: str) -> tuple[str, int]:
        y, axis = self.partner(x), self.random.randrange(self.ranks[x])
        self.joins.append((len(self.graph.output), axis))
        self.add_output(self.node("Sub", self.node("Shape", x), self.node("Shape", y)), TensorProto.INT64)
        return self.node("Concat", x, y, axis=axis), self.ranks[x]

    def product(self, x: str) -> tuple[str, int]:
        return self.node("MatMul", x, self.partner(x)), self.ranks[x] if self.ranks[x] > 1 else 0

    def pad(self, x: str) -> tuple[str, int]:
        return self.node("Pad", x, self.vector(2 * self.ranks[x], lambda _: self.integers(0))), self.ranks[x]

    def tile(self, x: str) -> tuple[str, int]:
        return self.node("Tile", x, self.vector(self.ranks[x], lambda _: self.integers(1))), self.ranks[x]

    def squeeze(self, x: str) -> tuple[str, int]:
        return self.node("Squeeze", x), 0

    def transpose(self, x: str) -> tuple[str, int]:
        return self.node("Transpose", x, perm=self.random.sample(range(self.ranks[x]), self.ranks[x])), self.ranks[x]

    def unknown(self, x: str) -> tuple[str, int]:
        """Tenon has no strings, so all that it knows of the result is a declaration, which is stale."""
        y = self.node("Cast", self.node("Cast", x, to=TensorProto.STRING), to=TensorProto.FLOAT)
        stale: list[str | int | None] = [1 if self.random.random() < 0.5 else "n", *[None] * (self.ranks[x] - 1)]
        self.graph.value_info.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, stale))
        return y, self.ranks[x]

    def branch(self, x: str) -> tuple[str, int]:
        def side(operator: str) -> onnx.GraphProto:
            name = f"{operator}{len(self.graph.node)}"
            nodes = [helper.make_node(operator, [x, self.partner(x)], [name])]
            return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])

        condition = self.node("Less", self.number(), self.number())
        return self.node("If", condition, then_branch=side("Add"), else_branch=side("Sub")), self.ranks[x]

    def count(self, x: str) -> tuple[str, int]:
        start, limit = (self.node("Squeeze", it, self.integers(0)) for it in (self.number(), self.extent(x, 0)))
        step = self.node("Squeeze", self.integers(self.random.choice([1, 2, -1])))
        return self.node("Cast", self.node("Range", start, limit, step), to=TensorProto.FLOAT), 1

    def pool(self, x: str) -> tuple[str, int]:
        image = self.node("Reshape", x, self.integers(1, 1, -1))
        return self.node("AveragePool", image, kernel_shape=[2], strides=[self.random.randint(1, 3)]), 3

    def split(self, x: str) -> tuple[str, int]:
        return self.node("Split", x, outputs=2, num_outputs=2), self.ranks[x]
