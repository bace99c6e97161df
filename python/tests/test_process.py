"""Running out of memory is an error, and a forked child goes on. Each case has a process of its own."""

import subprocess
import sys

import pytest
import tenon

PRELUDE = """
import os, resource, signal, threading
import numpy as np, onnx.parser, tenon

def session(graph, **options):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> model ' + graph)
    return tenon.InferenceSession(model.SerializeToString(), **options)

def limit_memory(more):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + more, resource.RLIM_INFINITY))
"""

# The allocator holds 1 GiB of addresses from the start, so each of these needs more than that.
HUNGRY = {
    "an input that is the output": "y = Identity(x)",
    "an output": "y = Neg(x)",
    "the arena": "zero = Constant<value_int = 0>()  s = CumSum(x, zero)  y = ReduceMax(s)",
    "a sort": "n = Shape(x)  y, at = TopK(x, n)",
    "the stack of a loop": """n = Size(x)  zeros = Constant<value_ints = [4000]>()  r = ConstantOfShape(zeros)
        yes = Constant<value = bool {1}>()
        y = Loop(n, yes) <body = trip (int64 i, bool on) => (bool go, float[4000] b) {
            f = Cast<to = 1>(i)  b = Add(r, f)  top = ReduceMin<keepdims = 0>(b)  go = Equal(top, f)
        }>""",
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits and forks are those of Linux")


def run(script):
    subprocess.run([sys.executable, "-W", "ignore", "-c", PRELUDE + script], check=True, timeout=600)


@pytest.mark.parametrize(
    ("case", "target"),
    [*((case, "cpu") for case in HUNGRY), ("an output", "reference"), ("the arena", "reference"), ("an output", "gpu")],
)
def test_running_out_of_memory_is_an_error(case, target):
    if target == "gpu" and not tenon._native.adapters():
        pytest.skip("there is no GPU adapter")
    run(f"""
model = session('''(float[n] x) => (y) {{ {HUNGRY[case]} }}''', target="{target}")
few, many = {{"x": np.ones(2, np.float32)}}, {{"x": np.zeros(300_000_000, np.float32)}}
expected = model.run(None, few)
limit_memory(50 << 20)
try:
    model.run(None, many)
except tenon.OutOfMemory:
    pass
else:
    raise AssertionError("there was enough memory")
np.testing.assert_equal(model.run(None, few), expected)
""")


def test_a_model_whose_threads_cannot_start_runs_on_the_callers():
    run("""
graph = "(float[n] x) => (y) { y = Neg(x) }"
session(graph, threads=1)
limit_memory(1 << 20)
assert session(graph, threads=8).run(None, {"x": [1]})[0] == -1
""")


def test_a_child_goes_on_whatever_another_thread_was_doing():
    run("""
# Each set of axes is a variant, and there are more than are kept, so the thread compiles all the time.
graph = '''(float[2, 2, 2, 2, 2] x, int64[k] axes) => (y) <int64[2] size = {1000, 1000}> {
    ones = ConstantOfShape<value = float[1] {1}>(size)  w = MatMul(ones, ones)  top = ReduceMax<keepdims = 0>(w)
    s = ReduceSum<keepdims = 0>(x, axes)  y = Mul(s, top)
}'''
model, x, done = session(graph, threads=2), np.ones([2] * 5, np.float32), threading.Event()

def is_right(n):
    axes = [axis for axis in range(5) if (n % 31 + 1) >> axis & 1]
    return (model.run(None, {"x": x, "axes": axes})[0] == 1000 * 2 ** len(axes)).all()

def work():
    for n in range(1 << 30):
        if done.is_set() or not is_right(n):
            return

threading.Thread(target=work, daemon=True).start()
for n in range(20):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if is_right(7 * n) else 1)
    assert os.waitpid(child, 0)[1] == 0
done.set()
""")


def test_a_fork_does_not_wait_for_the_end_of_a_loop():
    run("""
model = session('''(int64 n, float[256, 256] x) => (y) {
    y = Loop(n, "", x) <body = trip (int64 i, bool on, float[256, 256] a) => (bool on, float[256, 256] b) {
        b = MatMul(a, a)
    }>
}''', threads=2)
x = np.eye(256, dtype=np.float32)
looping = threading.Thread(target=model.run, args=[None, {"n": 2**62, "x": x}], daemon=True)
looping.start()
looping.join(0.2)
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(0 if (model.run(None, {"n": 2, "x": x})[0] == x).all() else 1)
os._exit(0 if os.waitpid(child, 0)[1] == 0 and looping.is_alive() else 1)
""")


def test_a_child_is_told_that_it_cannot_use_the_gpu():
    run("""
if tenon._native.adapters():
    model = session("(float[n] x) => (y) { y = Neg(x) }", target="gpu")
    model.run(None, {"x": [1]})
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            model.run(None, {"x": [1]})
        except tenon.RunFailed as error:
            del model
            os._exit(0 if "forked" in str(error) else 1)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
""")
