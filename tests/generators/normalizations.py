"""Softmaxes and normalisations."""

from .draft import F16, F32, FINITE, I32, MODERATE, Draft, generates


def epsilon(d: Draft) -> float | None:
    return d.pick(None, 1e-6, 1e-3, 1.0)


def image(d: Draft, channels: int) -> list[int]:
    rank = d.randint(1, 3)
    return [d.batch(), channels, *(d.extent(*[(3000, 70000), (56, 112), (9, 20)][rank - 1]) for _ in range(rank))]


@generates("Softmax LogSoftmax Hardmax", FINITE, slack=1e-7)
def softmax(d: Draft) -> None:
    shape = [d.batch(), *d.shape(1, 3)]
    x = d.data(*shape)
    if d.chance(0.3) and d.name == "Softmax":
        x.flat[1::7] = -float("inf")
    d.node(x, axis=d.maybe(d.axis(len(shape))))


@generates("LayerNormalization RMSNormalization SimplifiedLayerNormalization", FINITE)
def layer(d: Draft) -> None:
    shape = [d.batch(), *d.shape(1, 3)]
    axis = d.randrange(1 - len(shape), len(shape))
    scale = d.weights(shape[axis:] if d.chance(0.8) else d.broadcastable(shape))
    outputs = d.randint(1, d.schema.max_output)
    d.node(d.data(*shape), scale, d.maybe(d.weights(scale.shape)), outputs=outputs, axis=axis, epsilon=epsilon(d))


@generates("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization", FINITE)
def skip(d: Draft) -> None:
    batch, length, width = d.randint(1, 3), d.extent(77), d.extent(384, 768) + 1
    skipped = d.data(*d.pick([batch, length, width], [1, length, width], [length, width]))
    optional = [d.maybe(d.weights([width])) for _ in range(2)]
    results = d.node(
        d.data(batch, length, width), skipped, d.weights([width]), *optional, outputs=4, epsilon=epsilon(d)
    )
    # ONNX Runtime leaves the statistics unwritten.
    d.add("Concat", results[0], results[3], axis=0)


@generates("com.microsoft.EmbedLayerNormalization", (*MODERATE, "large"), (F16, F32))
def embedding(d: Draft) -> None:
    tokens, width, has_segments = [d.randint(1, 3), d.extent(77)], d.extent(384, 768) + 1, d.chance()
    mask = d.integers(tokens, 0, 1, I32)
    mask[:, ::-1].sort()
    d.node(
        d.integers(tokens, 0, 49, I32),
        d.integers(tokens, 0, 1, I32) if has_segments else None,
        d.data(50, width),
        d.data(80, width),
        d.data(2, width) if has_segments else None,
        d.weights([width]),
        d.weights([width]),
        d.maybe(mask),
        d.maybe(d.integers(tokens, 0, 79, I32)),
        outputs=d.randint(2, 3),
        epsilon=epsilon(d),
    )


@generates("BatchNormalization")
def batch(d: Draft) -> None:
    channels = d.extent(3, 16)
    trains = d.opset >= 14 and d.magnitude != "special" and d.chance(0.3)
    d.node(
        d.data(*image(d, channels)),
        *(d.weights([channels]) for _ in range(3)),
        d.uniform_array([channels], 0.01, 4),
        outputs=3 if trains else 1,
        epsilon=epsilon(d),
        momentum=d.maybe(0.7),
        training_mode=int(trains),
    )


@generates("InstanceNormalization")
@generates("GroupNormalization", ("unit", "whole", "large", "tiny"), slack=1e-6)
def groups(d: Draft) -> None:
    count = d.randint(1, 4)
    channels = count * d.randint(1, 3)
    parameters = [d.weights([count if d.name == "GroupNormalization" and d.opset < 21 else channels]) for _ in range(2)]
    d.node(d.data(*image(d, channels)), *parameters, epsilon=epsilon(d), num_groups=count)


@generates("LpNormalization")
def unit_length(d: Draft) -> None:
    shape = d.shape(1)
    d.node(d.data(*shape), axis=d.maybe(d.axis(len(shape))), p=d.pick(None, 1, 2))


# ONNX Runtime slides one sum along the channels, so a large square leaves its error in those that follow.
@generates("LRN", (*MODERATE, "offset"))
def local_response(d: Draft) -> None:
    x = d.data(d.batch(), d.extent(96), d.extent(27), d.extent(27))
    d.node(x, size=d.pick(1, 3, 5), alpha=d.maybe(0.01), beta=d.pick(None, 0.5, 1.0), bias=d.maybe(2.0))


# ONNX Runtime takes the variance in one pass, which a large mean defeats.
@generates("MeanVarianceNormalization", ("unit", "large"), since=9)
def mean_and_variance(d: Draft) -> None:
    d.node(
        d.data(2, d.randint(2, 3), d.extent(56) + 2, d.extent(56) + 2), axes=d.pick(None, [2, 3], [1, 2, 3], [-1, 2])
    )
