#include "analyzer/findings/oom/explanation.h"

#include <fmt/core.h>
#include <fmt/format.h>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"

namespace vramtrace {

std::string format_request(const FailedRequest& request) {
  std::string text = request.dtype.empty() ? "a tensor" : request.dtype;
  if (!request.is_tensor) {
    return request.operator_name.empty()
               ? ""
               : fmt::format("memory outside PyTorch's cache, in `{}`", request.operator_name);
  }
  if (!request.sizes.empty()) text += fmt::format("[{}]", fmt::join(request.sizes, ", "));
  if (!request.operator_name.empty()) text += fmt::format(" from `{}`", request.operator_name);
  if (!request.autograd_node.empty()) text += ", for " + request.autograd_node;
  if (!request.layer.empty()) {
    text += fmt::format("{}{}{}", request.autograd_node.empty() ? ", in " : " of ",
                        whole_number(request.layer) ? "layer " : "", request.layer);
    if (request.layer != request.layer_type) text += fmt::format(" ({})", request.layer_type);
  }
  return text == "a tensor" ? "" : text;
}

std::string format_remedies(const std::vector<Advice>& remedies) {
  constexpr size_t kMostChoices = 2;
  std::string text;
  size_t choices = 0;
  const char* link = "";
  for (const Advice& advice : remedies) {
    text += fmt::format("{}{}. That frees {} {}", link, advice.text,
                        advice.is_least ? "at least" : "about", format_size(advice.frees_bytes));
    link = advice.is_enough ? ". Or " : ", which is not enough. Also ";
    if (advice.is_enough && ++choices == kMostChoices) break;
  }
  return text;
}

}  // namespace vramtrace
