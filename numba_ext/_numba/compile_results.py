"""numba-cuda's compile result as plain data, for the cache, and back."""

from types import SimpleNamespace
from typing import Any

from numba.cuda import types, typing
from numba.cuda.core.callconv import _MinimalCallHelper
from numba.cuda.descriptor import cuda_target

from numba_ext._numba.api import Type


def exceptions_of(result: Any) -> dict[int, Any]:
    """Return the class, the arguments and the place for each error code of a debug kernel."""
    return getattr(result.call_helper, "exceptions", {})


def is_for_one_configuration(result: Any) -> bool:
    """Whether an extension has marked the code as depending on the launch's configuration."""
    return bool((result.metadata or {}).get("launch_config_sensitive"))


def describe(result: Any) -> dict[str, Any]:
    """Return, as JSON, what launching and the `inspect_*` methods need."""
    library = result.library
    options = {**library._nvvm_options, "fastmath": bool(library._nvvm_options.get("fastmath"))}
    return {
        "cooperative": library.use_cooperative,
        "library": library.name,
        "llvm": library.llvm_strs,
        "options": options,
        "types": str(result.type_annotation),
    }


def restore(
    facts: dict[str, Any], entry: str, argument_types: tuple[Type, ...], exceptions: dict[int, Any]
) -> Any:
    """Rebuild a result from `describe`. It can be launched and inspected, and not compiled."""
    context = cuda_target.target_context
    library = context.codegen().create_library(facts["library"], nvvm_options=facts["options"])
    library._entry_name, library._llvm_strs = entry, facts["llvm"]
    library.use_cooperative = facts["cooperative"]
    call_helper = _MinimalCallHelper()
    call_helper.exceptions = exceptions
    return SimpleNamespace(
        signature=typing.signature(types.void, *argument_types),
        library=library,
        call_helper=call_helper,
        target_context=context,
        type_annotation=facts["types"],
        fndesc=None,
        environment=None,
        metadata=None,
    )
