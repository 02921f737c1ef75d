"""What a kernel's code needs of its launch. It is kept on the kernel's code library."""

from typing import Any, NamedTuple

_ATTRIBUTE = "_numba_ext_block_needs"

SCRATCH = "__nx_scratch_of_a_python_kernel"
"""The function that finds the block's scratch area. Only a finished kernel defines it."""


class BlockNeeds(NamedTuple):
    threads: int = 0
    """The only block that will do is (threads, 1, 1). With 0, any will."""
    reserved_shared: int = 0
    """Bytes of dynamic shared memory that a launch must add to the user's."""
    owner: str = ""
    """What messages name as the cause."""


def needs_of(lowered: Any) -> BlockNeeds:
    return getattr(lowered.result.library, _ATTRIBUTE, BlockNeeds())


def set_needs(library: Any, needs: BlockNeeds) -> None:
    setattr(library, _ATTRIBUTE, needs)
