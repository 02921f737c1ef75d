"""Debug information for cuda-gdb.

A kernel needs only ``debug=True``. The public name here is for tools that read DWARF.
"""

from numba_ext.debug._address_classes import DwarfAddressClass

__all__ = ["DwarfAddressClass"]
