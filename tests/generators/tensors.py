"""Operators that make, reshape and index tensors."""

import math

import numpy as np
from onnx import numpy_helper

from .draft import BF16, F32, F64, FINITE, FLOATS, I32, I64, MODERATE, TYPES, Draft, generates, i64, type_number

NATIVE = [it for it in TYPES if it != BF16]


def perhaps_empty(d: Draft, least: int = 1) -> list[int]:
    return [0 if d.chance(0.05) else n for n in d.shape(least)]


@generates("Constant", types=NATIVE)
def constant(d: Draft) -> None:
    tensor = {"value": numpy_helper.from_array(d.data(*d.shape()))}
    others: list[dict] = [
        {"value_int": -7},
        {"value_ints": [1, 2**40]},
        {"value_float": 0.1},
        {"value_floats": [0.1, -3.0]},
    ]
    d.node(**(d.choice(others) if d.opset >= 12 and d.chance() else tensor))


@generates("ConstantOfShape", types=NATIVE)
def filled(d: Draft) -> None:
    d.node(i64(perhaps_empty(d, 0)), value=d.maybe(numpy_helper.from_array(d.data(1))))


@generates("Range", MODERATE)
def steps(d: Draft) -> None:
    step = d.pick(1, 3, -2, *([0.25, 0.1, -0.3] if d.dtype in FLOATS else []))
    start = d.randint(-9, 9)
    d.node(*(np.asarray(it, d.dtype) for it in (start, start + step * (d.extent(200) - 2), step)))


@generates("EyeLike")
def eye(d: Draft) -> None:
    d.node(d.data(*d.shape(2, 2)), k=d.maybe(d.randint(-7, 7)), dtype=d.maybe(type_number(d.pick(F32, F64, I64))))


@generates("Shape Size NonZero")
def measure(d: Draft) -> None:
    d.node(d.data(*perhaps_empty(d)), start=d.maybe(d.randint(-6, 6)), end=d.maybe(d.randint(-6, 6)))


@generates("Reshape")
def reshape(d: Draft) -> None:
    shape = d.shape(1)
    cut = d.randint(0, len(shape))
    target = [*(d.pick(n, 0) for n in shape[:cut]), *d.pick([], [1]), d.pick(-1, math.prod(shape[cut:]))]
    d.node(d.data(*shape), i64(target), allowzero=None if 0 in target else d.flag())


@generates("Flatten")
def flatten(d: Draft) -> None:
    shape = perhaps_empty(d)
    d.node(d.data(*shape), axis=d.pick(None, len(shape), d.axis(len(shape))))


@generates("Squeeze")
def squeeze(d: Draft) -> None:
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    listed = d.maybe(axes)
    d.node(d.data(*shape), listed and i64(listed), axes=listed)


@generates("Unsqueeze")
def unsqueeze(d: Draft) -> None:
    shape, count = perhaps_empty(d, 0), d.randint(1, 3)
    axes = d.axes(len(shape) + count, count)
    d.node(d.data(*shape), i64(axes), axes=axes)


@generates("Transpose")
def transpose(d: Draft) -> None:
    shape = perhaps_empty(d)
    d.node(d.data(*shape), perm=d.maybe(d.sample(range(len(shape)), len(shape))))


@generates("Expand")
def expand(d: Draft) -> None:
    shape = d.shape()
    d.node(d.data(*d.broadcastable(shape)), i64(d.broadcastable(shape)))


@generates("Tile")
def tile(d: Draft) -> None:
    shape = d.shape(1, 3)
    d.node(d.data(*shape), i64([d.pick(0, 1, 1, 1, 2, 2, 3) for _ in shape]))


@generates("Concat")
def concat(d: Draft) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    parts = [d.data(*shape).take(range(d.randint(0, shape[axis])), axis) for _ in range(d.pick(1, 2, 3, 5))]
    d.node(*parts, axis=axis)


@generates("Split")
def split(d: Draft) -> None:
    shape, count = d.shape(1), d.randint(1, 4)
    axis = d.axis(len(shape))
    sizes = d.maybe(np.diff([0, *sorted(d.several(count - 1, 0, shape[axis])), shape[axis]]).tolist())
    parts = None if sizes else count
    d.node(d.data(*shape), sizes and i64(sizes), outputs=count, axis=axis, split=sizes, num_outputs=parts)


@generates("Slice")
def cut(d: Draft) -> None:
    shape = perhaps_empty(d)
    axes, dtype = d.axes(len(shape)), d.pick(I32, I64)
    least = np.iinfo(dtype).min
    strides = [d.pick(1, 1, 2, 3, -1, -2) if d.opset >= 10 else 1 for _ in axes]
    starts = [d.pick(0, d.randint(-shape[axis] - 2, shape[axis] + 2)) for axis in axes]
    ends = [d.pick(least if k < 0 else ~least, d.randint(-shape[a] - 2, shape[a] + 2)) for a, k in zip(axes, strides)]
    operands = [np.asarray(it, dtype) for it in (starts, ends, axes, strides)]
    d.node(d.data(*shape), *operands, starts=starts, ends=ends, axes=axes)


@generates("Pad")
def pad(d: Draft) -> None:
    shape, mode = d.shape(1), d.pick("constant", "edge", "reflect", "wrap" if d.opset >= 19 else None)
    axes = d.maybe(d.axes(len(shape))) if d.opset >= 18 else None
    extents = [shape[axis] for axis in axes] if axes else shape
    crops = mode in ("constant", "edge")
    pads = [d.randint(-min(2, (n - 1) // 2) * crops, min(3, n - 1) if mode == "reflect" else 3) for n in 2 * extents]
    d.node(d.data(*shape), i64(pads), d.maybe(d.data()), axes and i64(axes), mode=mode, pads=pads, value=d.maybe(1.5))


@generates("CenterCropPad")
def centre(d: Draft) -> None:
    shape = d.shape(1)
    axes = d.axes(len(shape))
    d.node(d.data(*shape), i64([max(1, shape[axis] + d.randint(-3, 3)) for axis in axes]), axes=axes)


@generates("DepthToSpace SpaceToDepth")
def blocks(d: Draft) -> None:
    size = d.randint(1, 4)
    depth, side = (size * size, 1) if d.name == "DepthToSpace" else (1, size)
    x = d.data(d.randint(1, 2), d.randint(1, 3) * depth, d.extent(32) * side, d.extent(45) * side)
    d.node(x, blocksize=size, mode=d.pick(None, "DCR", "CRD"))


@generates("Trilu")
def triangle(d: Draft) -> None:
    d.node(d.data(*perhaps_empty(d, 2)), d.maybe(i64(d.randint(-7, 7))), upper=d.flag())


@generates("ReverseSequence")
def reverse(d: Draft) -> None:
    shape, time = d.shape(2), d.randint(0, 1)
    d.node(d.data(*shape), d.integers([shape[1 - time]], 0, shape[time]), time_axis=time, batch_axis=1 - time)


def positions(d: Draft, shape: list[int], extent: int) -> np.ndarray:
    return d.integers(shape, -extent if d.opset >= 11 else 0, extent - 1, d.pick(I32, I64))


@generates("Gather")
def gather(d: Draft) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    d.node(d.data(*shape), positions(d, d.several(d.randint(0, 2), 0, 4), shape[axis]), axis=axis)


@generates("GatherElements")
def gather_elements(d: Draft) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    d.node(d.data(*shape), positions(d, [d.randint(1, n) for n in shape], shape[axis]), axis=axis)


@generates("GatherND")
def gather_slices(d: Draft) -> None:
    shape = d.shape(1)
    batch = d.randrange(len(shape)) if d.opset >= 12 else 0
    outer = [*shape[:batch], *d.several(d.randint(0, 2), 1, 4)]
    places = [i64(positions(d, outer, n)) for n in shape[batch : d.randint(batch + 1, len(shape))]]
    d.node(d.data(*shape), np.stack(places, -1), batch_dims=batch)


def scatter_reduction(d: Draft) -> str | None:
    if d.opset < 16 or d.dtype == bool:
        return None
    return d.pick(None, "add", "add", *(["min", "max"] if d.opset >= 18 else []), *["mul"] * (not d.is_real))


@generates("ScatterElements Scatter", FINITE)
def scatter_elements(d: Draft) -> None:
    shape, reduction = d.shape(1), scatter_reduction(d)
    axis = d.axis(len(shape))
    # Only a reduction says what happens where two updates meet.
    indices = d.arrays.random(shape).argsort(axis) if reduction is None else positions(d, shape, min(shape[axis], 3))
    indices = indices[tuple(slice(d.randint(1, n)) for n in shape)]
    updates = d.weights(indices.shape) if reduction == "mul" else d.data(*indices.shape)
    d.node(d.data(*shape), indices, updates, axis=axis, reduction=reduction)


@generates("ScatterND", FINITE)
def scatter_slices(d: Draft) -> None:
    shape, reduction = d.shape(1), scatter_reduction(d)
    depth = d.randint(1, len(shape))
    slices = math.prod(shape[:depth])
    count = d.randint(0, slices + 5 * bool(reduction))
    rows = d.arrays.choice(slices, count, replace=bool(reduction))
    places = np.stack(np.unravel_index(rows, shape[:depth]), -1) - d.pick(0, i64(shape[:depth]))
    updates = d.weights([count, *shape[depth:]]) if reduction == "mul" else d.data(count, *shape[depth:])
    d.node(d.data(*shape), places, updates, reduction=reduction)


@generates("OneHot", FINITE, (F32, I32, I64))
def one_hot(d: Draft) -> None:
    shape, depth = d.several(d.randint(1, 3), 1, 4), d.extent(1000)
    indices = d.integers(shape, -depth - 2 if d.opset >= 11 else 0, depth + 2, d.pick(I64, I64, I32, F32))
    d.node(indices, np.asarray(depth, d.pick(I64, I32, F32)), d.data(2), axis=d.maybe(d.axis(len(shape) + 1)))


@generates("Compress")
def compress(d: Draft) -> None:
    shape = d.shape(1)
    axis = d.maybe(d.axis(len(shape)))
    length = d.randint(1, math.prod(shape) if axis is None else shape[axis])
    d.node(d.data(*shape), d.integers([length], 0, 1, np.dtype(bool)), axis=axis)
