#include "analyzer/reports/terminal/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

#include "analyzer/base/strings.h"

namespace vramtrace {

Terminal terminal_of(int descriptor) {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string_view(value != nullptr ? value : "");
  };
  Terminal terminal{.columns = whole_number(variable("COLUMNS")).value_or(0)};
  if (isatty(descriptor) == 0) return terminal;
  winsize size = {};
  if (ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) terminal.columns = size.ws_col;
  terminal.rows = size.ws_row;
  terminal.interactive = variable("TERM") != "dumb";
  terminal.colour = terminal.interactive && variable("NO_COLOR").empty();
  return terminal;
}

}  // namespace vramtrace
