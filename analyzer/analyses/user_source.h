// The Python source that a process's user wrote, to search by line.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "analyzer/blame/code.h"
#include "analyzer/model/process.h"

namespace vramtrace {

class UserSource {
 public:
  // Where a line lies.
  struct Scope {
    std::string file;
    uint32_t header = 0;   // The line of its def or class. 0 at the top level.
    std::string function;  // Empty outside any.
    std::string owner;     // The class of which that is a method.

    bool operator==(const Scope&) const = default;
  };

  using Matches = std::function<bool(std::string_view)>;

  // It begins with the files that are on some stack, and a notebook's cells.
  UserSource(const Process& process, Code& code);

  static bool is_users(const Site* site);

  // A file that is not the user's is left out.
  void add_file(const std::string& file);
  // `matches` gets each line without its comment.
  Sites lines_that(const Matches& matches) const;
  // Nothing for a cell, or when the trace lacks it and the file is gone.
  std::optional<Scope> scope_of(const Site* line) const;

 private:
  const Site* line_of(const std::string& file, uint32_t line) const;
  std::optional<Scope> scope_at(const std::string& file, uint32_t line) const;

  const Process& process_;
  Code& code_;
  std::map<std::pair<std::string, uint32_t>, const Site*> on_stacks_;
  std::set<std::string> files_;
};

}  // namespace vramtrace
