"""Debug information. A kernel needs only ``debug=True``; this is for tools that read DWARF."""

from numba_ext.debug._address_classes import DwarfAddressClass

__all__ = ["DwarfAddressClass"]
