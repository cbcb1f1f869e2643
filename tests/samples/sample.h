// Reads what a sample says about itself. samples/README.md gives the conventions.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace vramtrace::test {

// A claim in a comment at the end of a line.
struct Mark {
  std::filesystem::path file;
  int line = 0;
  std::string kind;  // A kind of finding, or "also", "stores", "holds" or "unattributed".
  bool blame = false;
  std::optional<int> gpu;
  size_t processes = 1;
  std::optional<int> mebibytes_a_step;
  std::string cause;
  std::optional<int> blocks;  // For "holds". Without it, the line holds the most.
};

struct Sample {
  std::vector<std::string> commands;  // For a shell at the root of the checkout.
  int status = 0;
  std::vector<std::string> fixes;  // Words that the findings' fixes must have.
  std::string keeper;              // The path that its leak must be kept by.
  std::vector<Mark> marks;         // Its own, and those of the modules that it imports.
};

// Throws on a sample with no command, or with a mark that makes no sense.
Sample read_sample(const std::filesystem::path& file);

// The samples directly in a folder, sorted.
std::vector<std::filesystem::path> list_samples(const std::filesystem::path& folder);

}  // namespace vramtrace::test
