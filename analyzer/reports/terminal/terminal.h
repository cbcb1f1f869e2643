// Where text is going.
#pragma once

#include <cstddef>

namespace vramtrace {

// The default is a file or a pipe: no colour, and no line of source is cut short.
struct Terminal {
  size_t columns = 0;  // 0: no limit.
  size_t rows = 0;
  bool colour = false;
  bool interactive = false;  // It can move its cursor.
};

// Heeds NO_COLOR, TERM=dumb and, where the descriptor has no size of its own, COLUMNS.
Terminal terminal_of(int descriptor);

}  // namespace vramtrace
