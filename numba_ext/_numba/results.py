"""numba-cuda's compile result as plain data, for the cache, and back."""

from types import SimpleNamespace
from typing import Any

from numba.cuda import types, typing
from numba.cuda.core.callconv import _MinimalCallHelper
from numba.cuda.descriptor import cuda_target

from numba_ext._numba.frontend import Lowered
from numba_ext._numba.names import Type


def exceptions_of(lowered: Lowered) -> dict[int, Any]:
    """For each error code of a debug kernel, the class, the arguments and the place."""
    return getattr(lowered.result.call_helper, "exceptions", {})


def describe(lowered: Lowered) -> dict[str, Any]:
    """As JSON, what launching and the `inspect_*` methods need."""
    library = lowered.result.library
    options = {**library._nvvm_options, "fastmath": bool(library._nvvm_options.get("fastmath"))}
    return {
        "name": lowered.name,
        "cooperative": lowered.cooperative,
        "library": library.name,
        "llvm": library.llvm_strs,
        "options": options,
        "types": str(lowered.result.type_annotation),
    }


def restore(
    facts: dict[str, Any],
    argument_types: tuple[Type, ...],
    link: tuple[object, ...],
    exceptions: dict[int, Any],
) -> Lowered:
    """The opposite of `describe`. The result can be launched and inspected, and not built."""
    context, name = cuda_target.target_context, facts["name"]
    library = context.codegen().create_library(facts["library"], nvvm_options=facts["options"])
    library._entry_name, library._llvm_strs = name, facts["llvm"]
    library.use_cooperative = facts["cooperative"]
    call_helper = _MinimalCallHelper()
    call_helper.exceptions = exceptions
    result = SimpleNamespace(
        signature=typing.signature(types.void, *argument_types),
        library=library,
        call_helper=call_helper,
        target_context=context,
        type_annotation=facts["types"],
        fndesc=None,
        environment=None,
        metadata=None,
    )
    return Lowered(name, (), link, {}, facts["cooperative"], result)
