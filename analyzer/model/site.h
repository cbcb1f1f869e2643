// A place in the job's code.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vramtrace {

// Whose code it is.
enum class Owner : uint8_t {
  kUser,
  kPackage,  // Installed, and none of the below.
  kPyTorch,
  kCuda,    // NVIDIA's libraries, their headers and nvcc's stubs.
  kSystem,  // The interpreter, standard libraries, console scripts and generated code.
};

// A job has one object for each place, so `const Site*` compares across its processes.
struct Site {
  std::string file;  // The library, for a native frame with no source.
  uint32_t line = 0;
  std::string function;
  Owner owner = Owner::kSystem;
  bool is_python = false;
  std::string library;  // The executable or library of a native frame.
  std::string source;

  // Without its class, which Python gives only from 3.11 on.
  std::string_view bare_function() const {
    return std::string_view(function).substr(is_python ? function.rfind('.') + 1 : 0);
  }
  auto operator<=>(const Site&) const = default;
};

// Innermost first.
using Sites = std::vector<const Site*>;

}  // namespace vramtrace
