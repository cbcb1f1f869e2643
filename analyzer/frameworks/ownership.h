// Tells the user's code from everybody else's by names alone, so the answer is the same on any
// machine that reads the trace.
#pragma once

#include <string>
#include <string_view>

#include "analyzer/symbols/site.h"

namespace vramtrace {

// `from_command_line`: the user gave the program with `python -c`, so "<string>" is theirs.
Owner owner_of_python(std::string_view file, std::string_view source, bool from_command_line);
// As pip writes one. `source` is the line of it that runs, or empty when that is unknown.
bool is_console_script(std::string_view file, std::string_view source);
// The top-level package or module of an installed file, and else nothing.
std::string_view package_of(std::string_view file);
// Whether the package is started in order to run somebody else's code.
bool is_launcher(std::string_view package);
Owner owner_of_library(std::string_view path);
// For a frame inside one of the user's binaries. `file` is empty without debug information.
Owner owner_of_native(std::string_view file, std::string_view function);

// "NCCL", "cuBLAS", ... for NVIDIA's libraries above the runtime; empty for any other file.
std::string_view nvidia_product(std::string_view path);

// A glob that is not absolute may match from any folder on, and a folder matches all that it holds.
bool path_matches(std::string glob, const std::string& path);

// Like "cudaMalloc".
bool is_runtime_call(std::string_view function);

// "torch/serialization.py" for an installed file; any other path is unchanged.
std::string_view without_install_prefix(std::string_view file);

}  // namespace vramtrace
