// The numbers and lines of IPython's cells, which exist only in the interpreter's memory.
//
// A hook may not take the GIL, and without it the interpreter's dictionaries are out of bounds. So
// a hook only lists the lines that it met, and leaves a pending call: the interpreter runs that on
// its main thread, between two instructions, with the GIL that the thread holds anyway.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "preload/stacks/python_stack.h"

namespace vramtrace::preload::notebook {

// Soon writes a record for each of these frames that lies in a cell. Cells are never written
// whole, since notebooks often hold tokens.
void describe_cells(std::span<const python::Frame> frames);

void write_cell_line(const std::string& file, uint32_t line, uint32_t number,
                     std::string_view text);

// "/tmp/ipykernel_123/456.py" in a kernel, "<ipython-input-3-f00d>" in a terminal, and variants of
// these on hosted notebooks. The interpreter has the last word.
bool may_be_cell(const std::string& file);

}  // namespace vramtrace::preload::notebook
