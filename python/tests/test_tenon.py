import gc
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import tenon
import tenon.backend

EXAMPLES = Path(__file__).parents[2] / "examples"
DIGITS = EXAMPLES / "digits/model.onnx"
IMAGES = np.load(EXAMPLES / "digits/samples.npz")["images"]

COUNTER = """(int64 n, float[64, 64] x) => (float[64, 64] y) {
    y = Loop(n, "", x) <body = trip (int64 i, bool on, float[64, 64] a) => (bool on, float[64, 64] b) {
        s = MatMul(a, a)  b = Tanh(s)
    }>
}"""


def model(graph):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> model ' + graph)


def session(graph, **options):
    return tenon.InferenceSession(model(graph).SerializeToString(), **options)


def test_a_script_for_onnx_runtime_works():
    options = tenon.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = tenon.GraphOptimizationLevel.ORT_ENABLE_ALL
    digits = tenon.InferenceSession(str(DIGITS), options, providers=["CPUExecutionProvider"])
    [given], [wanted] = digits.get_inputs(), digits.get_outputs()
    assert (given.name, given.type, given.shape) == ("images", "tensor(float)", ["batch", 1, 8, 8])
    assert wanted.shape == ["batch", 10]
    [found] = digits.run(output_names=[wanted.name], input_feed={given.name: IMAGES})
    assert found.argmax(1).tolist() == list(range(10))


def test_a_provider_that_tenon_lacks_is_never_replaced_silently():
    with pytest.warns(match="CUDA"):
        tenon.InferenceSession(DIGITS, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    with pytest.raises(tenon.InvalidArgument, match="CUDA"):
        tenon.InferenceSession(DIGITS, providers=["CUDAExecutionProvider"])


def test_every_layout_gives_the_right_answer():
    negate = session("(float[m, n] x) => (float[m, n] y) { y = Neg(x) }")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(3, 4)
    for given in (x, x.T, x[::-1, ::2], x[:0], x.astype(">f4"), np.broadcast_to(x[0], (5, 4)), unaligned, x.tolist()):
        np.testing.assert_array_equal(negate.run(None, types.MappingProxyType({"x": given}))[0], -np.array(given))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bool", bool), ("uint16", "H"), ("int64", "q"), ("float16", "e"), ("bfloat16", ml_dtypes.bfloat16)],
)
def test_element_types_and_scalars_go_in_and_out(name, dtype):
    [found] = session(f"({name} x) => ({name}[2] y) <int64[1] s = {{2}}> {{ y = Expand(x, s) }}").run(
        None, {"x": np.ones((), dtype)}
    )
    assert (found.dtype, found.tolist()) == (dtype, [1, 1])


def test_outputs_belong_to_the_caller():
    both = session("(float[1] x) => (float[1] x, float[1] w) <float[1] w = {5}> {}")
    x = np.ones(1, np.float32)
    for output in both.run(None, {"x": x}):
        output += 1
    outputs = both.run(["w", "x"], {"x": x})
    del both
    gc.collect()
    assert (outputs, x) == ([5, 1], 1)


def test_errors_name_their_cause(tmp_path):
    divide = session("(int32[1] x) => (int32[1] y) { y = Div(x, x) }")
    for names, feed, words in [
        (None, {}, "missing: `x`"),
        (None, {"x": [1], "z": [1]}, "no input `z`"),
        (None, {"x": np.ones(1)}, "element type is f64"),
        (None, {"x": np.array(["a"])}, "input `x`"),
        (None, {"x": [1, 2]}, "must have the shape"),
        (["q"], {"x": [1]}, "no output `q`"),
    ]:
        with pytest.raises(tenon.InvalidArgument, match=words):
            divide.run(names, feed)
    with pytest.raises(tenon.RunFailed, match="division by zero"):
        divide.run(None, {"x": [0]})
    with pytest.raises(tenon.InvalidModel, match="HTML"):
        tenon.InferenceSession(b"<html>")
    with pytest.raises(tenon.InvalidArgument, match="tpu"):
        tenon.InferenceSession(DIGITS, target="tpu")
    for arguments in ([tmp_path / "none.onnx", ()], [DIGITS, tmp_path / "none.pat"]):
        with pytest.raises(FileNotFoundError, match="none"):
            tenon.InferenceSession(arguments[0], patterns=arguments[1])


@pytest.fixture
def ctrl_c_raises():
    """A shell's background job starts with the signal ignored, and Python leaves it so."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_other_threads_run_meanwhile_and_ctrl_c_ends_a_loop():
    counter, x = session(COUNTER), np.zeros((64, 64), np.float32)
    # The timer needs the interpreter lock to send the signal.
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        try:
            counter.run(None, {"n": 2**62, "x": x})
        except tenon.RunFailed:
            pytest.fail("the loop ran to its limit")
    assert counter.run(None, {"n": 3, "x": x})[0].shape == (64, 64)


def test_threads_share_a_session():
    digits = tenon.InferenceSession(DIGITS)
    feeds = [{"images": np.tile(IMAGES, (n % 7, 1, 1, 1))} for n in range(200)]

    def bits(feed):
        return digits.run(None, feed)[0].tobytes()

    assert list(ThreadPoolExecutor(8).map(bits, feeds)) == list(map(bits, feeds))


def test_a_pickle_keeps_its_options_in_another_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(EXAMPLES / "new-operator")
    swish = tenon.InferenceSession("model.tenon", patterns=["swish.pat"], target="reference")
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(swish)).run(None, {}), swish.run(None, {}))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_use_and_drop_a_session():
    held = [tenon.InferenceSession(DIGITS, threads=2)]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: held.pop().run(None, {"images": IMAGES}), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_onnx_backend_runs_models_and_nodes():
    x = np.array([-1, 2], np.float32)
    assert tenon.backend.run_model(model("(float[2] x) => (float[2] y) { y = Abs(x) }"), [x]).y.tolist() == [1, 2]
    assert tenon.backend.run_node(onnx.helper.make_node("Clip", ["x", "", "m"], ["y"]), [x, x[0]])[0].tolist() == [
        -1,
        -1,
    ]
    assert not tenon.backend.supports_device("CUDA")


def test_the_command_is_installed():
    command = Path(sys.executable).with_name("tenon")
    assert "input  images" in subprocess.check_output([command, "inspect", DIGITS], text=True)
    assert subprocess.run([command, "frobnicate"], capture_output=True, check=False).returncode == 2


def test_the_dask_example(tmp_path):
    np.save(tmp_path / "rows.npy", np.tile(IMAGES, (500, 1, 1, 1)))
    subprocess.check_call([sys.executable, EXAMPLES / "batch.py", DIGITS, "rows.npy", "out.npy"], cwd=tmp_path)
    assert np.load(tmp_path / "out.npy").argmax(1).tolist() == list(range(10)) * 500


def test_a_default_is_fed_at_the_cost_of_one_variant():
    scaled = session("(float[n] x, float[1] gain = {2.0}) => (float[n] y) { y = Mul(x, gain) }")
    assert [[it.name for it in listed] for listed in (scaled.get_inputs(), scaled.get_overridable_initializers())] == [
        ["x"],
        ["gain"],
    ]
    for gain in (3, 4, 5):
        assert scaled.run(None, {"x": [1, 2]})[0].tolist() == [2, 4]
        assert scaled.run(None, {"gain": [gain], "x": [1]})[0].tolist() == [gain]
    assert (scaled.compilations, scaled.variants) == (2, 1)
    assert scaled.variant_reasons == ["input `gain` is fed in place of its default"]
