"""Reading a cubin's DWARF."""

import io
import os
import re
import struct

from elftools.elf.elffile import ELFFile

VARIABLES = ("DW_TAG_variable", "DW_TAG_formal_parameter")


def read(cubin):
    return ELFFile(io.BytesIO(cubin)).get_dwarf_info(relocate_dwarf_sections=False)


def entries(cubin, *tags):
    return [die for unit in read(cubin).iter_CUs() for die in unit.iter_DIEs() if die.tag in tags]


def attribute(die, name):
    found = die.attributes.get(f"DW_AT_{name}")
    return found and (found.value.decode() if isinstance(found.value, bytes) else found.value)


def name(die):
    return attribute(die, "name")


def type_of(die):
    """Without typedefs."""
    found = die.get_DIE_from_attribute("DW_AT_type")
    return type_of(found) if found.tag == "DW_TAG_typedef" else found


def variables(cubin, function):
    """Those whose scope is the whole function."""
    (found,) = (die for die in entries(cubin, "DW_TAG_subprogram") if name(die) == function)
    return [die for die in found.iter_children() if die.tag in VARIABLES]


def offsets(struct):
    """Of each member."""

    def offset(member):
        place = attribute(member, "data_member_location")
        return place[1] if isinstance(place, list) else place  # DW_OP_plus_uconst, under 128.

    return {name(member): offset(member) for member in struct.iter_children()}


def registers(cubin):
    """Of each function, from the records of kind EIATTR_REGCOUNT."""
    records = ELFFile(io.BytesIO(cubin)).get_section_by_name(".nv.info").data()
    found = re.findall(rb"\x04\x2f\x08\x00.{4}(.{4})", records, re.DOTALL)
    return [struct.unpack("<I", count)[0] for count in found]


def lines(cubin):
    """The path and line of each piece of code, in the order of their addresses."""
    info, found = read(cubin), []
    offset = 0
    while offset < info.debug_line_sec.size:
        program = info._parse_line_program_at_offset(offset, info.structs)
        for state in filter(None, (each.state for each in program.get_entries())):
            file = program["file_entry"][state.file - 1]
            folder = program["include_directory"][file.dir_index - 1] if file.dir_index else b""
            place = os.fsdecode(os.path.join(folder, file.name)), state.line
            if not state.end_sequence and [place] != found[-1:]:
                found.append(place)
        offset = program.program_end_offset
    return found
