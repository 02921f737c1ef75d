"""What code that runs while a kernel compiles may use, of Python, NumPy and Numba.

That code is an overload's or intrinsic's Python side, and all that it calls. Each thing here gives
an answer that depends only on its arguments and on versions, which the key has. Whatever is not
listed makes a kernel uncacheable, so a gap costs time and never gives stale code.
"""

import functools
from typing import Any

import numpy as np

from numba_ext._toolchain.inert import is_a, of_class
from numba_ext._toolchain.store import Uncacheable

# These count with their submodules. Numba's are under both numba.core and numba.cuda.
_MODULES = """_bisect _collections _collections_abc _struct bisect cmath collections copy
    dataclasses enum fractions itertools llvmlite.ir math numbers re reprlib struct textwrap
    numba.cpython numba.np.arrayobj numba.np.unsafe numpy.fft numpy.polynomial
    numba_ext._device numba_ext._errors numba_ext._inline_ptx numba_ext.atomic numba_ext.block
    numba_ext.cluster numba_ext.linking numba_ext.mathdx numba_ext.memory numba_ext.mma
    numba_ext._block_math numba_ext.warp"""
_NUMBA_MODULES = """_internal bf16 cache_hints cg cgutils core.errors core.imputils core.ir
    core.ir_utils core.rewrites cpython cudadecl cudadrv.linkable_code cudaimpl datamodel
    decorators errors extending fp8 fp16 imputils intrinsics ir libdevice models np.arrayobj
    np.numpy_support np.unsafe nvvmutils printimpl random rewrites stubs types typing
    vector_types"""
_NAMES = {
    "abc": "ABC ABCMeta abstractmethod",
    "argparse": "Namespace",
    "builtins": """EllipsisType NoneType NotImplementedType abs all any ascii bin bool bytearray
        bytes callable chr classmethod code complex dict divmod ellipsis enumerate filter float
        format frozenset function hex int isinstance issubclass iter len list map mappingproxy max
        min module next object oct ord pow print property range repr reversed round set slice
        sorted staticmethod str sum super tuple type zip""",
    "_operator": """abs add and_ concat contains countOf delitem eq floordiv ge getitem gt iadd iand
        ifloordiv ilshift imatmul imod imul index indexOf inv invert ior ipow irshift is_ is_not
        isub itruediv ixor le lshift lt matmul mod mul ne neg not_ or_ pos pow rshift setitem sub
        truediv truth xor""",
    "operator": "itemgetter",
    "contextlib": "ExitStack contextmanager nullcontext suppress",
    "copyreg": "__newobj__ __newobj_ex__ _reconstructor",
    "functools": "_lru_cache_wrapper cache cached_property lru_cache partial reduce wraps",
    "_functools": "reduce",
    "logging": "Logger RootLogger critical debug error exception info warning",
    "string": "Template capwords",
    "types": "GenericAlias SimpleNamespace UnionType",
    "typing": """Any Generic NamedTuple Protocol TypeVar _CallableGenericAlias _CallableType
        _GenericAlias _LiteralGenericAlias _LiteralSpecialForm _SpecialForm _SpecialGenericAlias
        _TupleType _UnionGenericAlias cast Callable Dict List Literal Optional Sequence Tuple
        Union""",
    "_warnings": "warn",
    "numpy": """all allclose amax amin any append arange argmax argmin argsort around array
        array_equal asarray ascontiguousarray asfortranarray astype bincount broadcast_shapes
        broadcast_to can_cast clip concatenate convolve copy count_nonzero cross cumprod cumsum diag
        diff dot dtype eye finfo flip frombuffer full full_like hstack identity iinfo imag interp
        isclose iscomplexobj isscalar issubdtype linspace logspace max mean median meshgrid min
        min_scalar_type ndarray ndenumerate ndim ndindex nonzero ones ones_like outer pad polyval
        prod promote_types ravel real recarray repeat reshape result_type roll round searchsorted
        shape sinc size sort stack std sum take tile trace transpose tril triu ufunc unique var
        vstack where zeros zeros_like
        bartlett blackman empty empty_like hamming hanning kaiser""",
    "numpy.linalg": "cholesky det inv norm solve",
    "numpy.rec": "recarray",
    "numba.core.registry": "CPUDispatcher",
    "numba.cuda.compiler": "ExternFunction",
    "numba.cuda.dispatcher": "CUDADispatcher",
    "numba.cuda.misc.special": "literal_unroll literally",
    "numba.misc.special": "literal_unroll literally",
    "numba.np.numpy_support": "as_dtype carray farray from_dtype is_nonelike type_can_asarray",
    "numba_ext": "Error Library LinkError inline_ptx jit",
}
# The key has only a summary of these classes' objects, which covers these methods and properties.
_COMPUTED = {
    "ndarray": """T all any argmax argmin argsort astype clip conj copy cumprod cumsum data dot
        dtype fill flat flatten imag item itemsize max mean min nbytes ndim nonzero prod ravel real
        repeat reshape round shape size squeeze std strides sum take tobytes tolist transpose var
        view""",
    "Dispatcher": "call compile_device get_call_template get_compile_result",
    "CUDADispatcher": "call compile_device get_call_template get_compile_result",
    "Library": "architectures declare from_bytes from_source kind",
    "LinkableCode": "data default_name kind name",
    "ObjectCode": "name",
    "Logger": "critical debug error exception info log warning",
    "_lru_cache_wrapper": "",
    "_Intrinsic": "",
}


def require(name: str, value: Any) -> None:
    """Raise Uncacheable unless host code may use `value`, whose name is "module:qualname"."""
    if not (_is_listed(name) or _is_of_a_listed_kind(name, value)):
        label = name.replace(":", ".")
        raise Uncacheable(f"is {label}, which is not known to give the same result every time")


@functools.cache
def _is_listed(name: str) -> bool:
    module, _, path = name.partition(":")
    is_whole = f"{module}.".startswith(_whole_modules())
    return is_whole or path.partition(".")[0] in _NAMES.get(module, "").split()


@functools.cache
def _whole_modules() -> tuple[str, ...]:
    numbas = (f"numba.{x}.{y}" for x in ("core", "cuda") for y in _NUMBA_MODULES.split())
    return tuple(f"{module}." for module in (*_MODULES.split(), *numbas))


def _is_of_a_listed_kind(name: str, value: Any) -> bool:
    """Whether it is a ufunc, one of NumPy's types of number, or a built-in exception."""
    if not is_a(value, type):
        return is_a(value, np.ufunc)
    if name.startswith("builtins:"):
        return issubclass(value, BaseException)
    # A datetime64 can be made from "now".
    return issubclass(value, np.generic | np.dtype) and value is not np.datetime64


def computed_attributes(kind: type) -> list[str] | None:
    """Return the methods and properties that the key covers, or None if it covers all of them."""
    names = (of_class(base, "__name__") for base in of_class(kind, "__mro__"))
    return next((_COMPUTED[name].split() for name in names if name in _COMPUTED), None)
