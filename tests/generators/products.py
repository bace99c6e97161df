"""Matrix products, and operators on quantised tensors."""

import math

import numpy as np

from .draft import F16, F32, FINITE, I8, I32, MODERATE, U8, Draft, f32, generates


def factors(d: Draft) -> tuple[list[int], list[int]]:
    """The shapes of two factors, of which either may be a vector or have a batch."""
    batch, rows, depth, columns = [d.batch(), d.randint(1, 3)], d.extent(1, 50), d.extent(384, 3072), d.extent(10, 130)
    left = [depth] if d.chance(0.1) else [*d.broadcastable(batch), rows, depth]
    return left, [depth] if d.chance(0.1) else [*d.pick([], d.broadcastable(batch)), depth, columns]


@generates("MatMul")
def matmul(d: Draft) -> None:
    left, right = factors(d)
    d.node(d.data(*left), d.weights(right))


@generates("Gemm com.microsoft.FusedMatMul")
def general(d: Draft) -> None:
    rows, depth, columns, flips = (
        d.batch() * d.extent(1, 25),
        d.extent(64, 768),
        d.extent(10, 1000),
        [d.flag(), d.flag()],
    )
    batch = d.several(d.randint(0, 2), 1, 3) if d.domain else []
    left, right = (
        [*batch, *shape[:: -1 if flip else 1]] for shape, flip in zip([(rows, depth), (depth, columns)], flips)
    )
    addend = d.data(*d.broadcastable([rows, columns])) if d.opset < 11 or d.chance() else None
    alpha, beta = d.pick(None, 0.125, 2**-12, -3.0), d.pick(None, 0.5, 0.0)
    d.node(d.data(*left), d.weights(right), addend, alpha=alpha, beta=beta, transA=flips[0], transB=flips[1])


@generates("Einsum", FINITE)
def einsum(d: Draft) -> None:
    extents = {label: d.randint(1, 5) for label in "abAB"} | {"k": d.extent(64, 300)}
    terms = ["".join(d.sample(list(extents), d.randint(1, 3))) for _ in range(d.randint(1, 3))]
    labels, batch = sorted(set("".join(terms))), d.maybe(d.several(d.randint(0, 2), 1, 3))
    dots = "" if batch is None else "..."
    output = d.pick("", "->" + dots + "".join(d.sample(labels, d.randint(0, len(labels)))))
    shapes = [[*(batch or []), *(extents[label] for label in term)] for term in terms]
    equation = d.pick(",", ", ").join(dots + term for term in terms) + output
    d.node(d.summable(*shapes[0]), *map(d.weights, shapes[1:]), equation=equation)


@generates("Det", MODERATE)
def determinant(d: Draft) -> None:
    n = d.randint(1, 6)
    x = d.data(*d.several(d.randint(0, 2), 1, 3), n, n)
    # A determinant may be far smaller than the products that it sums.
    d.slack = 1e-6 * float(np.linalg.norm(x.astype(float), axis=-1).prod(-1).max())
    d.node(x)


@generates("MatMulInteger", ["large"])
@generates("QLinearMatMul", ["large"], (U8, I8), slack=1)
def integer_product(d: Draft) -> None:
    left, right = factors(d)
    kind, columns = d.pick(U8, I8), d.pick([], right[-1:]) if len(right) == 2 else []
    # Some of ONNX Runtime's kernels saturate on weights of more than seven bits.
    b, b_zero = d.integers(right, -60 * (kind == I8), 60, kind), d.integers(columns, 0, 9, kind)
    if d.name == "MatMulInteger":
        d.node(d.data(*left), b, d.maybe(d.data()), d.maybe(b_zero))
    else:
        scales, step = d.uniform_array(columns, 0.01, 0.02, F32), f32(0.05 * math.sqrt(left[-1]))
        d.node(d.data(*left), f32(0.1), d.data(), b, scales, b_zero, step, d.data())


def parameter_shape(d: Draft, shape: list[int]) -> tuple[list[int], dict[str, int]]:
    """The shape of a scale for the whole tensor, for each slice or for each block; and the attributes that say so."""
    axis, size = d.axis(len(shape)), d.pick(2, 3, 32)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // size)
    forms = [([], {}), ([shape[axis]], {"axis": axis}), (blocks, {"axis": axis, "block_size": size})]
    return d.choice(forms[: 1 + (d.opset >= 13) + (d.opset >= 21)])


@generates("QuantizeLinear", FINITE, [F32])
def quantize(d: Draft) -> None:
    shape = d.shape(1)
    parameters, attributes = parameter_shape(d, shape)
    scale = np.full(parameters, 2, F32) if d.magnitude == "whole" else d.uniform_array(parameters, 0.005, 0.1)
    zero = d.integers(parameters, 0, 99, d.pick(U8, I8, *map(np.dtype, ["i2", "u2"])))
    d.node(d.data(*shape), scale, d.maybe(zero), **attributes)


@generates("DequantizeLinear", FINITE)
def dequantize(d: Draft) -> None:
    shape = d.shape(1)
    parameters, attributes = parameter_shape(d, shape)
    scale = d.uniform_array(parameters, 0.005, 0.1, d.pick(F32, F16) if d.opset >= 19 else F32)
    d.node(d.data(*shape), scale, None if d.dtype == I32 else d.maybe(d.data(*parameters)), **attributes)


@generates("DynamicQuantizeLinear", FINITE)
def quantize_by_range(d: Draft) -> None:
    d.node(d.data(*d.shape(1)), outputs=3)


@generates("com.microsoft.MatMulNBits", FINITE)
def block_product(d: Draft) -> None:
    bits, size, depth, columns = d.pick(2, 4, 4, 8), d.pick(16, 32, 128), d.extent(200, 768) * 4, d.extent(64, 130)
    blocks = -(-depth // size)
    packed_zeros = d.integers([columns, -(-blocks * bits // 8)], 0, 255, U8)
    d.node(
        d.data(*d.several(d.randint(0, 2), 1, 9), depth),
        d.integers([columns, blocks, size * bits // 8], 0, 255, U8),
        d.uniform_array([columns, blocks], 0.01, 0.02),
        d.pick(None, packed_zeros, d.uniform_array([columns, blocks], 0, 3)),
        None,
        d.maybe(d.weights([columns])),
        K=depth,
        N=columns,
        bits=bits,
        block_size=size,
    )


@generates("com.microsoft.GatherBlockQuantized", ["unit"], (F16, F32))
def block_lookup(d: Draft) -> None:
    bits, size, rows, blocks = d.pick(4, 8), d.pick(16, 32), d.extent(1000), d.extent(24)
    d.node(
        d.integers([rows, blocks * size * bits // 8], 0, 255, U8),
        d.integers(d.several(d.randint(1, 2), 1, 5), -rows, rows - 1),
        d.uniform_array([rows, blocks], 0.01, 0.02),
        d.maybe(d.integers([rows, -(-blocks * bits // 8)], 0, 255, U8)),
        bits=bits,
        block_size=size,
    )
