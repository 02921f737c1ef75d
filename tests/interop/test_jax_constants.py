"""Constants, Python floats and float8 under `nx.jax_call`."""

import numpy as np
import pytest
from numba import cuda
from numba.cuda import types

import numba_ext as nx
from numba_ext._numba.weak_float import weak_float

jax = pytest.importorskip("jax")
jnp = jax.numpy
ONE = jax.ShapeDtypeStruct((1,), "float32")


def scale(x, width: nx.Constant, dtype: nx.Constant, out, factor=1):
    out[0] = dtype(x[0]) * np.float32(width[0]) * np.float32(factor)


def scaled(kernel, x, *rest):
    return nx.jax_call(kernel[1, 1], x, x.shape, jnp.float32, ONE, *rest)


def test_a_constant_is_no_operand():
    kernel = nx.jit(scale)
    for size in 3, 5:
        text = jax.jit(lambda x: scaled(kernel, x)).lower(jnp.ones(size, "float8_e5m2")).as_text()
        (call,) = (line for line in text.splitlines() if "custom_call" in line)
        assert call.endswith(f"(tensor<{size}xf8E5M2>) -> tensor<1xf32>")
    spelled = [str(each[1:3]) for each in kernel.signatures]
    assert spelled == [f"(Constant(({size},)), Constant(float32))" for size in (3, 5)]


def test_a_float8_output():
    def store(x, out):
        out[0] = x[0]

    launch, out = nx.jit(store)[1, 1], jax.ShapeDtypeStruct((1,), "float8_e4m3fn")
    text = jax.jit(lambda x: nx.jax_call(launch, x, out)).lower(ONE).as_text()
    assert "(tensor<1xf32>) -> tensor<1xf8E4M3FN>" in text


def test_a_weakly_typed_float_is_pythons():
    kernel, x = nx.jit(scale, keep_float32=True), jnp.ones(1)
    for factor, wanted in (2.0, weak_float), (np.float32(2), types.float32), (2, types.int32):
        jax.make_jaxpr(lambda factor: scaled(kernel, x, factor))(factor)
        assert kernel.signatures[-1][-1] == wanted
    jax.make_jaxpr(lambda: scaled(kernel, x, 2.0))()
    assert len(kernel.signatures) == 3


def test_a_direction_needs_the_right_kind_of_array():
    launch, x = nx.jit(scale)[1, 1], jnp.ones(1)
    for output, message in [
        (cuda.Out(3.0), "cuda.Out needs an array or a ShapeDtypeStruct, got 3.0"),
        (cuda.InOut(ONE), "cuda.InOut needs an array with values"),
    ]:
        with pytest.raises(TypeError, match=message):
            nx.jax_call(launch, x, (1,), np.float32, output)


@pytest.mark.gpu
@pytest.mark.simulator
def test_a_traced_constant_is_refused():
    launch, x = nx.jit(scale)[1, 1], jnp.ones(1)
    with pytest.raises(TypeError, match=r"scale: 'width' is traced.*static_argnames"):
        jax.jit(lambda n: nx.jax_call(launch, x, (n,), np.float32, ONE))(3)
    with pytest.raises(TypeError, match=r"scale: 'width' is a \w+, but a constant is"):
        nx.jax_call(launch, x, x, np.float32, ONE)


@pytest.mark.gpu
@pytest.mark.simulator
def test_constants_beside_float8_and_a_traced_number():
    kernel, x = nx.jit(scale, keep_float32=True), jnp.full(3, 1.25, "float8_e4m3fn")
    assert scaled(kernel, x) == 3.75
    assert jax.jit(lambda x, factor: scaled(kernel, x, factor))(x, 2.0) == 7.5
