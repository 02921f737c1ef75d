"""`nx.jax_call`: its values, on the GPU and in the simulator, beside JAX's own operations."""

import collections

import numpy as np
import pytest
from numba import cuda

import numba_ext as nx

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = [pytest.mark.gpu, pytest.mark.simulator]
Pair = collections.namedtuple("Pair", "array factor")
in_and_out_of_jit = pytest.mark.parametrize("transform", [lambda function: function, jax.jit])


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def random(*shape):
    return jnp.asarray(np.random.default_rng(shape).integers(-9, 9, shape), jnp.float32)


def assert_equal(ours, theirs):
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), ours, theirs)


@nx.jit
def scale(x, out, factor=2):
    if (i := cuda.grid(1)) < out.size:
        out[i] = factor * x[i]


def scaled(x, *factor):
    return nx.jax_call(scale[(x.size + 7) // 8, 8], x, like(x), *factor)


@nx.jit
def accumulate(x, total, doubled, factor):
    if (i := cuda.grid(1)) < x.size:
        total[i] += factor * x[i]
        doubled[i] = 2 * x[i]


def accumulated(x, total, factor):
    return nx.jax_call(accumulate.forall(x.size, 4), x, cuda.InOut(total), like(x), factor)


def by_jax(x, total, factor):
    return total + factor * x, 2 * x


@in_and_out_of_jit
def test_outputs_come_in_order_and_inputs_are_kept(transform):
    x, total = random(2, 10)
    before = np.array(total)
    assert_equal(transform(scaled)(x), 2 * x)
    assert_equal(transform(accumulated)(x, total, 3), by_jax(x, total, 3))
    assert_equal(total, before)


@in_and_out_of_jit
def test_one_array_as_an_input_and_in_out(transform):
    @nx.jit
    def running_sum(x, total):
        for i in range(1, x.size):
            total[i] += x[i - 1]

    def function(x):
        x = x + 1
        return nx.jax_call(running_sum[1, 1], x, cuda.InOut(x))

    x = random(6)
    assert_equal(transform(function)(x), (x + 1).at[1:].add(x[:-1] + 1))


@in_and_out_of_jit
@pytest.mark.parametrize("factor", [3, 0.5, True, np.int8(-3), np.float16(0.25)])
def test_numbers_may_be_pythons_or_traced(transform, factor):
    x = random(10)
    assert_equal(transform(scaled)(x, factor), x * factor)
    assert_equal(transform(scaled)(x, jnp.asarray(factor)), x * factor)
    assert_equal(transform(lambda x: scaled(x, factor))(x), x * factor)


@in_and_out_of_jit
def test_tuples_and_arrays_with_no_axes(transform):
    @nx.jit
    def kernel(pair, nested, nothing):
        nested[1][0][()] = pair.array[1, 0] * pair.factor + nested[0][()] + nested[1][1]

    def function(x, factor):
        total = jax.ShapeDtypeStruct((), x.dtype)
        arguments = Pair(x.T, factor), (cuda.In(x[0, 0]), (total, 100)), None
        return nx.jax_call(kernel[1, 1], *arguments)

    x = random(2, 3)
    assert_equal(transform(function)(x, jnp.int32(5)), x[0, 1] * 5 + x[0, 0] + 100)


def test_a_signature_converts_a_traced_number():
    @nx.jit("void(int32[::1], int64)")
    def high_half(out, number):
        out[0] = (number * number) >> 32

    result = nx.jax_call(high_half[1, 1], jax.ShapeDtypeStruct((1,), "int32"), jnp.int32(2**20))
    assert result.tolist() == [2**8]


def test_no_work():
    x = random(0)
    assert_equal(accumulated(x, x, 1), (x, x))
    assert_equal(jax.vmap(scaled)(random(0, 3)), random(0, 3))


@pytest.mark.parametrize("outer", [(0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0)])
@pytest.mark.parametrize("inner", [(0, 0, None), (0, None, 0), (None, 0, None)])
def test_nested_vmap(outer, inner):
    shapes = [
        (2,) * (first is not None) + (3,) * (second is not None) + shape
        for first, second, shape in zip(outer, inner, [(4,), (4,), ()], strict=True)
    ]
    arguments = [random(*shape) + n for n, shape in enumerate(shapes)]
    ours, theirs = (jax.vmap(jax.vmap(each, inner), outer) for each in (accumulated, by_jax))
    assert_equal(jax.jit(ours)(*arguments), theirs(*arguments))


def test_vmap_along_another_axis():
    x = random(5, 3)
    assert_equal(jax.vmap(scaled, 1, 1)(x), 2 * x)


def test_loops_pass_their_counter():
    rows, start = random(5, 4), random(4)

    def looped(step):
        scanned = jax.lax.scan(lambda total, row: step(row, total, 2), start, rows)
        return scanned, jax.lax.fori_loop(0, 5, lambda i, x: step(rows[i], x, i)[0], start)

    assert_equal(jax.jit(lambda: looped(accumulated))(), looped(by_jax))


def test_custom_vjp():
    tripled = jax.custom_vjp(lambda x: scaled(x, 3))
    tripled.defvjp(lambda x: (tripled(x), None), lambda _, gradient: (scaled(gradient, 3),))
    gradient, x = jax.grad(lambda x: (jax.checkpoint(tripled)(x) ** 2).sum()), random(2, 6)
    assert_equal(jax.jit(jax.vmap(gradient))(x), 18 * x)
    with pytest.raises(ValueError, match=r"cannot be differentiated|do not support JVP"):
        jax.grad(lambda x: scaled(x).sum())(x[0])
