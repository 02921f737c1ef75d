"""Making, reading and copying the llvmlite modules that NVVM is given.

A callee's module serves every kernel that calls it, so an edit goes to a copy. The copy shares all
that is unchanged, since llvmlite's objects refer to each other by name when they are written out.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from llvmlite import binding, ir
from numba.cuda.cudadrv import nvvm

from numba_ext._numba.api import cgutils

SHARED_SPACE = 3

# libdevice, the driver and numba-cuda's own support code define these.
_PROVIDED = ("llvm.", "__nv_", "__nvvm_", "NRT_", "vprintf", "cudaCG", "numba_attempt_nocopy")
_ERROR_ON_MISMATCH = ir.IntType(32)(1)


def module_that_keeps(names: Iterable[str]) -> str:
    """Return IR that makes LTO keep the functions with these names."""
    module = ir.Module()
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.add_ir_version(module)
    if functions := [ir.Function(module, ir.FunctionType(ir.VoidType(), []), x) for x in names]:
        keep_alive(module, functions)
    return str(module)


def keep_alive(module: ir.Module, values: list[ir.GlobalValue], listed: str = "llvm.used") -> None:
    """Mark functions or variables as used. LTO drops any other that no kernel reaches."""
    addresses = [value.bitcast(cgutils.voidptr_t) for value in values]
    used = cgutils.create_constant_array(cgutils.voidptr_t, addresses)
    variable = cgutils.add_global_variable(module, used.type, listed)
    variable.linkage, variable.section, variable.initializer = "appending", "llvm.metadata", used


def externals_of(modules: Iterable[ir.Module]) -> dict[str, ir.FunctionType]:
    """Return the functions that the modules call, and that the user's linked code must define."""
    functions = [function for module in modules for function in module.functions]
    defined = {function.name for function in functions if not function.is_declaration}
    return {
        function.name: function.ftype
        for function in functions
        if function.name not in defined and not function.name.startswith(_PROVIDED)
    }


def size_of(kind: ir.Type) -> int:
    return int(kind.get_abi_size(binding.create_target_data(nvvm.NVVM().data_layout)))


def is_environment(variable: ir.GlobalVariable) -> bool:
    """Whether it is the pointer that Numba gives each function, which only the CPU uses."""
    return bool(variable.name.startswith("_ZN08NumbaEnv"))


def is_local_array(value: ir.Value) -> bool:
    """Whether it is the memory of a `cuda.local.array`."""
    return isinstance(value, ir.AllocaInstr) and value.name.startswith("_cudapy_lmem")


def static_shared_bytes(modules: Iterable[ir.Module]) -> int:
    """Return the size of their shared arrays, with the most padding that those could need."""
    return sum(
        size_of(variable.value_type) + (variable.align or 1) - 1
        for module in modules
        for variable in module.global_values
        if getattr(variable, "addrspace", 0) == SHARED_SPACE
    )


def has_line_tables(module: ir.Module) -> bool:
    return "llvm.dbg.cu" in module.namedmetadata


def is_for_debugger(module: ir.Module) -> bool:
    """Whether it describes variables too, where `lineinfo=True` gives lines alone."""
    units = module.namedmetadata["llvm.dbg.cu"].operands if has_line_tables(module) else ()
    return any(dict(unit.operands)["emissionKind"].value == "FullDebug" for unit in units)


def edited(value: Any, **changes: Any) -> Any:
    """Return a copy of one of llvmlite's objects, with these attributes changed."""
    result = copy.copy(value)
    vars(result).update(changes)
    vars(result).pop("_StrCaching__cached_str", None)
    return result


def instructions_in(module: ir.Module) -> Iterator[ir.Instruction]:
    blocks = (block for function in module.functions for block in function.blocks)
    return (instruction for block in blocks for instruction in block.instructions)


def with_own_blocks(module: ir.Module) -> ir.Module:
    """Return a copy of `module` that can take new globals, and new instructions for each block."""
    functions = {x.name: edited(x, blocks=list(map(edited, x.blocks))) for x in module.functions}
    return edited(module, globals={**module.globals, **functions}, scope=type(module.scope)())


def builder_beside(block: ir.Block) -> ir.IRBuilder:
    """Return a builder for an empty copy of `block`, in which no name is taken yet."""
    return ir.IRBuilder(edited(block, instructions=[], scope=type(block.scope)(), terminator=None))


def with_metadata(module: ir.Module, edit: Callable[[Any], Any]) -> ir.Module:
    """Return a copy of `module` in which each node of metadata is what `edit` returns for it."""
    return edited(module, metadata=list(map(edit, module.metadata)))


def with_instructions(module: ir.Module, edit: Callable[[ir.Instruction], Any]) -> ir.Module:
    """Return a copy of `module` in which each instruction is what `edit` returns for it."""

    def with_edits(blocks: Sequence[ir.Block]) -> list[ir.Block]:
        return [edited(x, instructions=list(map(edit, x.instructions))) for x in blocks]

    functions = {x.name: edited(x, blocks=with_edits(x.blocks)) for x in module.functions}
    return edited(module, globals={**module.globals, **functions})


def with_nvrtc_debug_flag(module: ir.Module) -> ir.Module:
    """Give the flag "Debug Info Version" the merge rule that NVRTC does, or LTO refuses the two."""

    def edit(node: Any) -> Any:
        match node.operands:
            case (_, ir.MetaDataString(string="Debug Info Version") as name, version):
                return edited(node, operands=(_ERROR_ON_MISMATCH, name, version))
        return node

    return with_metadata(module, edit) if has_line_tables(module) else module
