#include "preload/census/compiled_lines.h"

#include <algorithm>
#include <cstdlib>

#include "preload/census/heap.h"
#include "preload/stacks/stack_table.h"
#include "preload/writer/records.h"

namespace vramtrace::preload::census {

namespace {

// Each frame of the text is `File "PATH", line N, in FUNCTION`, and the outermost is first.
std::vector<python::Frame> frames_of_traceback(const std::string& text) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  constexpr std::string_view kFunction = ", in ";
  std::vector<python::Frame> frames;
  for (size_t file = text.find(kFile); file != std::string::npos; file = text.find(kFile, file)) {
    file += kFile.size();
    const size_t line = text.find(kLine, file);
    const size_t function = text.find(kFunction, line);
    const size_t end = text.find('\n', file);
    if (function >= end || end == std::string::npos) continue;
    const size_t name = function + kFunction.size();
    frames.push_back(
        {text.substr(file, line - file), text.substr(name, end - name),
         static_cast<uint32_t>(std::strtoul(&text[line + kLine.size()], nullptr, 10))});
  }
  std::ranges::reverse(frames);
  return frames;
}

Object line_maps(Heap& heap) {
  const Object module = heap.item(heap.python.modules(), "torch._inductor.codecache");
  if (module == 0 || type_of(module) != heap.python.module_type) return 0;
  const Object cache = heap.item(field(module, kModuleDict), "PyCodeCache");
  const Object maps =
      cache != 0 && has_flag(cache, kIsType) ? heap.attribute(cache, "linemaps") : 0;
  return maps != 0 && has_flag(maps, kIsDict) ? maps : 0;
}

// A file's map is a list of two tuples: the lines at which nodes begin, and their tracebacks.
std::string traceback_at(const Heap& heap, Object map, uint32_t line) {
  if (map == 0 || !has_flag(map, kIsList) || field(map, kSize) != 2) return {};
  const Object starts = field(field(map, kListItems), 0);
  const Object tracebacks = field(field(map, kListItems), sizeof(Object));
  if (!has_flag(starts, kIsTuple) || !has_flag(tracebacks, kIsTuple)) return {};
  const std::span numbers = heap.items_of(starts);
  const auto after = std::ranges::find_if(numbers, [&](Object number) {
    return !has_flag(number, kIsInteger) || field<uint32_t>(number, kLowestDigit) > line;
  });
  const size_t count = after - numbers.begin();
  const std::span texts = heap.items_of(tracebacks);
  return count > 0 && count <= texts.size() ? heap.text(texts[count - 1]) : "";
}

}  // namespace

bool CompiledLines::ask(const std::string& file, uint32_t line) {
  const std::lock_guard lock(mutex_);
  if (!asked_.emplace(file, line).second) return false;
  waiting_.emplace_back(file, line);
  return true;
}

void CompiledLines::write(const Python& python) {
  std::vector<Line> lines;
  {
    const std::lock_guard lock(mutex_);
    lines.swap(waiting_);
  }
  if (lines.empty()) return;
  Heap heap(python);
  std::vector<std::pair<std::string, Object>> maps;
  if (const Object all = line_maps(heap))
    heap.for_each_item(all,
                       [&](Object path, Object map) { maps.emplace_back(heap.text(path), map); });
  for (const auto& [file, line] : lines) {
    const auto map = std::ranges::find(maps, file, [](auto& one) -> auto& { return one.first; });
    if (map == maps.end()) continue;
    std::vector<python::Frame> frames = frames_of_traceback(traceback_at(heap, map->second, line));
    if (frames.empty()) continue;
    const StackId stack = stack_table::intern({std::move(frames)}).id;
    stack_table::keep(record::encode(record::CompiledLine{file, line, stack}));
  }
}

}  // namespace vramtrace::preload::census
