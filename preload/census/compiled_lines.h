// The source of the lines that Inductor wrote. Its files do not say; its PyCodeCache does.
#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "preload/census/python_api.h"

namespace vramtrace::preload::census {

class CompiledLines {
 public:
  // From any thread. Returns whether the line is new.
  bool ask(const std::string& file, uint32_t line);
  // The caller has the GIL.
  void write(const Python& python);

 private:
  using Line = std::pair<std::string, uint32_t>;

  std::mutex mutex_;
  std::set<Line> asked_;
  std::vector<Line> waiting_;
};

}  // namespace vramtrace::preload::census
