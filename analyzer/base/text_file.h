// Reads a small file that a person wrote, in whichever editor.
#pragma once

#include <string>
#include <vector>

namespace vramtrace {

// UTF-8, or UTF-16 with a byte-order mark; lines may end in LF, CRLF or CR. Marks and invisible
// spaces are dropped, and a no-break space becomes a space. Throws std::runtime_error, naming the
// path and the cause.
std::vector<std::string> read_text_lines(const std::string& path);

}  // namespace vramtrace
