#include "analyzer/frameworks/statements.h"

#include <algorithm>

#include "analyzer/base/strings.h"

namespace vramtrace {

bool is_bare_device_statement(std::string_view line) {
  if (!starts_with_any(line, {"torch.cuda.device(", "cuda.device(", "th.cuda.device("}))
    return false;
  int depth = 0;
  for (size_t at = line.find('('); at < line.size(); ++at) {
    depth += line[at] == '(' ? 1 : line[at] == ')' ? -1 : 0;
    if (depth > 0) continue;
    const std::string_view rest = trim(line.substr(at + 1));
    return rest.empty() || rest.starts_with(';');
  }
  return false;
}

bool wraps_in_data_parallel(std::string_view line) {
  return contains(line, "DataParallel(") && !contains_any(line, {"edDataParallel(", "class "});
}

bool registers_hook(std::string_view line) {
  return contains(line, ".register_") && contains(line, "hook(");
}

bool creates_graph(std::string_view line) {
  return contains(line, "backward(") && contains(line, "create_graph=") &&
         !contains(line, "create_graph=False");
}

bool calls_backward(std::string_view line) { return contains(line, "backward("); }

bool takes_gradients(std::string_view line) {
  return calls_backward(line) ||
         contains_any(line, {"autograd.grad(", " grad(", "func.grad", "optim."});
}

bool makes_parameter(std::string_view line) {
  return contains(line.substr(0, line.find('#')), "Parameter(");
}

bool makes_cache(std::string_view line) {
  return contains_any(line, {"lru_cache", "functools.cache", "@cache"}) &&
         !contains_any(line, {"import ", "cached_property"});
}

bool sets_visible_devices(std::string_view line) {
  const size_t name = line.find("CUDA_VISIBLE_DEVICES");
  if (name == std::string_view::npos) return false;
  if (contains_any(line.substr(0, name), {"setdefault(", "putenv(", "environ.update("}))
    return true;
  const std::string_view rest =
      trim(line.substr(std::min(line.find(']', name), line.size() - 1) + 1));
  return line.starts_with("os.environ[") && rest.starts_with('=') && !rest.starts_with("==");
}

}  // namespace vramtrace
