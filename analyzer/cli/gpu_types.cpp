#include "analyzer/cli/gpu_types.h"

#include <fmt/core.h>

#include <cctype>
#include <stdexcept>

#include "analyzer/base/strings.h"
#include "proto/format.h"

namespace vramtrace {

namespace {

constexpr GpuType kGpuTypes[] = {
    {"t4", "T4", 75, 40, 15095, 140},
    {"v100", "V100", 70, 80, 16160, 400},
    {"l4", "L4", 89, 58, 22561, 325},
    {"l40s", "L40S", 89, 142, 45455, 525},
    {"a10g", "A10G", 86, 80, 22587, 360},
    {"a100", "A100 40GB", 80, 108, 40440, 505},
    {"a100-80gb", "A100 80GB", 80, 108, 81150, 515},
    {"h100", "H100", 90, 132, 81080, 750},
    {"h200", "H200", 90, 132, 143156, 680},
    {"b200", "B200", 100, 148, 182631, 710},
    {"rtx3090", "RTX 3090", 86, 82, 24259, 315},
    {"rtx4090", "RTX 4090", 89, 128, 24084, 490},
    {"rtx5090", "RTX 5090", 120, 170, 32109, 655},
};

// People write "RTX 4090", "rtx_4090" and "A100-80GB".
std::string type_key(std::string_view text) {
  std::string key;
  for (const unsigned char letter : text) {
    if (!contains(" -_", std::string(1, static_cast<char>(letter))))
      key += static_cast<char>(std::tolower(letter));
  }
  return key;
}

const GpuType& gpu_type(const std::string& option, std::string_view text) {
  std::string known;
  for (const GpuType& type : kGpuTypes) {
    if (type_key(text) == type_key(type.key) || type_key(text) == type_key(type.name)) return type;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", type.key);
  }
  throw std::invalid_argument(
      fmt::format("{}: '{}' is no type of GPU. Give a number, TYPE or TYPE:N, with one of {}",
                  option, text, known));
}

unsigned gpu_count(const std::string& option, std::string_view text) {
  const uint64_t count = whole_number(text).value_or(0);
  if (count < 1 || count > format::kMaxDevices) {
    throw std::invalid_argument(fmt::format("{}: cannot simulate {} GPUs: give 1 to {}", option,
                                            text.empty() ? "''" : text, format::kMaxDevices));
  }
  return static_cast<unsigned>(count);
}

}  // namespace

GpuChoice gpu_choice_argument(const std::string& option, const std::string& text) {
  const std::string_view all = trim(text);
  if (!all.empty() && all.find_first_not_of("-0123456789") == std::string_view::npos)
    return {.count = gpu_count(option, all)};
  const size_t colon = all.find(':');
  GpuChoice choice = {gpu_type(option, all.substr(0, colon))};
  if (colon != std::string_view::npos) choice.count = gpu_count(option, all.substr(colon + 1));
  return choice;
}

}  // namespace vramtrace
