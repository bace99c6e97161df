"""Convolutions, pools, and operators that resample an image."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .draft import F16, F32, FINITE, FLOATS, I8, I32, U8, Draft, f32, generates, i64


def windows(d: Draft, rank: int, dilates: bool = True) -> tuple[list[int], dict[str, Any]]:
    """The extents of an image, and the attributes of windows that fit it."""
    window, strides = d.several(rank, 1, 3 if rank == 3 else 5), d.several(rank, 1, 3)
    auto_pad = d.pick(None, None, None, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    # ONNX Runtime works out automatic padding as if there were no dilation.
    is_dilated = dilates and not (auto_pad or "").startswith("SAME") and d.chance(0.3)
    dilations = d.several(rank, 1, 3) if is_dilated else [1] * rank
    real = [(300, 1000), (14, 28, 56), (8,)][rank - 1]
    space = [(k - 1) * step + d.extent(*real) for k, step in zip(window, dilations)]
    pads = [d.randrange(k) for k in 2 * window] if auto_pad in (None, "NOTSET", "") and d.chance(0.7) else None
    return space, {
        "kernel_shape": window,
        "strides": strides if d.chance(0.7) else None,
        "dilations": dilations if is_dilated else None,
        "pads": pads,
        "auto_pad": auto_pad,
    }


def convolution(d: Draft) -> tuple[list[int], list[int], dict[str, Any]]:
    """The shapes of an image and of filters, and the attributes."""
    space, attributes = windows(d, d.pick(1, 2, 2, 2, 3))
    group, depth, share = d.pick((1, d.extent(3, 32), d.extent(32, 40)), (2, 3, 2), (d.extent(32), 1, d.randint(1, 2)))
    filters = [group * share, depth, *attributes["kernel_shape"]]
    attributes |= {"group": group, "kernel_shape": d.maybe(attributes["kernel_shape"])}
    return [d.batch(), group * depth, *space], filters, attributes


@generates("Conv")
def conv(d: Draft) -> None:
    image, filters, attributes = convolution(d)
    d.node(d.data(*image), d.weights(filters), d.maybe(d.weights(filters[:1])), **attributes)


@generates("ConvTranspose")
def conv_transpose(d: Draft) -> None:
    image, [count, _, *window], attributes = convolution(d)
    strides = attributes["strides"] or [1] * len(window)
    if (attributes["auto_pad"] or "").startswith("SAME"):
        # Padding cannot make up for a gap between windows.
        attributes["strides"] = list(map(min, strides, window))
    else:
        attributes["output_padding"] = d.maybe([d.randrange(stride) for stride in strides])
    if attributes["auto_pad"] is None and attributes["pads"] is None and d.chance():
        spans = np.subtract(window, 1) * (attributes["dilations"] or 1) + 1
        whole = np.subtract(image[2:], 1) * strides + spans
        attributes["output_shape"] = [max(1, n - d.randint(0, 2)) for n in whole.tolist()]
    weights = d.weights([image[1], count // attributes["group"], *window])
    d.node(d.data(*image), weights, d.maybe(d.weights([count])), **attributes)


@generates("ConvInteger", ["large"])
@generates("QLinearConv", ["large"], slack=1)
def integer_conv(d: Draft) -> None:
    image, filters, attributes = convolution(d)
    kind, channels = d.pick(U8, I8), d.pick([], filters[:1]) if d.name == "QLinearConv" else []
    w, w_zero = d.integers(filters, 0, 60, kind) - kind.type(30 * (kind == I8)), np.full(channels, d.pick(0, 9), kind)
    if d.name == "ConvInteger":
        d.node(d.data(*image), np.asarray(w), d.data(), d.maybe(w_zero), **attributes)
    else:
        scales, bias = d.uniform_array(channels, 0.01, 0.02, F32), d.maybe(d.integers(filters[:1], -999, 999, I32))
        step = f32(0.05 * math.sqrt(math.prod(filters[1:])))
        d.node(d.data(*image), f32(0.1), d.data(), np.asarray(w), scales, w_zero, step, d.data(), bias, **attributes)


def window_counts(space: list[int], attributes: dict[str, Any]) -> list[int]:
    rank = len(space)
    strides, dilations = (attributes[name] or [1] * rank for name in ("strides", "dilations"))
    padded = np.add(space, np.reshape(attributes["pads"] or [0] * 2 * rank, (2, rank)).sum(0))
    return ((padded - np.subtract(attributes["kernel_shape"], 1) * dilations - 1) // strides + 1).tolist()


# ONNX Runtime multiplies a pixel by zero for each tap that lies outside.
@generates("DeformConv", FINITE)
def deformable(d: Draft) -> None:
    space, attributes = windows(d, 2)
    window, counts, groups = attributes["kernel_shape"], window_counts(space, attributes), d.several(2, 1, 2)
    batch, channels, points = d.randint(1, 2), 2 * d.extent(8), groups[1] * math.prod(window)
    d.node(
        d.data(batch, channels, *space),
        d.weights([4, channels // groups[0], *window]),
        d.uniform_array([batch, 2 * points, *counts], -3, 3),
        d.maybe(d.weights([4])),
        d.maybe(d.uniform_array([batch, points, *counts], 0.1, 1)),
        group=groups[0],
        offset_group=groups[1],
        **attributes,
    )


@generates("Col2Im")
def overlapping(d: Draft) -> None:
    rank = d.randint(1, 3)
    # ONNX Runtime misplaces the dilated blocks of a signal.
    space, attributes = windows(d, rank, rank > 1)
    window = attributes["kernel_shape"]
    x = d.data(d.batch(), d.randint(1, 3) * math.prod(window), math.prod(window_counts(space, attributes)))
    d.node(x, i64(space), i64(window), **attributes)


# ONNX Runtime's greatest element is not always the NaN among them.
@generates("MaxPool", FINITE)
@generates("AveragePool LpPool")
def pool(d: Draft) -> None:
    space, attributes = windows(d, d.pick(1, 2, 2, 3), "dilations" in d.schema.attributes)
    rounds_up = d.flag()
    if (attributes["auto_pad"] or "").startswith("SAME"):
        # Where windows leave gaps, ONNX Runtime's automatic padding is negative.
        attributes["strides"] = attributes["strides"] and list(
            map(min, attributes["strides"], attributes["kernel_shape"])
        )
    d.node(
        d.data(d.batch(), d.extent(16), *space),
        outputs=d.randint(1, d.schema.max_output),
        ceil_mode=rounds_up,
        # With dilation, ONNX's own tests count what a window overhangs, and ONNX Runtime does not.
        count_include_pad=None if rounds_up and attributes["dilations"] else d.flag(),
        storage_order=d.flag(),
        p=d.pick(None, 1, 2, 3),
        **attributes,
    )


@generates("GlobalAveragePool GlobalLpPool")
@generates("GlobalMaxPool", FINITE)
def global_pool(d: Draft) -> None:
    space = d.pick([d.extent(3000)], [d.extent(7, 112, 260), d.extent(7, 112, 260)], d.several(3, 1, 9))
    d.node(d.data(d.batch(), d.randint(1, 4), *space), p=d.pick(None, 1, 2, 3))


@generates("MaxUnpool", FINITE)
def unpool(d: Draft) -> None:
    window = d.several(d.randint(1, 3), 1, 3)
    shape = [d.batch(), d.randint(1, 3), *(k * d.extent(12) for k in window)]
    pooled = d.add("MaxPool", d.data(*shape), outputs=2, kernel_shape=window, strides=window)
    d.node(*pooled, d.maybe(i64(shape)), kernel_shape=window, strides=window)


def resized_image(d: Draft, mode: str) -> tuple[np.ndarray, list[int]]:
    """A signal, an image in either layout or a volume; and its axes of space."""
    height, width = d.extent(30, 100, 224) + 1, d.extent(45, 100, 640) + 1
    image = [d.batch(), d.randint(1, 3), height, width], [2, 3]
    others = ([1, 2, width], [2]), ([1, height, width, 3], [1, 2]), ([1, 2, 4, 5, width], [2, 3, 4])
    # ONNX Runtime's cubic filter is sound only for the usual layout.
    shape, axes = image if mode == "cubic" or d.chance(0.6) else d.choice(others)
    x = d.summable(*shape) if d.dtype == I32 else d.data(*shape)
    if mode != "nearest":
        # Positions are worked out in f32, and ONNX Runtime truncates integers where Tenon and PyTorch round.
        spread = float(np.ptp(x.astype(float))) if x.size else 0
        d.slack = spread * max(shape) * 3e-7 + (d.dtype not in FLOATS)
    return x, axes


@generates("Resize", FINITE, (*FLOATS, U8, I8, I32))
def resize(d: Draft) -> None:
    mode = d.pick("nearest", "nearest", "linear", "linear", "cubic" if d.opset >= 11 else "linear")
    x, space = resized_image(d, mode)
    listed = d.maybe(d.sample(space, len(space))) if d.opset >= 18 else None

    def by_axis(changed: Callable[[], float], kept: Sequence[float] = (1,) * 5) -> list[float]:
        return [changed() if axis in space else kept[axis] for axis in listed or range(x.ndim)]

    factors = [0.1, 0.25, 0.3, 1 / 3, 0.5, 0.6, 0.7, 0.8, 0.9, 1.1, 1.2, 1.5, 2, 2, 2.5, 3]
    scales = f32(by_axis(lambda: d.choice([it for it in factors if it * min(x.shape[a] for a in space) > 1])))
    if d.opset < 11:
        d.node(x, scales, mode=mode)
        return
    sizes = d.maybe(i64(by_axis(lambda: d.randint(1, 9) + (d.extent(24, 97, 224) if len(space) < 3 else 0), x.shape)))
    transformations = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", None]
    # Only in this one does ONNX Runtime break ties between pixels in f64.
    transformations += ["half_pixel_symmetric"] * (d.opset >= 19 and mode != "nearest")
    transformations += ["tf_half_pixel_for_nn"] * (d.opset < 13)
    # ONNX Runtime's antialiasing clips signed bytes as if they had no sign.
    antialias = None if mode == "nearest" or d.dtype == I8 else d.flag()
    # ONNX Runtime crops no axis whose scale is 1, and does not always extrapolate when it antialiases.
    if not antialias and (sizes is None or not set(sizes) & {x.shape[axis] for axis in space}):
        transformations += ["tf_crop_and_resize"]
    d.node(
        x,
        f32(by_axis(lambda: d.uniform(-0.2, 0.4), [0] * 5) + by_axis(lambda: d.uniform(0.6, 1.2))),
        scales if sizes is None else f32([]) if d.opset < 13 else None,
        sizes,
        mode=mode,
        axes=listed,
        coordinate_transformation_mode=d.choice(transformations),
        nearest_mode=d.pick(None, "floor", "floor", "ceil", "round_prefer_ceil"),
        antialias=antialias,
        exclude_outside=d.flag() if mode == "cubic" else None,
        cubic_coeff_a=d.maybe(-0.5),
        extrapolation_value=d.maybe(7.0),
        keep_aspect_ratio_policy=d.pick(None, "not_larger", "not_smaller") if listed and sizes is not None else None,
    )


@generates("Upsample", FINITE, (F16, F32))
def upsample(d: Draft) -> None:
    mode = d.pick("nearest", "linear")
    x, space = resized_image(d, mode)
    scales = [d.pick(1.0, 1.1, 1.5, 2.0, 2.0, 3.0) if axis in space else 1.0 for axis in range(x.ndim)]
    d.node(x, f32(scales), scales=scales, mode=mode)


@generates("GridSample")
def grid_sample(d: Draft) -> None:
    rank, batch = d.pick(2, 2, 3) if d.opset >= 20 else 2, d.batch()
    modes = ["nearest", "linear", "cubic"] if d.opset >= 20 else ["nearest", "bilinear", "bicubic"]
    d.node(
        d.data(batch, d.extent(3, 32), *(d.extent(20) + 1 for _ in range(rank))),
        d.uniform_array([batch, *(d.extent(12) for _ in range(rank)), rank], *d.pick((-1, 1), (-1.3, 1.3), (-5, 5))),
        mode=d.choice(modes[: 5 - rank]),
        padding_mode=d.pick(None, "zeros", "border", "reflection"),
        align_corners=d.flag(),
    )


@generates("AffineGrid", FINITE)
def affine_grid(d: Draft) -> None:
    rank, batch = d.randint(2, 3), d.randint(1, 3)
    size = i64([batch, 3, *(d.extent(20, 32) + 1 for _ in range(rank))])
    d.node(d.data(batch, rank, rank + 1), size, align_corners=d.flag())


def boxes(d: Draft, image: np.ndarray, scale: float) -> np.ndarray:
    """Corners of boxes, some of which overhang the image."""
    corners = d.arrays.uniform(-0.2, 1.2, (d.extent(20), 2, 2)) * image.shape[:1:-1] / scale
    return np.sort(corners, 1).reshape(-1, 4).astype(d.dtype)


@generates("RoiAlign")
def roi_align(d: Draft) -> None:
    x, scale = d.data(d.randint(1, 3), d.extent(16), d.extent(38) + 1, d.extent(50) + 1), d.pick(1.0, 0.25, 0.0625)
    # ONNX Runtime multiplies a plane's first pixel by zero for each sample that lies outside.
    x[:, :, 0, 0] = 1
    corners = boxes(d, x, scale)
    d.node(
        x,
        corners,
        d.integers([len(corners)], 0, len(x) - 1),
        mode=d.pick(None, "avg") if d.magnitude == "special" else d.pick(None, "max", "AVG"),
        coordinate_transformation_mode=d.pick(None, "half_pixel", "output_half_pixel"),
        output_height=d.extent(7),
        output_width=d.extent(7),
        sampling_ratio=d.pick(None, 0, 1, 2),
        spatial_scale=scale,
    )


@generates("MaxRoiPool", FINITE)
def roi_pool(d: Draft) -> None:
    x, scale = d.data(d.randint(1, 3), d.extent(16), d.extent(38), d.extent(50)), d.pick(1.0, 0.25, 0.0625)
    corners = boxes(d, x, scale)
    regions = np.hstack([d.integers([len(corners), 1], 0, len(x) - 1, d.dtype), corners])
    d.node(x, regions, pooled_shape=[d.extent(7), d.extent(7)], spatial_scale=scale)


@generates("NonMaxSuppression", ["unit"])
def suppression(d: Draft) -> None:
    images, count, centred = d.randint(1, 2), d.extent(300), d.flag()
    d.node(
        d.uniform_array([images, count, 4], 0, 50),
        d.uniform_array([images, d.randint(1, 3), count], 0, 1),
        i64([d.pick(0, 1, 5, 100, 2**63 - 1)]),
        d.maybe(f32([d.uniform(0, 0.8)])),
        d.maybe(f32([d.uniform(0, 1)])),
        center_point_box=centred,
    )
