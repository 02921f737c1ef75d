"""A call with no signature is compiled while its kernel is typed. This says for which target."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from numba_ext._errors import LinkError
from numba_ext._numba.api import NumbaError, cuda
from numba_ext._numba.build_hooks import device_capability
from numba_ext._toolchain.targets import DEFAULT_ARCH, Arch, Target

_build: ContextVar[tuple[Target, list[LinkError]] | None] = ContextVar("build", default=None)


@contextlib.contextmanager
def inferring_for(target: Target) -> Iterator[None]:
    """Set the target for C++ that is compiled to learn a result's type while a kernel is typed.

    A refusal that ends the typing comes out as a LinkError. Numba also tries types that it then
    revises, so a refusal can only be a TypingError at first.
    """
    refusals: list[LinkError] = []
    token = _build.set((target, refusals))
    try:
        yield
    except NumbaError as error:
        # Numba indents the messages that it quotes.
        quoted = "".join(str(error).split())
        for refusal in reversed(refusals):
            if "".join(str(refusal).split()) in quoted:
                raise LinkError(*refusal.args) from None
        raise
    finally:
        _build.reset(token)


def target_and_refusals() -> tuple[Target, list[LinkError]]:
    """Return the target that `inferring_for` has set, and its list of refused calls.

    Outside it, return a plain kernel's target and a list that nobody reads.
    """
    if build := _build.get():
        return build
    if not cuda.is_available():
        return Target(DEFAULT_ARCH), []
    major, minor = device_capability()
    return Target(str(Arch.of_gpu(10 * major + minor))), []
