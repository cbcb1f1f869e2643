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
  std::string function;  // Python's has no class.
  Owner owner = Owner::kSystem;
  Owner origin = Owner::kSystem;  // What `owner` is without --user-code. Verdicts go by this.
  bool is_python = false;
  std::string library;  // The executable or library of a native frame.
  std::string source;   // For verdicts. Reports show quote().
  bool is_redacted = false;
  bool is_in_cell = false;  // Of a notebook.
  std::string cell_hash;    // Of that cell's text, where each run has a file name of its own.

  std::string quote() const { return is_redacted ? "" : source; }
  // Neither PyTorch's, NVIDIA's nor the system's.
  bool is_of_the_job() const { return origin <= Owner::kPackage; }
  auto operator<=>(const Site&) const = default;
};

// Innermost first.
using Sites = std::vector<const Site*>;

}  // namespace vramtrace
