"""The types of the public functions' arguments and results. Only type checkers import this."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, SupportsIndex, TypeAlias, TypedDict

if TYPE_CHECKING:
    from numba_ext._tables import Several
    from numba_ext.compiler.report.reports import Report


class NumbaSignature(Protocol):
    """What calling a Numba type gives, as in ``void(float32[::1])``."""

    @property
    def args(self) -> tuple[Any, ...]: ...


Signature: TypeAlias = str | tuple[Any, ...] | NumbaSignature
Dimensions: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Subscript: TypeAlias = (
    tuple[Dimensions, Dimensions]
    | tuple[Dimensions, Dimensions, object]
    | tuple[Dimensions, Dimensions, object, SupportsIndex]
)
"""A grid and a block, and then perhaps a stream and the bytes of dynamic shared memory."""


class JitOptions(TypedDict, total=False):
    device: bool
    inline: Literal["always", "never"] | bool | Callable[..., bool]
    forceinline: bool
    link: object
    debug: bool | None
    opt: bool | None
    lineinfo: bool
    cache: bool
    launch_bounds: int | tuple[int, ...] | None
    lto: bool | None
    shared_memory_carveout: int | str | None
    fastmath: bool | set[str] | dict[str, bool]
    max_registers: int | None
    extensions: Sequence[object]
    fma: bool
    keep_float32: bool
    boundscheck: bool | None


class Launch(Protocol):
    """A kernel with its grid and block. A call takes arrays of any library, and numbers."""

    def __call__(self, *args: Any, **kwargs: Any) -> None: ...

    def __getattr__(self, name: str) -> Any:
        """All that numba-cuda's launch configurations have."""


class Kernel(Protocol):
    """What `jit` returns: a kernel, or with ``device=True`` a function that kernels call."""

    py_func: Callable[..., Any]

    def __getitem__(self, key: Subscript, /) -> Launch: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def forall(
        self,
        ntasks: SupportsIndex,
        tpb: SupportsIndex = 0,
        stream: object = 0,
        sharedmem: SupportsIndex = 0,
    ) -> Launch:
        """Configure a 1-D launch of at least `ntasks` threads."""

    def report(self) -> "Several[Report]":
        """Return what each compiled variant uses, writes and assumes, with hints."""

    def compile(self, sig: Signature) -> Any:
        """Compile the kernel for a signature and, where there is a GPU, load it."""

    def specialize(self, *args: Any) -> "Kernel":
        """Return a kernel that is compiled for the types of these arguments alone."""

    def recompile(self) -> None:
        """Compile it again, with the values that its globals have now."""

    def __getattr__(self, name: str) -> Any:
        """All else that numba-cuda's kernels have, such as `inspect_asm`."""
