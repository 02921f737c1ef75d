"""Generating the header and the C file of an export."""

import inspect
import os
import struct
from collections.abc import Iterator, Sequence

from numba_ext import _abi
from numba_ext._abi import LaunchNeeds
from numba_ext._binary.names import ascii_name
from numba_ext.aot import _names
from numba_ext.aot._c_types import CTypes
from numba_ext.aot._kernel import ExportedKernel
from numba_ext.aot._templates import from_template
from numba_ext.aot._values import Value, item_size
from numba_ext.linking.abi.c_types import name_of

_OWN_PARAMETERS = ("handle", "grid", "block", "shared_bytes", "stream")


def launch_name(name: str, kernel: ExportedKernel) -> str:
    return f"{ascii_name(name)}_launch_{kernel.entry}"


class CLibrary:
    def __init__(self, name: str, kernels: Sequence[ExportedKernel]) -> None:
        self._name, self._kernels = name, kernels
        self._prefix = ascii_name(name)
        self._types = CTypes(self._prefix)
        self._members = _names.local_names((each.entry for each in kernels), self._prefix)
        self._heads = [self._head(each) for each in kernels]

    def header(self) -> str:
        launches = (
            f"{_names.comment(_description(kernel))}\n{head};"
            for kernel, (head, _) in zip(self._kernels, self._heads, strict=True)
        )
        return from_template(
            "library.h",
            prefix=self._prefix,
            types="".join(f"{each}\n\n" for each in self._types.definitions.values()),
            functions="\n".join(f"        CUfunction {each};" for each in self._members),
            launches="\n\n".join(launches),
        )

    def source(self, fatbin: bytes) -> str:
        padded = fatbin + bytes(-len(fatbin) % 8)
        words = [f"{word:#x}u," for (word,) in struct.iter_unpack("<Q", padded)]
        finds, launches = [], []
        for kernel, member, (_, head) in zip(
            self._kernels, self._members, self._heads, strict=True
        ):
            carveout = kernel.request.options.carveout_percent()
            known = f'handle->cu_module, "{kernel.entry}", {-1 if carveout is None else carveout}'
            finds.append(
                "    if (status == CUDA_SUCCESS)\n"
                f"        status = find({known}, &handle->function.{member});"
            )
            body = "".join(f"    {line}\n" for line in self._launch(kernel, member))
            launches.append(f"{head}\n{{\n{body}}}")
        return from_template(
            "library.c",
            name=self._name,
            prefix=self._prefix,
            image="\n".join("".join(words[at : at + 5]) for at in range(0, len(words), 5)),
            finds="\n".join(finds),
            # An unused function would draw a warning.
            helpers=from_template("is_sound.c") * any("(!is_sound(" in x for x in launches),
            launches="\n\n".join(launches),
        )

    def _head(self, kernel: ExportedKernel) -> tuple[str, str]:
        """Return the head of a kernel's launch function, for the header and for the C file.

        The first has Python's parameter names, and the second numbered ones, which can clash with
        nothing in the C file.
        """
        prefix = self._prefix
        names = _names.local_names((x.name for x in kernel.parameters), prefix, _OWN_PARAMETERS)
        own = (
            f"const {prefix}_handle *handle, {prefix}_dim3 grid, {prefix}_dim3 block,\n"
            "    unsigned shared_bytes, CUstream stream"
        )
        named, numbered = [own], [own]
        for number, (name, value) in enumerate(zip(names, kernel.values, strict=True)):
            if not value.is_empty:
                named.append(self._types.declare(value, name, f"{kernel.entry}_{name}"))
                numbered.append(f"{named[-1].removesuffix(name)}p{number}")
        start, comma = f"CUresult {launch_name(self._name, kernel)}(\n    ", ",\n    "
        return f"{start}{comma.join(named)})", f"{start}{comma.join(numbered)})"

    def _launch(self, kernel: ExportedKernel, member: str) -> Iterator[str]:
        """Yield the body of a kernel's launch function."""
        size = _abi.buffer_size(kernel.parameters)
        offsets = [field.offset for each in kernel.parameters for field in each.fields]
        shape = "grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes, stream"
        if size:
            yield f"uint64_t words[{-(-size // 8)}] = {{0}};"
            yield "unsigned char *buffer = (unsigned char *)words;"
        if kernel.build.lowered.cooperative:
            yield f"void *fields[] = {{{''.join(f'buffer + {at}, ' for at in offsets)}NULL}};"
            call = f"cuLaunchCooperativeKernel(handle->function.{member},\n        {shape}, fields)"
        else:
            if size:
                yield f"size_t size = {size};"
                yield "void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, buffer,"
                yield "                 CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};"
            extra = "extra" if size else "NULL"
            call = f"cuLaunchKernel(handle->function.{member},\n        {shape}, NULL, {extra})"
        yield from _meet_needs(kernel.build.lowered.needs)
        for number, value in enumerate(kernel.values):
            yield from self._fill(value, f"p{number}")
        yield f"if (!handle || !handle->function.{member})"
        yield "    return CUDA_ERROR_INVALID_HANDLE;"
        yield f"return {call};"

    def _fill(self, value: Value, name: str) -> Iterator[str]:
        """Yield C that checks an argument and writes it to the parameter buffer."""
        if value.kind == "tuple":
            for member, item in self._types.members(value):
                yield from self._fill(item, f"{name}.{member}")
            return
        computed = {}
        if value.kind == "array":
            array, (size, alignment) = value.whole, item_size(value.type)
            geometry = f"{name}.shape, {name}.strides" if array.ndim else "NULL, NULL"
            facts = f"{array.ndim}, {size}, {alignment}, '{array.layout}'"
            yield f"if (!is_sound({name}.data, {geometry}, {facts}))"
            yield "    return CUDA_ERROR_INVALID_VALUE;"
            count = " * ".join(f"{name}.shape[{axis}]" for axis in range(array.ndim)) or "1"
            computed = {"size": count, "itemsize": str(size), "zero": ""}
        for part in () if value.is_empty else value.parts:
            field, source = part.field, f"{name}{part.suffix}"
            if part.role not in computed:
                yield f"memcpy(buffer + {field.offset}, &{source}, {field.dtype.itemsize});"
            elif computed[part.role]:
                yield f"words[{field.offset // 8}] = (uint64_t)({computed[part.role]});"


def _meet_needs(needs: LaunchNeeds) -> Iterator[str]:
    """Yield C that checks the block's size, and adds the shared memory that the kernel reserves."""
    if needs.threads:
        yield f"if (block.x != {needs.threads} || block.y != 1 || block.z != 1)"
        yield "    return CUDA_ERROR_INVALID_VALUE;"
    if needs.reserved_shared:
        yield f"if (shared_bytes > UINT32_MAX - {needs.reserved_shared})"
        yield "    return CUDA_ERROR_INVALID_VALUE;"
        yield f"shared_bytes += {needs.reserved_shared};"


def _description(kernel: ExportedKernel) -> str:
    function = kernel.request.function
    parameters = ", ".join(f"{each.name}: {_spell(each.type)}" for each in kernel.parameters)
    file = os.path.basename(function.__code__.co_filename)
    lines = [f"{function.__name__}({parameters}), from {file}."]
    if kernel.build.lowered.cooperative:
        lines.append("The launch is cooperative, so all its blocks must fit on the GPU at once.")
    if (needs := kernel.build.lowered.needs).threads:
        lines.append(f"The block must be {{{needs.threads}, 1, 1}}, for {needs.owner}.")
    if isinstance(function.__doc__, str):
        lines += ["", inspect.cleandoc(function.__doc__)]
    return "\n".join(lines)


def _spell(numba_type: object) -> str:
    layout = getattr(numba_type, "layout", None)
    if layout is None:
        return name_of(numba_type)
    order = {"C": "contiguous", "F": "Fortran-ordered", "A": "strided"}[layout]
    return f"{order} array"
