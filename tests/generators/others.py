"""Signal processing, text, and classical machine learning."""

import numpy as np

from .draft import F32, F64, FINITE, I32, I64, MODERATE, Draft, f32, generates, i64, type_number


def allow_for_chirps(d: Draft, x: np.ndarray, length: int) -> None:
    """ONNX Runtime's transform loses accuracy with each point, unless their number is a power of two."""
    d.slack = 4e-6 * length * float(np.linalg.norm(x.astype(float))) * (length / x.size) ** 0.5


@generates("DFT", FINITE, (F32,))
def fourier(d: Draft) -> None:
    shape, parts = d.several(d.randint(2, 3), 1, 3), d.randint(1, 2)
    axis = d.randrange(1, len(shape))
    shape[axis] = d.extent(128, 257, 400, 512)
    length, inverse = d.maybe(i64(max(1, shape[axis] + d.randint(-3, 3)))), d.flag()
    onesided = d.flag() if parts == 1 and not inverse else None
    x = d.data(*shape, parts)
    allow_for_chirps(d, x, shape[axis])
    d.node(x, length, i64(axis), axis=axis, inverse=inverse, onesided=onesided)


@generates("STFT", FINITE, (F32,))
def short_time_fourier(d: Draft) -> None:
    frame, step = d.extent(400, 512), d.extent(160)
    signal = d.data(d.randint(1, 2), frame + d.extent(2000), 1)
    allow_for_chirps(d, signal, frame)
    d.node(signal, i64(step), d.maybe(d.uniform_array([frame], 0, 1)), i64(frame), onesided=d.flag())


@generates("HannWindow HammingWindow BlackmanWindow", slack=1e-6)
def window(d: Draft) -> None:
    d.node(np.asarray(d.extent(400, 1024) + 1, d.dtype), periodic=d.flag(), output_datatype=d.maybe(type_number(F64)))


@generates("MelWeightMatrix")
def mel(d: Draft) -> None:
    rate = d.pick(8000, 16000, 22050)
    counts = [np.asarray(n, d.dtype) for n in (d.extent(40, 80), d.pick(64, 400, 512), rate)]
    d.node(*counts, f32(d.uniform(1, 100)), f32(rate * d.uniform(0.3, 0.49)))


@generates("TfIdfVectorizer", ["whole"])
def grams(d: Draft) -> None:
    singles, pairs, longest = (
        d.sample(range(5), 3),
        d.sample([(a, b) for a in range(4) for b in range(4)], 5),
        d.randint(1, 2),
    )
    d.node(
        d.integers([*d.several(d.randint(0, 1), 1, 3), d.extent(200)], 0, 4, d.dtype),
        mode=d.pick("TF", "IDF", "TFIDF"),
        min_gram_length=d.randint(1, longest),
        max_gram_length=longest,
        max_skip_count=d.randint(0, 3),
        ngram_counts=[0, 3],
        ngram_indexes=d.sample(range(8), 8),
        pool_int64s=[*singles, *np.ravel(pairs).tolist()],
        weights=d.maybe([d.uniform(0, 2) for _ in range(8)]),
    )


@generates("ai.onnx.ml.ArrayFeatureExtractor")
def features(d: Draft) -> None:
    shape = d.shape(1)
    d.node(d.data(*shape), d.integers([d.randint(1, 5)], 0, shape[-1] - 1))


@generates("ai.onnx.ml.Binarizer ai.onnx.ml.Normalizer", FINITE)
def per_row(d: Draft) -> None:
    d.node(d.summable(*d.shape(1, 2)), threshold=d.maybe(0.5), norm=d.pick("MAX", "L1", "L2"))


@generates("ai.onnx.ml.Scaler", FINITE)
def scaler(d: Draft) -> None:
    width = d.extent(100)
    count = d.pick(1, width)
    offset, scale = (d.arrays.uniform(-2, 2, count).tolist() for _ in range(2))
    d.node(d.data(*d.several(d.randint(0, 1), 1, 5), width), offset=offset, scale=scale)


@generates("ai.onnx.ml.LinearRegressor", MODERATE, (F32, F64, I32, I64), slack=1e-6)
def regression(d: Draft) -> None:
    width, targets = d.extent(100), d.randint(1, 3)
    d.node(
        d.data(d.randint(1, 5), width),
        coefficients=d.arrays.uniform(-1, 1, width * targets).tolist(),
        intercepts=d.maybe(d.arrays.uniform(-1, 1, targets).tolist()),
        targets=targets,
        # ONNX Runtime does not transform a lone target.
        post_transform=d.pick(None, "LOGISTIC", "SOFTMAX") if targets > 1 else None,
    )
