"""Branches, loops, sequences and optionals. Each model begins and ends with tensors."""

import numpy as np
import onnx
from onnx import parser

from .draft import F32, F64, FINITE, I32, I64, Draft, generates, i64, type_number

TYPES = (F32, I32, I64)


def subgraph(text: str) -> onnx.GraphProto:
    return parser.parse_graph("body " + text)


@generates("If", types=(*TYPES, F64), since=13)
def branch(d: Draft) -> None:
    x = d.declare(d.data(*d.shape(1)))
    yes, no = subgraph(f"() => (a) {{ a = Neg({x}) }}"), subgraph(f"() => (b) {{ b = Concat<axis = 0>({x}, {x}) }}")
    d.node(np.asarray(d.chance()), then_branch=yes, else_branch=no)


@generates("Loop", FINITE, TYPES, since=13)
def loop(d: Draft) -> None:
    x = d.data(*d.shape(1, 2))
    step = d.pick(f"Add(state, {d.declare(x)})", "Concat<axis = 0>(state, state)")
    body = subgraph(f"""(int64 trip, bool going, state) => (bool more, next, int64 seen) {{
        last = Constant<value_int = {d.randint(0, 4)}>()  more = Less(trip, last)  next = {step}  seen = Identity(trip)
    }}""")
    d.node(d.maybe(i64(d.randint(1, 4))), np.asarray(True), x, outputs=2, body=body)


@generates("Scan", FINITE, TYPES, since=11)
def scan(d: Draft) -> None:
    shape = d.several(d.randint(1, 3), 1, 9)
    axis = d.axis(len(shape))
    x = d.data(*shape)
    d.node(
        np.asarray(x.take(0, axis)),
        x,
        outputs=2,
        body=subgraph("(state, item) => (next, seen) { next = Add(state, item)  seen = Neg(next) }"),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=d.maybe([1]),
        scan_output_axes=d.maybe([d.axis(len(shape))]),
        scan_output_directions=d.maybe([1]),
    )


@generates("SequenceConstruct SequenceEmpty SequenceInsert SequenceErase ConcatFromSequence", types=TYPES)
@generates("SequenceAt SequenceLength SequenceMap", types=TYPES)
def sequence(d: Draft) -> None:
    shape, count = d.shape(1), d.randint(2, 4)
    [items] = d.add("SequenceConstruct", *(d.data(*shape) for _ in range(count)))
    position = np.asarray(d.randrange(-count, count), d.pick(I32, I64))
    match d.name:
        case "SequenceAt" | "SequenceLength":
            d.node(items, position)
            return
        case "SequenceEmpty":
            [items] = d.add("SequenceInsert", *d.node(dtype=type_number(d.dtype)), d.data(*shape))
        case "SequenceInsert":
            [items] = d.node(items, d.data(*shape), d.maybe(position))
        case "SequenceErase":
            [items] = d.node(items, d.maybe(position))
        case "SequenceMap":
            kind = f"{onnx.TensorProto.DataType.Name(type_number(d.dtype)).lower()}[]"
            [items] = d.node(
                items, d.data(*shape), body=subgraph(f"({kind} a, {kind} b) => ({kind} c) {{ c = Sub(a, b) }}")
            )
    stacks = d.randint(0, 1)
    d.add("ConcatFromSequence", items, axis=d.axis(len(shape) + stacks), new_axis=stacks)


@generates("SplitToSequence", types=TYPES)
def split_to_sequence(d: Draft) -> None:
    shape = d.several(d.randint(1, 3), 1, 9)
    axis = d.axis(len(shape))
    cut = d.randint(0, shape[axis])
    split = d.pick(None, i64(d.randint(1, 4)), i64([cut, shape[axis] - cut]))
    d.add("SequenceAt", *d.node(d.data(*shape), split, axis=axis, keepdims=d.flag()), i64(d.pick(0, -1)))


@generates("Optional OptionalGetElement OptionalHasElement", types=TYPES)
def optional(d: Draft) -> None:
    d.add("OptionalGetElement" if d.name == "Optional" else d.name, *d.add("Optional", d.data(*d.shape())))
