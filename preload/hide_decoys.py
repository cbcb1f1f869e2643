"""Marks the decoys of hooks/foreign_programs.cpp hidden in the library's dynamic symbol table.

A linker leaves a hidden symbol out of that table, so this has to follow it.
"""

import struct
import sys
from pathlib import Path

DECOYS = (b"__libc_start_main\0", b"stdin\0")
DYNAMIC_SYMBOLS = 11  # SHT_DYNSYM
HIDDEN = 2  # STV_HIDDEN
SECTION = struct.Struct("<4xI16xQQI12xQ")  # The type, offset, size, link and size of an entry.
VISIBILITY = 5  # Its offset in a symbol.


def hide_decoys(library: Path) -> None:
    image = bytearray(library.read_bytes())
    table, entry_size, count = struct.unpack_from("<Q10xHH", image, 0x28)
    sections = [SECTION.unpack_from(image, table + at * entry_size) for at in range(count)]
    _, start, size, link, step = next(one for one in sections if one[0] == DYNAMIC_SYMBOLS)
    for symbol in range(start, start + size, step):
        (name,) = struct.unpack_from("<I", image, symbol)
        if image.startswith(DECOYS, sections[link][1] + name):
            image[symbol + VISIBILITY] = HIDDEN
    library.write_bytes(image)


hide_decoys(Path(sys.argv[1]))
