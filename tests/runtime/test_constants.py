"""Constants and Python floats on the host: their values, types, signatures and pickles."""

import ast
import collections
import enum
import functools
import math
import pickle
import re

import ml_dtypes
import numpy as np
import pytest
import tools
from cuda.core import LaunchConfig
from numba import cuda
from numba.cuda import types

import numba_ext as nx
from numba_ext._numba.constant_type import ConstantType, constant_parameters, exact_key
from numba_ext._numba.constant_values import constant_type_of, plain_constant
from numba_ext._numba.weak_float import weak_float

Tile = collections.namedtuple("Tile", "rows columns")
VECTOR = types.float32[::1]
WIDTH = 48


class Mode(enum.Enum):
    ADD, SUBTRACT = 1, 2


class Size(enum.IntEnum):
    ONE = 1


def fill(x, value: nx.Constant = 7):
    x[0] = value


def ignore(x, value: nx.Constant):
    x[0] = 1


def chosen(kernel, *args, **kwargs):
    from numba_ext.runtime.arguments import readers  # The simulator lacks these.
    from numba_ext.runtime.choosing import kernel_for

    parameters = kernel._parameters
    values = parameters.with_constants(parameters.values(args, kwargs))
    return kernel_for(kernel, list(map(readers.resolve, values)))


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (np.uint8(3), 3),
        (np.True_, True),
        (np.float32(0.5), np.float32(0.5)),
        (np.float64(0.5), np.float64(0.5)),
        (ml_dtypes.bfloat16(0.5), ml_dtypes.bfloat16(0.5)),
        (type("Real", (float,), {})(2), 2.0),
        (np.str_("relu"), "relu"),
        (Mode.ADD, Mode.ADD),
        (np.dtype("f4"), np.float32),
        (np.longlong, np.int64),
        (types.float16, np.float16),
        (types.boolean, np.bool_),
        (ml_dtypes.bfloat16, types.bfloat16),
        (np.dtype(ml_dtypes.bfloat16), types.bfloat16),
        (Tile(np.int32(2), (types.int8, ())), Tile(2, (np.int8, ()))),
    ],
    ids=str,
)
def test_a_value_is_made_plain(given, plain):
    assert exact_key(plain_constant(given)) == exact_key(plain)
    assert pickle.loads(pickle.dumps(constant_type_of(given))) is ConstantType(plain)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_a_dtype_is_the_same_from_every_library(library):
    module = pytest.importorskip(library)
    for dtype in np.float32, np.uint8, np.complex64, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2:
        assert constant_type_of(getattr(module, dtype.__name__)) == constant_type_of(dtype)
    with pytest.raises(TypeError, match="a constant's dtype must be a number's"):
        plain_constant(module.float8_e4m3fnuz)


def test_values_that_compare_equal_are_compiled_apart_and_nan_only_once():
    kernel, x = nx.jit(ignore), np.zeros(1)
    values = [1, 1.0, True, Size.ONE, np.float32(1), np.float64(1), "1", 0.0, -0.0, (1,), (1.0,)]
    values += [(1, 2), Tile(1, 2), math.nan, np.float32("nan")]
    kernels = [chosen(kernel, x, value) for value in values]
    assert len(set(kernels)) == len(values)
    assert chosen(kernel, x, value=-float("nan")) is kernels[-2]
    assert chosen(kernel, x, np.int8(1)) is kernels[0]
    assert all(each.parameters[1].fields == () for each in kernels)


@pytest.mark.simulator
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (None, TypeError, "is None, but a constant is an int, a bool, a float"),
        ([1], TypeError, "is a list, but"),
        ((1, {}), TypeError, "holds a dict, but"),
        (1j, TypeError, "is a complex, but"),
        (np.ones(()), TypeError, "is a ndarray, but"),
        (np.timedelta64(1, "s"), TypeError, "is a timedelta64, but"),
        (np.longdouble(1), TypeError, "is a longdouble, but"),
        (float, TypeError, "is the type float, but"),
        (np.floating, TypeError, "is the type floating, but"),
        (VECTOR, TypeError, "is the type array"),
        (np.dtype(">f4"), TypeError, "is the dtype >f4, but"),
        (np.dtype("i4,i4"), TypeError, "is the dtype"),
        (2**64, OverflowError, "is 18446744073709551616, which fits neither"),
    ],
    ids=str,
)
def test_any_other_value_is_refused_by_name(value, error, message):
    with pytest.raises(error, match=f"^ignore: 'value' {message}"):
        nx.jit(ignore)[1, 1](np.zeros(1), value)


@pytest.mark.parametrize(
    ("annotation", "is_constant"),
    [
        *((x, True) for x in ("nx.Constant", "'nx.Constant'", "Alias", "a_local_name.Constant")),
        *((x, False) for x in ("ast.Constant", "int", "nx.jit", "WIDTH.Constant", "1 / 0", 5)),
    ],
)
def test_an_annotation_that_is_text(annotation, is_constant):
    scope = {"nx": nx, "ast": ast, "Alias": nx.Constant, "WIDTH": WIDTH, "__name__": "__main__"}
    exec(f"def kernel(x, n: {annotation!r}) -> 'nx.Constant': pass", scope)
    expected = {"n"} if is_constant else set()
    assert constant_parameters(scope["kernel"]) == expected
    assert pickle.loads(pickle.dumps(nx.jit(scope["kernel"])))._parameters.constants == expected


def test_a_wrapper_has_only_the_constants_among_its_own_parameters():
    assert constant_parameters(functools.wraps(fill)(lambda *args: None)) == set()
    assert constant_parameters(functools.wraps(fill)(lambda y, value: None)) == {"value"}


def test_star_arguments_are_not_constants():
    def kernel(*sizes: nx.Constant):
        pass

    with pytest.raises(TypeError, match=r"kernel: '\*sizes' cannot be a constant"):
        nx.jit(kernel)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("4096", 4096),
        ("-0.0", -0.0),
        ("nan", math.nan),
        ("float32(0.5)", np.float32(0.5)),
        ("'relu'", "relu"),
        ("float16", np.float16),
        ("np.int8", np.int8),
        ("bfloat16", types.bfloat16),
        ("float8_e5m2", ml_dtypes.float8_e5m2),
        ("(WIDTH, True)", (48, True)),
        ("Tile(2, Mode.ADD)", Tile(2, Mode.ADD)),
    ],
)
def test_a_signature_has_the_value_in_its_place(text, value):
    wanted = constant_type_of(value)
    forms = f"void(float32[::1], {text})", (VECTOR, value), types.void(VECTOR, value)
    kernel = nx.jit(list(forms))(ignore)
    assert kernel.signatures == [(VECTOR, wanted)]
    assert nx.compile(ignore, f"float32[::1], {text}").parameters[1].type == wanted
    assert pickle.loads(pickle.dumps(kernel)).signatures == kernel.signatures
    spelled = str(wanted).removeprefix("Constant")
    assert kernel._parse(f"float32[::1], {spelled}")[0][1] == wanted


def test_a_signature_of_one_constant_and_one_of_a_device_function():
    def alone(n: nx.Constant):
        pass

    def times(x, n: nx.Constant):
        return x * n

    assert nx.compile(alone, "void(3)").parameters[0].type == ConstantType(3)
    ptx = nx.compile(times, "int64(int64, 12345)").ptx
    assert "12345" in ptx
    assert len(re.findall(r"\.param \.b64 times_param", ptx)) == 1


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("void(float32[::1])", "has 2 parameters, but the signature has 1; a constant's value"),
        ("void(float32[::1], int8[:])", "fill: 'value' is the type array"),
        ("void(4, 4)", "fill: 'x' has the value 4 in the signature; give a type, or annotate"),
        ("void(float32[::1], LENGTH)", "cannot read the signature.*LENGTH"),
    ],
)
def test_a_mistake_in_a_signature(signature, message):
    with pytest.raises(TypeError, match=message):
        nx.compile(fill, signature)


def test_specialising_fixes_the_value():
    x = np.zeros(1, np.float32)
    special = nx.jit(fill).specialize(x, np.int8(5))
    assert chosen(special, x, 5).argtypes == (VECTOR, ConstantType(5))
    with pytest.raises(TypeError, match=r"'value' is Constant\(7\), expected Constant\(5\)"):
        chosen(special, x)


def test_a_pickle_from_a_script_with_text_for_annotations(tmp_path):
    stored = str(tmp_path / "kernel.pickle")
    tools.python(f"""
    from __future__ import annotations
    import enum, pathlib, pickle
    from numba_ext import Constant as Fixed, jit

    class Mode(enum.Enum):
        ADD = 1

    def make(step):
        @jit("void(int64[::1], Mode.ADD, 2)")
        def kernel(x, mode: Fixed, count: Fixed):
            x[0] += step * count if mode == Mode.ADD else 0
        return kernel

    pathlib.Path({stored!r}).write_bytes(pickle.dumps(make(3)))
    """)
    kernel = pickle.loads((tmp_path / "kernel.pickle").read_bytes())
    assert kernel._parameters.constants == {"mode", "count"}
    assert list(map(str, kernel.signatures[0][1:])) == ["Constant(Mode.ADD)", "Constant(2)"]


def test_stored_types_keep_opening():
    """Pickled signatures name these modules."""
    stored = b"(cnumba_ext._numba.constant_type\nConstantType\n(I4\ntR"
    stored += b"cnumba_ext._numba.float8\nFloat8\n(Vfloat8_e5m2\ntR"
    stored += b"cnumba_ext._numba.weak_float\nWeakFloat\n)Rt."
    assert list(map(str, pickle.loads(stored))) == ["Constant(4)", "float8_e5m2", "float"]


def idle(a, b, c=0.5):
    pass


def test_only_pythons_floats_are_weak_and_only_when_asked():
    values = (1.0, np.float64(1), 1), Tile(2.0, 3.0)
    kernel = nx.jit(idle, keep_float32=True)
    mixed, named, default = chosen(kernel, *values).argtypes
    assert list(mixed) == [weak_float, types.float64, types.int64]
    assert (named.dtype, default) == (weak_float, weak_float)
    assert kernel.specialize(*values, 0.5).signatures == [(mixed, named, default)]
    assert chosen(nx.jit(idle), *values).argtypes[2] == types.float64


def test_a_signature_means_what_it_says_under_keep_float32():
    signatures = ["void(float32, float32, float32)", "void(float64, float64, float64)"]
    kernel = nx.jit(signatures, keep_float32=True)(idle)
    assert chosen(kernel, 1.0, 2.0).argtypes == (types.float64,) * 3
    compiled = nx.compile(idle, "void(float, float32, float64)", keep_float32=True)
    assert [x.type for x in compiled.parameters] == [weak_float, types.float32, types.float64]
    assert [x.fields[0].dtype.name for x in compiled.parameters] == [
        "float64",
        "float32",
        "float64",
    ]


def test_keep_float32_is_pickled_only_if_it_is_on():
    assert b"keep_float32" not in pickle.dumps(nx.jit(idle))
    kernel = nx.jit("void(float, int8, float)", keep_float32=True)(idle)
    loaded = pickle.loads(pickle.dumps(kernel))
    assert loaded._options.keep_float32
    assert loaded.signatures == [(weak_float, types.int8, weak_float)]


@pytest.mark.simulator
@pytest.mark.gpu
def test_every_way_to_launch():
    kernel, x = nx.jit(fill), cuda.to_device(np.zeros(1))
    launches = [
        lambda value: kernel[1, 1](x, value),
        lambda value: kernel[1, 1](value=value, x=x),
        lambda value: kernel.forall(1)(x, value),
        lambda value: nx.launch(None, LaunchConfig(grid=1, block=1), kernel, x, value),
    ]
    for launch in launches:
        for value in 3, 0.0, -0.0:
            launch(value)
            assert repr(x.copy_to_host().item()) == repr(float(value))
    kernel[1, 1](x)
    assert x.copy_to_host() == 7


@pytest.mark.simulator
@pytest.mark.gpu
def test_signatures_choose_by_value_and_refuse_any_other():
    kernel, x = nx.jit(["void(float32[::1], 1)", "void(float32[::1], 7)"])(fill), np.zeros(1, "f4")
    kernel[1, 1](x)
    assert x == 7
    with pytest.raises(TypeError, match=r"'value' is Constant\(True\), expected Constant\(1\)"):
        kernel[1, 1](x, True)


class Doubling:
    def prepare_args(self, numba_type, value, **_):
        return numba_type, 2 * value if isinstance(value, int) else value


@pytest.mark.simulator
@pytest.mark.gpu
def test_an_argument_handler_does_not_see_a_constant():
    @nx.jit("void(float64[::1], int64, 100)", extensions=[Doubling()])
    def kernel(x, handled, fixed: nx.Constant):
        x[0] = handled + fixed

    x = np.zeros(1)
    kernel[1, 1](x, 1, 100)
    assert x == 102
    with pytest.raises(TypeError, match=r"'fixed' is Constant\(5\), expected"):
        kernel[1, 1](x, 1, 5)


def test_signatures_with_handlers_or_conversions_are_still_chosen_by_value():
    signatures = [f"void({kind}, {n})" for n in (1, 2) for kind in ("float32", "float64")]

    def kernel(number, n: nx.Constant):
        pass

    for extensions in [], [Doubling()]:
        declared = nx.jit(signatures, extensions=extensions)(kernel)
        assert chosen(declared, 0.5, 2).argtypes == (types.float64, ConstantType(2))


@pytest.mark.simulator
@pytest.mark.gpu
def test_a_constant_that_is_keyword_only():
    @nx.jit
    def kernel(x, *rest, scale: nx.Constant = 2):
        x[0] = scale * rest[1]

    x = np.zeros(1)
    kernel[1, 1](x, 1, 5, scale=np.int8(100))
    assert x == 500


@pytest.mark.simulator
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(types.float16, 1.2998046875), (ml_dtypes.bfloat16, 1.296875), (ml_dtypes.float8_e5m2, 1.25)],
    ids=str,
)
def test_a_dtype_converts_and_allocates(dtype, expected):
    x = np.array([1.3, 0], np.float32)
    nx.jit(round_to)[1, 1](x, dtype)
    assert x.tolist() == [expected] * 2


def round_to(x, dtype: nx.Constant):
    held = cuda.local.array(1, dtype)
    held[0] = x[0]
    x[1] = dtype(x[0])
    x[0] = held[0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2"])
def test_a_dtype_compiles(dtype):
    assert "cvt.rn." in nx.compile(round_to, f"void(float32[::1], {dtype})", "sm_90").ptx


@pytest.mark.simulator
def test_the_simulators_bfloat16_equals_every_spelling():
    @nx.jit
    def kernel(x, out, dtype: nx.Constant):
        for n, other in enumerate((types.bfloat16, ml_dtypes.bfloat16, x.dtype, np.float16)):
            out[n] = dtype == other, other == dtype, not dtype != other  # noqa: SIM202

    out = np.zeros((4, 3), bool)
    kernel[1, 1](np.zeros(1, ml_dtypes.bfloat16), out, types.bfloat16)
    assert out.tolist() == [[True] * 3] * 3 + [[False] * 3]
