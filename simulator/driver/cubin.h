// The one thing that the driver reads from an image: the sizes of its variables.
#pragma once

#include <map>
#include <string>

namespace vramtrace::simulator {

// Empty for anything but a cubin, such as PTX or a fat binary.
std::map<std::string, size_t> variables_of_cubin(const void* image);

}  // namespace vramtrace::simulator
