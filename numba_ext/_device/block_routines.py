"""What only a finished kernel can settle, since a device function is compiled once for all callers.

A `BlockRoutine`, from `mathdx` or `mma`, needs the kernel to have one block size and a scratch
area. A `LateFunction`, as `block.sort` is, takes any block, but its code depends on the largest.
Our pipeline has a pass for both, and plain kernels get there through a patch.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from llvmlite import ir

from numba_ext._abi import LaunchNeeds, round_up
from numba_ext._device.emitter import Emitter
from numba_ext._errors import Error, checking_limits
from numba_ext._numba import llvm_modules, plain_kernels
from numba_ext._numba.api import Value, cgutils

READ_DYNAMIC_SIZE = "mov.u32 $0, %dynamic_smem_size;"
"""How numba-cuda, and the scratch area, ask for the size of dynamic shared memory."""

TILE_PREFIX = "__nx_mma_"
"""How the symbols of `mma.Tile` start. Each writes only the last array that it is given."""

SORT_PREFIX = "__nx_block_sort_"
"""How the symbols of `block.sort` start."""

MAX_STATIC = 48 << 10
"""The bytes of shared memory that a kernel may declare."""

SCRATCH = "__nx_scratch_of_a_python_kernel"
"""The function that gives the scratch area. Each routine calls it first."""

_ALIGNMENT = 16


class BlockRoutine:
    """An item to link, which the threads of a block call together."""

    feature: str
    """The public module that it is from."""
    owner: str
    """What messages call the object that it belongs to."""
    threads: int
    scratch_bytes: int
    """The shared memory it needs. All routines share it, so none can rely on what it left there."""


class LateFunction:
    """A request for a function that only the finished kernel can define.

    It reaches the kernel as an item to link, and is taken out again there.
    """

    @classmethod
    def define(
        cls, title: str, wanted: Sequence[Self], modules: Sequence[ir.Module], bound: int | None
    ) -> None:
        """Define them in the first module, for blocks of up to `bound` threads if that is given."""
        raise NotImplementedError


def scratch(emit: Emitter) -> Value:
    """Return the address of the block's scratch area, from a function that `fit` defines."""
    _finish_plain_kernels_too()
    return emit.call(SCRATCH, cgutils.voidptr_t)


def request(emit: Emitter, function: LateFunction) -> None:
    """Have `function` defined in every kernel that reaches this code."""
    _finish_plain_kernels_too()
    emit.link(function)


def define_late_functions(
    title: str, items: Sequence[object], modules: Sequence[ir.Module], bounds: Any
) -> list[LateFunction]:
    """Define those among `items` in the first module, and return them: they are not to link."""
    late = [item for item in items if isinstance(item, LateFunction)]
    limits = [routine.threads for routine in routines_among(items)] or _as_tuple(bounds)
    for kind in dict.fromkeys(type(each) for each in late):
        wanted = [each for each in late if type(each) is kind]
        kind.define(title, wanted, modules, limits[0] if limits else None)
    return late


def routines_among(items: Iterable[object]) -> list[BlockRoutine]:
    found = (item for item in items if isinstance(item, BlockRoutine))
    return sorted(found, key=lambda each: (each.threads, each.owner))


def scratch_bytes(routines: Iterable[BlockRoutine]) -> int:
    return round_up(max(1, *(each.scratch_bytes for each in routines)), _ALIGNMENT)


def fits_in_static(routines: Iterable[BlockRoutine], modules: Iterable[ir.Module]) -> bool:
    """Whether static shared memory has room for the scratch area beside the modules' arrays."""
    return _static_bytes(routines, modules) <= MAX_STATIC


def fit(
    title: str, kernel: ir.Function, routines: Sequence[BlockRoutine], bounds: Any, is_static: bool
) -> LaunchNeeds:
    """Require the routines' block size of a kernel, and define their scratch area.

    Unless `is_static`, the area follows the user's dynamic shared memory, and launches must add it.
    """
    first, size = routines[0], scratch_bytes(routines)
    _require_one_block_size(title, routines)
    _require_block(title, kernel, first, bounds)
    _define_scratch(kernel.module, size if is_static else None)
    reserved = 0 if is_static else size + _ALIGNMENT
    return LaunchNeeds(first.threads, reserved, first.owner, first.feature)


def _finish_plain_kernels_too() -> None:
    plain_kernels.take_over_launch_bounds((BlockRoutine, LateFunction), _finish_plain_kernel)


def _finish_plain_kernel(kernel: plain_kernels.PlainKernel) -> None:
    modules = list(dict.fromkeys([kernel.entry.module, *kernel.modules]))
    for item in define_late_functions(kernel.title, kernel.items, modules, kernel.launch_bounds):
        kernel.unlink(item)
    if routines_among(kernel.items):
        _fit_plain_kernel(kernel)
    else:
        kernel.set_launch_bounds()


def _fit_plain_kernel(kernel: plain_kernels.PlainKernel) -> None:
    """Do `fit` for a plain kernel, and raise if static shared memory cannot hold its scratch area.

    Its launches are numba-cuda's, which add no shared memory.
    """
    routines = routines_among(kernel.items)
    static = _static_bytes(routines, kernel.modules)
    fit(kernel.title, kernel.entry, routines, kernel.launch_bounds, is_static=True)
    if static > MAX_STATIC:
        largest = max(routines, key=lambda each: each.scratch_bytes)
        raise Error(
            f"{kernel.title} needs {static:,} B of shared memory, {scratch_bytes(routines):,} B of "
            f"it for {largest.owner}; cuda.jit allows {MAX_STATIC:,}. Use nx.jit, which allows "
            "all that the GPU has."
        )


def _as_tuple(bounds: Any) -> tuple[int, ...]:
    return (bounds,) if isinstance(bounds, int) else tuple(bounds or ())


def _static_bytes(routines: Iterable[BlockRoutine], modules: Iterable[ir.Module]) -> int:
    return scratch_bytes(routines) + llvm_modules.static_shared_bytes(modules)


@checking_limits()
def _require_one_block_size(title: str, routines: Sequence[BlockRoutine]) -> None:
    if len({each.threads for each in routines}) > 1:
        sizes = dict.fromkeys(f"{each.threads} for {each.owner}" for each in routines)
        raise Error(
            f"{title} needs different numbers of threads a block: {', '.join(sizes)}. "
            "Make them all with the same block_dim=."
        )


@checking_limits()
def _require_block(title: str, kernel: ir.Function, routine: BlockRoutine, bounds: Any) -> None:
    """Annotate the kernel so that the driver refuses any block but the routine's.

    PTX allows no upper bound beside this, so the one in `bounds` is only checked.
    """
    most, *others = _as_tuple(bounds) or (routine.threads,)
    if most < routine.threads:
        raise Error(
            f"{title} has launch_bounds={most}, but {routine.owner} needs {routine.threads} "
            "threads a block. Raise the bound, or change block_dim=."
        )
    if len(others) > 2:
        raise ValueError(f"Got {len(bounds)} launch bounds: {bounds}. Three are supported.")
    properties = {"reqntidx": routine.threads, "reqntidy": 1, "reqntidz": 1}
    properties.update(zip(("minctasm", "cluster_max_blocks"), others, strict=False))
    module = kernel.module
    annotations = cgutils.get_or_insert_named_metadata(module, "nvvm.annotations")
    for key, value in properties.items():
        annotations.add(module.add_metadata((kernel, key, cgutils.int32_t(value))))


def _define_scratch(module: ir.Module, static_size: int | None) -> None:
    """Define the area's function. With no size, the area follows the user's dynamic memory."""
    prototype = ir.FunctionType(cgutils.voidptr_t, [])
    function = cgutils.get_or_insert_function(module, prototype, SCRATCH)
    builder = ir.IRBuilder(function.append_basic_block())
    kind = ir.ArrayType(cgutils.int8_t, static_size or 0)
    area = cgutils.add_global_variable(module, kind, "__nx_block_shared", llvm_modules.SHARED_SPACE)
    area.align = _ALIGNMENT
    address = builder.addrspacecast(area, cgutils.voidptr_t)
    if static_size:
        area.initializer = ir.Constant(kind, ir.Undefined)
        builder.ret(address)
        return
    area.linkage = "external"
    emit, word = Emitter(None, builder), cgutils.int32_t
    users = emit.asm(READ_DYNAMIC_SIZE, "=r", word, pure=True)
    # Only a launch of the bare cubin can leave out what is reserved.
    with builder.if_then(builder.icmp_signed("<", users, word(0)), likely=False):
        emit.asm("trap;", "", ir.VoidType())
    offset = builder.and_(builder.add(users, word(_ALIGNMENT - 1)), word(-_ALIGNMENT))
    builder.ret(builder.gep(address, [offset]))
