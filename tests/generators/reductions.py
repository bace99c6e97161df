"""Operators that reduce, accumulate and sort."""

import numpy as np

from .draft import FINITE, FLOATS, I32, I64, MODERATE, Draft, generates, i64


def reduce(d: Draft, x: np.ndarray) -> None:
    axes = d.maybe(d.axes(x.ndim)) if x.ndim else None
    d.node(x, axes and i64(axes), axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.pick(None, None, 0, 1))


@generates("ReduceSum ReduceL1 ReduceL2 ReduceSumSquare ReduceProd ReduceLogSum")
@generates("ReduceLogSumExp", FINITE, FLOATS)
def total(d: Draft) -> None:
    if d.name == "ReduceLogSumExp":
        # In later opsets, ONNX Runtime lets the exponentials overflow.
        d.opset = min(d.opset, 18)
    shape = [*d.pick([], [d.batch()]), *d.shape()] if d.name != "ReduceProd" else d.several(d.randint(0, 2), 1, 3)
    x = d.summable(*shape)
    if d.name == "ReduceProd" and d.magnitude == "large":
        x = d.weights(shape)
    reduce(d, np.asarray(abs(x) + 1, d.dtype) if d.name == "ReduceLogSum" else x)


@generates("ReduceMean")
def mean(d: Draft) -> None:
    x = d.data(*d.shape())
    # ONNX Runtime sums integers in f64.
    reduce(d, np.asarray(x >> 32) if d.dtype.kind in "iu" and d.dtype.itemsize == 8 else x)


# Whether NaN is an extreme depends, in ONNX Runtime, on where it lies.
@generates("ReduceMin ReduceMax", FINITE)
def extreme(d: Draft) -> None:
    reduce(d, d.data(*d.pick([], [d.batch()]), *d.shape()))


@generates("ArgMin ArgMax", FINITE)
def place_of_extreme(d: Draft) -> None:
    shape = d.shape(1)
    d.node(d.data(*shape), axis=d.maybe(d.axis(len(shape))), keepdims=d.flag(), select_last_index=d.flag())


@generates("CumSum")
@generates("CumProd", MODERATE)
def running(d: Draft) -> None:
    shape = d.shape(1) if d.name == "CumSum" else d.several(d.randint(1, 3), 1, 9)
    d.node(d.data(*shape), np.asarray(d.axis(len(shape)), d.pick(I32, I64)), exclusive=d.flag(), reverse=d.flag())


@generates("TopK", FINITE)
def top(d: Draft) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    k = d.randint(1, min(shape[axis], 300))
    d.node(d.data(*shape), i64([k]), outputs=2, axis=axis, k=k, largest=d.flag())


@generates("Unique", FINITE)
def unique(d: Draft) -> None:
    shape = d.several(d.randint(1, 3), 1, 5)
    d.node(d.data(*shape), outputs=d.randint(1, 4), axis=d.maybe(d.axis(len(shape))), sorted=d.flag())


@generates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", FINITE, slack=1e-6)
def loss(d: Draft) -> None:
    batch, classes, space = d.extent(64, 3000), d.extent(10, 100), d.several(d.randint(0, 2), 1, 3)
    targets, ignored = d.integers([batch, *space], 0, classes - 1, d.pick(I32, I64)), d.pick(None, 0, -100)
    if ignored is not None:
        targets.flat[1::3] = ignored
    d.node(
        d.data(batch, classes, *space),
        targets,
        d.maybe(d.uniform_array([classes], 0.1, 40)),
        outputs=d.randint(1, d.schema.max_output),
        ignore_index=ignored,
        reduction=d.pick(None, "none", "sum", "mean"),
    )
