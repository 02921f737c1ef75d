"""Fitting a kernel to the routines that its whole block calls: one block size, one scratch area.

A device function is compiled once for all its callers, so only the finished kernel can settle
these. Numba has no hook there, so this wraps the last step of every way to make a kernel.
"""

import copy
import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.cudadrv import nvvm

from numba_ext._errors import Error
from numba_ext._numba import frontend
from numba_ext._numba.block_needs import SCRATCH, BlockNeeds, set_needs
from numba_ext._numba.calls import Emitter
from numba_ext._numba.linkables import StockLinkable
from numba_ext._numba.names import Value, cgutils

_ALIGNMENT = 16
_MAX_STATIC = 48 << 10
_READ_SIZE = "mov.u32 $0, %dynamic_smem_size;"


class BlockRoutine:
    """An item to link, which the threads of a block call together."""

    owner: str
    threads: int
    scratch_bytes: int
    """Of shared memory. Nothing is kept there between calls, so all routines use the same."""


def scratch(emit: Emitter) -> Value:
    """The address of the block's scratch area."""
    return emit.call(SCRATCH, cgutils.voidptr_t)


def _fit(kernel: ir.Function, library: Any, is_ours: bool, launch_bounds: Any) -> None:
    routines = _routines(library)
    name = library.name.rpartition(".")[2]
    threads = _one_block_size(name, routines)
    _require_block(name, kernel, routines[0], launch_bounds)

    largest = max(routines, key=lambda each: each.scratch_bytes)
    size = max(-(-largest.scratch_bytes // _ALIGNMENT), 1) * _ALIGNMENT
    static = size + _static_bytes(library)
    if static > _MAX_STATIC and not is_ours:
        raise Error(
            f"{name} needs {static:,} B of shared memory, {size:,} B of it for {largest.owner}; "
            f"cuda.jit allows {_MAX_STATIC:,}. Use nx.jit, which allows all that the GPU has."
        )
    # How much static shared memory a user's library has is not known before the link.
    has_library = any(
        isinstance(item, StockLinkable) and not isinstance(item, BlockRoutine)
        for item in library._linking_files
    )
    is_dynamic = static > _MAX_STATIC or (is_ours and has_library)
    _define_scratch(kernel.module, None if is_dynamic else size)
    reserved = size + _ALIGNMENT if is_dynamic else 0
    if reserved:
        _hide_from_user(library, reserved, {})
    set_needs(library, BlockNeeds(threads, reserved, routines[0].owner))


def _routines(library: Any) -> list[BlockRoutine]:
    found = (item for item in library._linking_files if isinstance(item, BlockRoutine))
    return sorted(found, key=lambda each: (each.threads, each.owner))


def _one_block_size(name: str, routines: Sequence[BlockRoutine]) -> int:
    if len({each.threads for each in routines}) > 1:
        sizes = dict.fromkeys(f"{each.threads} for {each.owner}" for each in routines)
        raise Error(
            f"{name} needs different numbers of threads a block: {', '.join(sizes)}. "
            "Make them all with the same block_dim=."
        )
    return routines[0].threads


def _require_block(name: str, kernel: ir.Function, routine: BlockRoutine, bounds: Any) -> None:
    """The driver then refuses any other block. PTX does not allow an upper bound beside this."""
    most, *others = (bounds,) if isinstance(bounds, int) else bounds or (routine.threads,)
    if most < routine.threads:
        raise Error(
            f"{name} has launch_bounds={most}, but {routine.owner} needs {routine.threads} "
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


def _static_bytes(library: Any) -> int:
    """Of the Python code's shared arrays, with the most padding that they could need."""
    layout = binding.create_target_data(nvvm.NVVM().data_layout)
    return sum(
        variable.value_type.get_abi_size(layout) + (variable.align or 1) - 1
        for module in dict.fromkeys(library.modules)
        for variable in module.global_values
        if getattr(variable, "addrspace", 0) == nvvm.ADDRSPACE_SHARED
    )


def _define_scratch(module: ir.Module, static_size: int | None) -> None:
    """With no size, it follows the user's dynamic shared memory."""
    prototype = ir.FunctionType(cgutils.voidptr_t, [])
    function = cgutils.get_or_insert_function(module, prototype, SCRATCH)
    builder = ir.IRBuilder(function.append_basic_block())
    kind = ir.ArrayType(cgutils.int8_t, static_size or 0)
    area = cgutils.add_global_variable(module, kind, "__nx_block_shared", nvvm.ADDRSPACE_SHARED)
    area.align = _ALIGNMENT
    address = builder.addrspacecast(area, cgutils.voidptr_t)
    if static_size:
        area.initializer = ir.Constant(kind, ir.Undefined)
        builder.ret(address)
        return
    area.linkage = "external"
    emit, word = Emitter(None, builder), cgutils.int32_t
    users = emit.asm(_READ_SIZE, "=r", word, pure=True)
    # Only a launch of the bare cubin can leave out what is reserved.
    with builder.if_then(builder.icmp_signed("<", users, word(0)), likely=False):
        emit.asm("trap;", "", ir.VoidType())
    offset = builder.and_(builder.add(users, word(_ALIGNMENT - 1)), word(-_ALIGNMENT))
    builder.ret(builder.gep(address, [offset]))


class _WithLessShared(ir.Module):
    """A module whose dynamic shared arrays end before the scratch area."""

    reserved: int

    def __repr__(self) -> str:
        return (
            super().__repr__().replace(_READ_SIZE, f"{_READ_SIZE} sub.u32 $0, $0, {self.reserved};")
        )


def _hide_from_user(library: Any, reserved: int, copies: dict[Any, Any]) -> None:
    """Callees are copied, since other kernels use them too."""
    if not hasattr(library, "_module"):
        return
    library._module = copy.copy(library._module)
    library._module.__class__, library._module.reserved = _WithLessShared, reserved
    for callee in library._linking_libraries:
        if callee not in copies:
            copies[callee] = object.__new__(type(callee))
            vars(copies[callee]).update(vars(callee))
            _hide_from_user(copies[callee], reserved, copies)
    library._linking_libraries = {copies[callee] for callee in library._linking_libraries}


def _watch_kernels() -> None:
    finalize, set_launch_bounds = CUDACodeLibrary.finalize, nvvm.set_launch_bounds

    @functools.wraps(finalize)
    def finalize_and_note(library: Any) -> None:
        finalize(library)
        if _routines(library):
            is_ours = frontend.capability_being_compiled_for() is not None
            library._module._numba_ext_owner = library, is_ours

    @functools.wraps(set_launch_bounds)
    def set_bounds_or_fit(kernel: ir.Function, launch_bounds: Any) -> None:
        match getattr(kernel.module, "_numba_ext_owner", None):
            case (library, is_ours):
                _fit(kernel, library, is_ours, launch_bounds)
            case _:
                set_launch_bounds(kernel, launch_bounds)

    CUDACodeLibrary.finalize, nvvm.set_launch_bounds = finalize_and_note, set_bounds_or_fit


_watch_kernels()
