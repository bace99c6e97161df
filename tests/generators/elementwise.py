"""Operators that work element by element."""

import numpy as np

from .draft import BF16, F16, F32, FINITE, FLOATS, I32, I64, MODERATE, TYPES, Draft, generates, type_number


@generates("Abs Neg Ceil Floor Round Sign IsNaN Not BitwiseNot Identity Reciprocal Sqrt Log Relu Softsign")
@generates("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Exp HardSwish")
@generates("Sigmoid Tanh Erf Softplus Mish Sin Cos", slack=1e-6)
def unary(d: Draft) -> None:
    d.node(d.data(*d.shape()))


@generates("LeakyRelu ThresholdedRelu HardSigmoid IsInf")
@generates("Shrink", MODERATE, slack=1e-6)
@generates("Elu Celu Selu Swish Gelu com.microsoft.Gelu com.microsoft.QuickGelu", slack=2e-6)
def activation(d: Draft) -> None:
    d.node(
        d.data(*d.shape()),
        **{name: d.maybe(d.uniform(0.1, 2)) for name in ("alpha", "beta", "gamma", "lambd", "bias")},
        approximate=d.pick(None, "none", "tanh"),
        detect_negative=d.flag(),
        detect_positive=d.flag(),
    )


@generates("com.microsoft.BiasGelu com.microsoft.FastGelu", FINITE, slack=2e-6)
def biased_gelu(d: Draft) -> None:
    shape = d.shape(1)
    d.node(d.data(*shape), d.data(shape[-1]) if d.name == "BiasGelu" or d.chance() else None)


def broadcasting(d: Draft, count: int) -> list[np.ndarray]:
    shape = [*d.pick([], [d.batch()]), *d.shape()]
    return [d.data(*(shape if d.opset < 8 and count != 2 else d.broadcastable(shape))) for _ in range(count)]


@generates("Add Sub Mul And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Less Greater LessOrEqual GreaterOrEqual")
def binary(d: Draft) -> None:
    d.node(*broadcasting(d, 2))


@generates("Div Mod")
def division(d: Draft) -> None:
    a, b = broadcasting(d, 2)
    is_float = d.dtype in FLOATS
    d.node(a, b if is_float else np.where(b == 0, 3, b).astype(d.dtype), fmod=1 if is_float else d.flag())


@generates("Sum Mean Min Max", since=8)
def variadic(d: Draft) -> None:
    d.node(*broadcasting(d, d.pick(1, 2, 3, 7, 40)))


@generates("Pow", (*MODERATE, "special"))
def power(d: Draft) -> None:
    shape = d.shape()
    if d.dtype in FLOATS and d.chance():
        exponent = np.asarray(d.pick(2, 3, 0.5, -0.5, 1.5, -1, -2, 0, 1, 1 / 3), d.dtype)
    elif d.dtype in FLOATS and d.chance():
        exponent = d.data(*d.broadcastable(shape))
    else:
        exponent = d.integers(d.broadcastable(shape), 0, 7, d.pick(d.dtype, I32, I64, F32))
    d.node(d.data(*shape), exponent)


@generates("BitShift")
def shift(d: Draft) -> None:
    shape = d.shape()
    amounts = d.integers(d.broadcastable(shape), 0, 8 * d.dtype.itemsize - 1, d.dtype)
    d.node(d.data(*shape), amounts, direction=d.pick("LEFT", "RIGHT"))


@generates("PRelu")
def leaky(d: Draft) -> None:
    shape = d.shape()
    d.node(d.data(*shape), d.weights(d.broadcastable(shape)))


# Where a bound is left out, ONNX Runtime still clips an infinity, and PyTorch does not.
@generates("Clip", FINITE)
def clip(d: Draft) -> None:
    low, high = d.maybe(d.weights([])), d.maybe(d.weights([]))
    d.node(d.data(*d.shape()), low, high, min=d.maybe(-0.5), max=d.maybe(6.0))


@generates("Where", types=TYPES)
def where(d: Draft) -> None:
    shape = d.shape()
    d.node(d.integers(d.broadcastable(shape), 0, 1, np.dtype(bool)), d.data(*shape), d.data(*d.broadcastable(shape)))


@generates("Dropout", since=10)
def dropout(d: Draft) -> None:
    d.node(d.data(*d.shape()), d.maybe(np.asarray(0.3, F32)), ratio=0.3, outputs=2 if d.opset >= 12 else 1)


@generates("Cast CastLike")
def cast(d: Draft) -> None:
    to, x = d.choice([it for it in TYPES if it != BF16]), d.data(*d.shape())
    if d.dtype in FLOATS and to.kind in "iu":
        # A float that an integer cannot hold has no defined result.
        x = np.clip(np.nan_to_num(x.astype(F32)), -120 if to.kind == "i" else 0, 120).astype(d.dtype)
    d.node(x, np.zeros(1, to), to=type_number(to))


@generates("BitCast", ["unit", "large"])
def bit_cast(d: Draft) -> None:
    to = d.choice([it for it in TYPES if it.itemsize == d.dtype.itemsize and (it.kind in "iu" or it == d.dtype == F16)])
    d.node(d.data(*d.shape()), to=type_number(to))
