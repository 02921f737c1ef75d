"""The formats of device code: ELF, fatbins, archives, PTX and LTO-IR, and their symbols."""
