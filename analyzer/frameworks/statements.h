// Python statements that call no CUDA function, and so are on no stack. A finding looks for them
// only to name a line in its advice.
#pragma once

#include <string_view>

namespace vramtrace {

// A whole statement, so no `with` and no assignment uses the context manager that it makes.
bool is_bare_device_statement(std::string_view line);
bool wraps_in_data_parallel(std::string_view line);
bool sets_visible_devices(std::string_view line);
bool registers_hook(std::string_view line);
bool creates_graph(std::string_view line);
bool calls_backward(std::string_view line);
bool takes_gradients(std::string_view line);
bool makes_parameter(std::string_view line);
bool makes_cache(std::string_view line);

}  // namespace vramtrace
