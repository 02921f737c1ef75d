import operator
import pickle

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numba.core.errors import TypingError

import numba_ext as nx
from numba_ext._numba.api import types

lane_plus = nx.inline_ptx(
    "{ .reg .u32 t; mov.u32 t, %%laneid;\n add.u32 %0, t, %1; }", "uint32(int32)"
)
split = nx.inline_ptx("mov.b64 {$0, $1}, $2;", "UniTuple(uint32, 2)(float64)")
store = nx.inline_ptx("st.f32 [%0+4], %1;", "void(CPointer(float32), float32)")
is_negative = nx.inline_ptx("set.lt.u32.s16 %0, %1, 0;", "boolean(int8)")


def uses_all(out, floats):
    lane = cuda.laneid
    out[lane, 0], out[lane, 1] = lane_plus(10), split(1.0)[1]
    out[lane, 2] = is_negative(lane - 1)
    store(floats, 2.5)


@pytest.mark.gpu
@pytest.mark.parametrize("jit", [cuda.jit, nx.jit, nx.jit(debug=True)])
def test_operands_and_results(jit):
    out, floats = np.zeros((2, 3), np.int64), np.zeros(2, np.float32)
    jit(uses_all)[1, 2](out, floats)
    assert out.tolist() == [[10, 0x3FF00000, 1], [11, 0x3FF00000, 0]]
    assert floats.tolist() == [0, 2.5]


def test_the_template_reaches_the_ptx():
    ptx = nx.compile(uses_all, "void(int64[:, ::1], float32[::1])").ptx
    assert "mov.u32 t, %laneid;\n" in ptx
    assert "set.lt.u32.s16" in ptx


def test_the_template_stays_text():
    comment = r'// "quoted", \22 \ $ ${x} {a|b} immarg'
    noted = pickle.loads(pickle.dumps(nx.inline_ptx(comment + "\n", "void()")))
    assert comment in nx.compile(lambda: noted(), "void()").ptx


@pytest.mark.parametrize(
    ("template", "signature", "kind", "message"),
    [
        ("mov.b32 %0, %2;", "int32(int32)", ValueError, "uses %2, but the signature has 2"),
        ("// é", "void()", ValueError, "ASCII"),
        (b"exit;", "void()", TypeError, "must be a str"),
        ("", "void(float32[:])", TypeError, "does not fit a PTX register"),
        ("", "(int32,)", TypeError, "needs a signature"),
    ],
)
def test_bad_definitions(template, signature, kind, message):
    with pytest.raises(kind, match=message):
        nx.inline_ptx(template, signature)


def test_bad_calls():
    with pytest.raises(TypingError, match="argument 1 is float64, expected int32"):
        nx.compile(lambda: lane_plus(1.5), "uint32()")
    nonsense = nx.inline_ptx("frobnicate;", "void()")
    with pytest.raises(nx.LinkError, match="frobnicate"):
        nx.compile(lambda: nonsense(), "void()")


@pytest.mark.gpu
@pytest.mark.simulator
@pytest.mark.parametrize("jit", [cuda.jit, nx.jit])
def test_a_stand_in_gives_what_the_ptx_does_after_pickling(jit):
    add = nx.inline_ptx("add.u32 %0, %1, %2;", "uint32(uint32, uint32)", simulate=operator.add)
    add = pickle.loads(pickle.dumps(add))

    @jit
    def kernel(x, out):
        out[0] = add(x[0], 7)

    out = np.zeros(1, np.int64)
    kernel[1, 1](np.array([2**32 + 5]), out)
    assert out[0] == 12


@pytest.mark.simulator
def test_a_stand_in_may_return_an_integer_of_any_size():
    square = nx.inline_ptx("mul.lo.u64 %0, %1, %1;", "uint64(uint64)", lambda x: int(x) ** 2)

    @nx.jit
    def kernel(x):
        x[0] = square(x[0])

    x = np.array([2**40 + 3], np.uint64)
    kernel[1, 1](x)
    assert x[0] == (2**40 + 3) ** 2 % 2**64


@pytest.mark.simulator
def test_a_stand_in_takes_and_returns_bfloat16():
    signature = types.bfloat16(types.bfloat16)
    add_one = nx.inline_ptx("", signature, simulate=lambda x: float(x) + 1)

    @nx.jit
    def kernel(x, out):
        out[0], out[1] = add_one(x[0]), add_one(x[1])

    out = np.zeros(2)
    kernel[1, 1](np.array([2, 256], ml_dtypes.bfloat16), out)
    assert out.tolist() == [3, 256]


@pytest.mark.simulator
def test_the_simulator_asks_for_a_stand_in():
    with pytest.raises(nx.Error, match=r"cannot run PTX(?s:.*)simulate="):
        nx.jit(lambda: lane_plus(1))[1, 1]()


def test_a_stand_in_must_be_callable():
    with pytest.raises(TypeError, match="simulate must be callable, got 3"):
        nx.inline_ptx("", "void()", simulate=3)


def test_the_cache_key_has_the_template_and_signature_but_not_the_stand_in():
    from numba_ext.compiler.cache.fingerprint import Fingerprint  # It fails in the simulator.

    def key(*definition):
        return Fingerprint(nx.inline_ptx(*definition)).digest

    plain = key("mov.b32 %0, 1;", "int32()")
    assert plain == key("mov.b32 %0, 1;", "int32()", lambda: 1)
    assert plain != key("mov.b32 %0, 2;", "int32()")
    assert plain != key("mov.b32 %0, 1;", "uint32()")
