"""`DwarfAddressClass`: CUDA's kinds of memory in DWARF. Stored pickles name this module."""

import enum


class DwarfAddressClass(enum.IntEnum):
    """The values of ``DW_AT_address_class`` in CUDA's DWARF.

    A pointer is always `GENERIC`. The other classes say where a variable is stored.
    """

    __module__ = "numba_ext.debug"

    CODE = 1
    REGISTER = 2
    SPECIAL_REGISTER = 3
    CONSTANT = 4
    GLOBAL = 5
    LOCAL = 6
    PARAMETER = 7
    SHARED = 8
    SURFACE = 9
    TEXTURE = 10
    SAMPLER = 11
    GENERIC = 12

    @classmethod
    def from_nvvm(cls, address_space: int) -> "DwarfAddressClass":
        """The class of storage in an NVVM IR address space: 0, 1, 3, 4 or 5."""
        classes = {0: cls.GENERIC, 1: cls.GLOBAL, 3: cls.SHARED, 4: cls.CONSTANT, 5: cls.LOCAL}
        if address_space not in classes:
            raise ValueError(f"NVVM's address spaces are {[*classes]}, got {address_space!r}")
        return classes[address_space]
