"""Attention, and the other operators of sequence models."""

import numpy as np

from .draft import F16, F32, FINITE, I32, MODERATE, Draft, generates

# Large keys would leave the choice of a value to rounding, so only the values take the case's magnitude.


def sizes(d: Draft) -> tuple[int, int, int, int, int]:
    """The batch, the heads of queries and of keys, the queries, and a head's features."""
    shared = d.randint(1, 2)
    return d.randint(1, 2), shared * d.randint(1, 3), shared, d.extent(1, 77), 64 if d.is_real else 8 * d.randint(1, 2)


@generates("Attention", FINITE)
def attention(d: Draft) -> None:
    batch, heads, shared, queries, features = sizes(d)
    keys, past, is_flat = d.pick(queries, d.extent(200)), d.pick(0, d.extent(100)), d.chance()

    def layout(count: int, length: int) -> list[int]:
        return [batch, length, count * features] if is_flat else [batch, count, length, features]

    scores = [*d.pick([], [batch, 1], [batch, heads], [1, 1]), queries, past + keys]
    visible = d.integers(scores, 0, 3, np.dtype(bool))
    visible[..., 0] = True
    d.node(
        d.weights(layout(heads, queries)),
        d.weights(layout(shared, keys)),
        d.data(*layout(shared, keys)),
        d.pick(None, visible, d.weights(scores)),
        d.weights([batch, shared, past, features]) if past else None,
        d.data(batch, shared, past, features) if past else None,
        d.integers([batch], min(queries, keys), keys) if not past and d.chance(0.3) else None,
        outputs=d.randint(3, 4) if past else 1,
        is_causal=d.flag(),
        q_num_heads=heads if is_flat else None,
        kv_num_heads=shared if is_flat else None,
        qk_matmul_output_mode=d.pick(None, 1, 3),
        scale=d.maybe(0.2),
        softcap=d.maybe(3.0),
    )


def key_mask(d: Draft, batch: int, keys: int) -> np.ndarray | None:
    lengths = d.integers([batch], 1, keys, I32)
    return d.pick(None, lengths, (np.arange(keys) < lengths[:, None]).astype(I32))


@generates("com.microsoft.MultiHeadAttention", FINITE)
def multi_head(d: Draft) -> None:
    batch, heads, _, queries, features = sizes(d)
    keys, past, width = d.pick(queries, d.extent(200)), d.pick(0, d.extent(100)), heads * features
    d.node(
        d.weights([batch, queries, width]),
        d.weights([batch, keys, width]),
        d.data(batch, keys, width),
        None if past else d.maybe(d.weights([3 * width])),
        key_mask(d, batch, past + keys),
        d.maybe(d.weights([d.pick(1, batch), d.pick(1, heads), queries, past + keys])),
        d.weights([batch, heads, past, features]) if past else None,
        d.data(batch, heads, past, features) if past else None,
        outputs=3 if past else 1,
        num_heads=heads,
        scale=d.maybe(0.2),
        unidirectional=d.flag() if keys == queries else None,
    )


@generates("com.microsoft.Attention", MODERATE)
def projected(d: Draft) -> None:
    batch, heads, _, queries, features = sizes(d)
    past, depth, width = d.pick(0, d.extent(100)), d.extent(384), heads * features
    d.node(
        d.data(batch, queries, depth),
        d.weights([depth, 3 * width], 0.5 / depth**0.5),
        d.weights([3 * width], 0.5),
        key_mask(d, batch, past + queries),
        d.data(2, batch, heads, past, features) if past else None,
        None if past else d.maybe(d.weights([batch, heads, queries, queries])),
        outputs=2 if past else 1,
        num_heads=heads,
        scale=d.maybe(0.2),
        unidirectional=d.flag(),
    )


@generates("com.microsoft.GroupQueryAttention", FINITE)
def grouped(d: Draft) -> None:
    batch, heads, shared, queries, _ = sizes(d)
    past, features, rotates = d.pick(0, d.extent(100)), d.pick(16, 64), d.chance()
    # A rotated key is rounded as it goes into the cache, so no wider run can be the judge.
    rotates &= d.dtype == F32
    queries = 1 if past and batch > 1 else queries
    angles = d.arrays.uniform(0, 6, (past + queries, features // 2))
    d.node(
        d.weights([batch, queries, heads * features]),
        d.weights([batch, queries, shared * features]),
        d.data(batch, queries, shared * features),
        d.weights([batch, shared, past, features]) if past else None,
        d.data(batch, shared, past, features) if past else None,
        np.full([batch], past + queries - 1, I32),
        np.asarray(past + queries, I32),
        *(f(angles).astype(d.dtype) for f in (np.cos, np.sin) if rotates),
        outputs=3,
        num_heads=heads,
        kv_num_heads=shared,
        do_rotary=int(rotates),
        rotary_interleaved=d.flag(),
        local_window_size=d.maybe(d.randint(1, 9)),
        scale=d.maybe(0.2),
        softcap=d.maybe(3.0),
        smooth_softmax=d.flag(),
    )


@generates("RotaryEmbedding com.microsoft.RotaryEmbedding")
def rotary(d: Draft) -> None:
    batch, heads, _, length, features = sizes(d)
    x = d.data(*d.pick([batch, length, heads * features], [batch, heads, length, features]))
    rotated, positions = d.pick(None, features // 2), d.integers([batch, length], 0, 99)
    angles = d.arrays.uniform(0, 6, (100, (rotated or features) // 2))
    tables = [f(angles).astype(d.dtype) for f in (np.cos, np.sin)]
    looked_up = [table[positions] for table in tables]
    operands = [positions, *tables] if d.domain else d.pick([*tables, positions], looked_up)
    d.node(x, *operands, num_heads=heads, interleaved=d.flag(), rotary_embedding_dim=rotated)


@generates("TensorScatter")
def cache_update(d: Draft) -> None:
    batch, heads, _, length, features = sizes(d)
    capacity, mode = length + d.extent(100), d.pick(None, "circular")
    starts = d.integers([batch], 0, 2 * capacity if mode else capacity - length)
    d.node(d.data(batch, heads, capacity, features), d.data(batch, heads, length, features), d.maybe(starts), mode=mode)


@generates("CausalConvWithState", FINITE, slack=1e-6)
def causal_conv(d: Draft) -> None:
    batch, channels, taps = d.randint(1, 2), d.extent(256), d.randint(2, 4)
    d.node(
        d.data(batch, channels, d.extent(1, 77)),
        d.weights([channels, 1, taps]),
        d.maybe(d.weights([channels])),
        d.maybe(d.data(batch, channels, taps - 1)),
        outputs=2,
        activation=d.pick(None, "silu"),
    )


@generates("LinearAttention", FINITE, (F16, F32))
def linear_attention(d: Draft) -> None:
    batch, heads, shared, length, features = sizes(d)
    rule = d.pick("linear", "gated", "delta", "gated_delta")
    d.node(
        d.weights([batch, length, heads * features]),
        d.weights([batch, length, shared * features], 0.5 / features**0.5),
        d.data(batch, length, shared * features),
        d.maybe(d.data(batch, shared, features, features)),
        d.uniform_array([batch, length, shared * d.pick(1, features)], -1, 0) if "gated" in rule else None,
        d.uniform_array([batch, length, d.pick(1, shared)], 0, 1) if "delta" in rule else None,
        outputs=2,
        q_num_heads=heads,
        kv_num_heads=shared,
        update_rule=rule,
        scale=d.maybe(0.2),
    )


@generates("RNN GRU LSTM", MODERATE, slack=1e-5)
def recurrent(d: Draft) -> None:
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.name]
    direction = d.pick(None, "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    length, batch, depth, width = d.extent(30), d.randint(1, 3), d.extent(80), d.extent(64)
    names = d.choices(["Sigmoid", "Tanh", "Softsign", "HardSigmoid", "ScaledTanh"], k=ways * functions)
    tuned = [0.5] * sum(name in ("HardSigmoid", "ScaledTanh") for name in names) or None
    spelt = [d.pick(name, name.lower(), name.upper()) if d.name != "RNN" else name for name in names]
    activations = {"activations": spelt, "activation_alpha": tuned, "activation_beta": tuned}
    d.node(
        d.data(length, batch, depth),
        d.weights([ways, gates * width, depth], 0.9 / depth**0.5),
        d.weights([ways, gates * width, width], 0.5 / width**0.5),
        d.maybe(d.weights([ways, 2 * gates * width], 0.5)),
        d.maybe(d.integers([batch], 0, length, I32)),
        d.maybe(d.weights([ways, batch, width], 0.5)),
        d.maybe(d.weights([ways, batch, width], 0.5)),
        d.maybe(d.weights([ways, 3 * width], 0.5)),
        outputs=d.schema.max_output,
        hidden_size=width,
        direction=direction,
        clip=d.maybe(0.8),
        input_forget=d.flag(),
        linear_before_reset=d.flag(),
        **(activations if d.chance(0.4) else {}),
    )
