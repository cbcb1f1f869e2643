#include "analyzer/reports/html/tables.h"

namespace vramtrace::html {

namespace {

// Of a deeper stack, the middle is left out.
constexpr size_t kFramesAtEachEnd = 100;

bool is_left_out(size_t at, size_t count) {
  return at >= kFramesAtEachEnd && at + kFramesAtEachEnd < count;
}

}  // namespace

std::string clipped(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  while (limit > 0 && (static_cast<unsigned char>(text[limit]) & 0xc0) == 0x80) --limit;
  return std::string(text.substr(0, limit)) + "…";
}

size_t Tables::site(const Site* site) { return site != nullptr ? sites.number_of(site) : 0; }

std::vector<size_t> Tables::site_list(const Sites& list) {
  static const Site kGap{.file = "…", .function = "frames left out"};
  std::vector<size_t> numbers;
  for (size_t at = 0; at < list.size(); ++at) {
    if (!is_left_out(at, list.size())) {
      numbers.push_back(site(list[at]));
    } else if (at == kFramesAtEachEnd) {
      numbers.push_back(site(&kGap));
    }
  }
  return numbers;
}

size_t Tables::frame(const Sites& stack) {
  const std::vector<size_t> numbers = site_list(stack);
  size_t caller = 0;
  for (size_t at = numbers.size(); at-- > 0;) caller = frames.number_of({caller, numbers[at]});
  return caller;
}

size_t Tables::line(const Blame* blame) {
  if (blame == nullptr) return 0;
  return lines.number_of({site(blame->site), site(blame->library_line())});
}

}  // namespace vramtrace::html
