"""`nx.jax_call`: what is checked when tracing, and what XLA and the driver are given."""

import math
import types

import numpy as np
import pytest
import tools
from numba import cuda

import numba_ext as nx
from numba_ext import block
from numba_ext.compiler.assumptions import Variant

jax = pytest.importorskip("jax")
jnp = jax.numpy
VECTOR = jax.ShapeDtypeStruct((8,), "float32")
DECLARED = "void(float32[::1], float32[::1], int16)"


def scale(x, out, factor=2):
    if (i := cuda.grid(1)) < out.size:
        out[i] = factor * x[i]


def count(x, out):
    cuda.atomic.add(x, 0, 1)


def trace(launch, arguments):
    return jax.make_jaxpr(lambda x: nx.jax_call(launch, *arguments(x)))(VECTOR)


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        (nx.jit(scale), lambda x: (VECTOR, x), "scale: 'out' is an input, but the kernel writes"),
        (nx.jit(DECLARED)(scale), lambda x: (VECTOR, x), "scale: 'out' is an input, but"),
        (nx.jit(count), lambda x: (x, VECTOR), "count: 'x' is an input, but"),
        (nx.jit(scale), lambda x: (x, x), "was given no output"),
        (nx.jit(scale), lambda x: (VECTOR,), "missing a required argument: 'out'"),
        (nx.jit(scale), lambda x: ([1.0], VECTOR), "'x' is a list"),
        (nx.jit(scale), lambda x: (x.astype("float8_e5m2fnuz"), VECTOR), "'x' has dtype float8"),
        (nx.jit(scale), lambda x: (x, VECTOR, jax.random.key(0)), "'factor' has dtype key"),
        (nx.jit(DECLARED)(scale), lambda x: (x.astype(int), VECTOR), r"'x' is int32\[::1\]"),
        (nx.jit(DECLARED)(scale), lambda x: (x, VECTOR, x[0]), "'factor' is float32, expected"),
        (nx.jit(DECLARED)(scale), lambda x: (x, VECTOR, x.argmax()), "outside the range of int16"),
        (nx.jit(scale, debug=True), lambda x: (x, VECTOR), "scale with debug=True"),
        (nx.jit(scale, extensions=[object()]), lambda x: (x, VECTOR), "scale with extensions="),
    ],
)
def test_a_mistake_is_named_when_tracing(kernel, arguments, message):
    with pytest.raises(TypeError, match=message):
        trace(kernel[1, 8], arguments)


def test_the_launch_paths_errors_are_raised_when_tracing():
    kernel = nx.jit(DECLARED)(scale)
    with pytest.raises(OverflowError, match="'factor' is 70000, outside the range of int16"):
        trace(kernel[1, 8], lambda x: (x, VECTOR, 70_000))
    for launch in (kernel[1, 2048], kernel.forall(8, 2048)):
        with pytest.raises(nx.LaunchError, match="2,048 threads a block"):
            trace(launch, lambda x: (x, VECTOR))
    for launch in (kernel, cuda.jit(scale)[1, 8]):
        with pytest.raises(TypeError, match=r"takes kernel\[grid, block\]"):
            trace(launch, lambda x: (x, VECTOR))


def test_a_traced_number_among_star_arguments_or_before_a_keyword():
    def with_star(out, *rest):
        out[0] = rest[0] + rest[1]

    def with_keyword(out, first, second, *, third=3):
        out[0] = first + second + third

    for function in (with_star, with_keyword):
        traced = trace(nx.jit(function)[1, 1], lambda x: (VECTOR, x[0], 2))
        assert "numba_ext_launch" in str(traced)


def test_a_new_output_has_the_dtype_that_jax_gives_it():
    kernel = nx.jit(scale)
    trace(kernel[1, 8], lambda x: (np.ones(8), jax.ShapeDtypeStruct((8,), "float64")))
    assert [str(each.dtype) for each in kernel.signatures[0][:2]] == ["float32"] * 2


def test_a_batch_is_one_call_with_no_callback_and_no_copies_of_an_input():
    kernel = nx.jit(scale)
    function = jax.vmap(lambda x, factor: nx.jax_call(kernel[1, 8], x, VECTOR, factor), (None, 0))
    text = jax.jit(function).lower(VECTOR, jnp.ones(100)).as_text()
    (call,) = (line for line in text.splitlines() if "custom_call" in line)
    assert "@numba_ext_launch" in call
    assert call.endswith("(tensor<8xf32>, tensor<100xf32>) -> tensor<100x8xf32>")


def test_on_the_cpu_the_handler_says_that_it_needs_a_gpu():
    kernel, x = nx.jit(scale), jax.device_put(np.ones(8, "float32"), jax.devices("cpu")[0])
    with pytest.raises(Exception, match=r"scale is not loaded on this device\. nx\.jax_call runs"):
        nx.jax_call(kernel[1, 8], x, VECTOR).block_until_ready()


def test_under_shard_map_outputs_vary_as_the_inputs_do():
    code = """
    import jax, numba_ext as nx
    from numba import cuda
    from jax.sharding import PartitionSpec as P

    @nx.jit
    def kernel(x, shared, out):
        out[0] = shared[0] = x[0]

    def function(x, shared):
        outputs = nx.jax_call(kernel[1, 1], x, cuda.InOut(shared), jax.ShapeDtypeStruct((3,), int))
        return [jax.lax.psum(each, "i") for each in outputs]

    mesh = jax.sharding.Mesh(jax.devices(), ["i"])
    mapped = jax.shard_map(function, mesh=mesh, in_specs=(P("i"), P()), out_specs=[P(), P()])
    print(jax.make_jaxpr(mapped)(jax.numpy.ones(4), jax.numpy.ones(5)))
    """
    output = tools.python(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert "f32[5]{V:i}" in output or "f32[5]{i}" in output
    assert "i32[3]{V:i}" in output or "i32[3]{i}" in output


def test_the_cache_tells_apart_kernels_with_traced_numbers(empty_cache):
    def build(amount):
        @nx.jit(cache=True)
        def add(out, number):
            out[0] = number + amount

        trace(add[1, 1], lambda x: (VECTOR, x.argmax()))
        (kernel,) = add.overloads.values()
        (loading,) = kernel.loading_kernels.values()
        return loading.first_build.from_cache, str(amount) in loading.first_build.ptx

    assert [build(each) for each in (12345, 54321, 12345)] == [(0, 1), (0, 1), (1, 1)]


@pytest.mark.gpu
def test_shard_map_on_the_gpu():
    kernel, spec = nx.jit(scale), jax.sharding.PartitionSpec("i")
    mapped = jax.shard_map(
        lambda x: nx.jax_call(kernel[1, 8], x, VECTOR),
        mesh=jax.sharding.Mesh(jax.devices(), ["i"]),
        in_specs=spec,
        out_specs=spec,
    )
    x = jnp.arange(8.0 * jax.device_count())
    assert jax.jit(mapped)(x).tolist() == mapped(x).tolist() == (2 * x).tolist()


@pytest.mark.gpu
def test_a_donated_array_is_updated_in_place():
    kernel = nx.jit(scale)
    update = jax.jit(lambda x, y: nx.jax_call(kernel[1, 8], x, cuda.InOut(y)), donate_argnums=1)
    x, y = jnp.ones(8), jnp.zeros(8)
    address = y.unsafe_buffer_pointer()
    result = update(x, y)
    assert (result.tolist(), result.unsafe_buffer_pointer()) == ([2] * 8, address)


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [1, jnp.float32])
def test_large_shared_memory_collectives_and_linked_code(offset):
    source = 'extern "C" __device__ float first(const float *x) { return *x; }'
    first = nx.Library.from_source(source).declare("first", "float32(float32[::1])")

    @nx.jit
    def kernel(x, out, offset):
        room = cuda.shared.array(0, np.float32)
        room[room.size - 1 - cuda.threadIdx.x] = first(x) + offset
        cuda.syncthreads()
        out[cuda.threadIdx.x] = block.sum(room[room.size - 8 + cuda.threadIdx.x]) + room.size

    x, offset = jnp.full(8, 2.0), offset(1) if callable(offset) else offset
    assert nx.jax_call(kernel[1, 8, 0, 200_000], x, VECTOR, offset).tolist() == [50_024] * 8
    with pytest.raises(nx.LaunchError, match=r"needs 4.*B of shared memory"):
        trace(kernel[1, 8, 0, 400_000], lambda x: (x, VECTOR, 1))
    with pytest.raises(TypeError, match="with a stream"):
        trace(kernel[1, 8, cuda.stream()], lambda x: (x, VECTOR, 1))


@pytest.mark.gpu
def test_a_cooperative_grid():
    @nx.jit
    def reverse(out):
        out[cuda.blockIdx.x] = cuda.blockIdx.x
        cuda.cg.this_grid().sync()
        value = out[out.size - 1 - cuda.blockIdx.x]
        cuda.cg.this_grid().sync()
        out[cuda.blockIdx.x] = value

    assert nx.jax_call(reverse[8, 1], VECTOR).tolist() == [*range(7, -1, -1)]
    with pytest.raises(nx.LaunchError, match="blocks in a cooperative launch"):
        trace(reverse[10**6, 1], lambda _: (VECTOR,))


@pytest.mark.gpu
def test_a_variant_runs_only_where_its_assumptions_hold():
    @nx.jit
    def kernel(x, out, start):
        out[0] = x[(start + cuda.grid(1)) % 7]

    def variants():
        return {each.variant for each in next(iter(kernel.overloads.values()))._loaded.values()}

    x = jnp.arange(8.0)
    assert nx.jax_call(kernel[1, 1], x, VECTOR, 3)[0] == 3
    assert variants() == {Variant.DISJOINT}
    for start in (-1, 2**40):
        assert nx.jax_call(kernel[1, 1], x, VECTOR, start)[0] == start % 7
    assert nx.jax_call(kernel[1, 1], x, VECTOR, jnp.int32(-1))[0] == 6
    assert Variant.GENERAL in variants()


@pytest.mark.parametrize(("size", "alignment"), [(5, 4), (6, 8), (8, 16)])
def test_a_made_up_address_is_only_as_aligned_as_the_items_of_a_batch(size, alignment):
    from numba_ext.interop.xla import _plans

    operand = types.SimpleNamespace(shape=(size,), dtype=np.dtype("f4"))
    assert math.gcd(_plans._array_for(operand, 2**48).address, 16) == alignment


@pytest.mark.gpu
def test_a_chain_in_a_command_buffer_follows_its_arguments():
    kernel = nx.jit(scale)

    def chain(x, factor):
        for _ in range(12):
            x = nx.jax_call(kernel[1, 8], x, VECTOR, factor)
        return x

    compiled = jax.jit(chain)
    results = [compiled(jnp.full(8, float(n)), 1 + n % 2) for n in range(6)]
    assert [each[0] for each in results] == [n * (1 + n % 2) ** 12 for n in range(6)]


@pytest.mark.gpu
def test_a_launch_that_the_driver_refuses_raises(monkeypatch):
    from numba_ext.runtime import _limits

    monkeypatch.setattr(_limits, "reserve_shared", lambda *_: None)
    kernel, x = nx.jit(scale), jnp.ones(8)
    with pytest.raises(Exception, match="scale was refused by the driver: CUDA_ERROR_INVALID"):
        nx.jax_call(kernel[1, 8, 0, 10**6], x, VECTOR).block_until_ready()
    assert nx.jax_call(kernel[1, 8], x, VECTOR).tolist() == [2] * 8


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float16", "complex64"])
def test_dtypes(dtype):
    @nx.jit
    def kernel(x, out, number):
        out[0], out[1] = x[1], number

    x = jnp.arange(3).astype(dtype)
    assert nx.jax_call(kernel[1, 1], x, cuda.InOut(x), x[2]).tolist() == [x[1], x[2], x[2]]
