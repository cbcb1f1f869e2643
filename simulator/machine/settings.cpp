#include "simulator/machine/settings.h"

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace vramtrace::simulator {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string required(const char* name) {
  std::string value = variable(name);
  if (value.empty()) {
    throw std::runtime_error(std::string(name) + " is not set; use `vramtrace simulate`");
  }
  return value;
}

uint64_t number(const char* name, const std::string& text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value > INT64_MAX / 4) {
    throw std::runtime_error(std::string(name) + " has \"" + text + "\" where a number belongs");
  }
  return value;
}

void read_number(const char* name, uint64_t& value) {
  if (const std::string text = variable(name); !text.empty()) value = number(name, text);
}

NvmlMode nvml_mode() {
  const std::string text = variable("VRAMTRACE_SIM_NVML");
  constexpr std::array kNames = {"",    "missing", "host-pids", "zero-memory",
                                 "wsl", "mig",     "gvisor",    "integrated"};
  const auto* found = std::find(kNames.begin(), kNames.end(), text);
  if (found == kNames.end()) {
    throw std::runtime_error(
        "VRAMTRACE_SIM_NVML is \"" + text +
        "\", not missing, host-pids, zero-memory, wsl, mig, gvisor or integrated");
  }
  return static_cast<NvmlMode>(found - kNames.begin());
}

}  // namespace

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> items(1);
  for (const char letter : text) {
    if (letter == ',') {
      items.emplace_back();
    } else {
      items.back() += letter;
    }
  }
  return items;
}

Settings read_settings() {
  Settings settings;
  for (const std::string& item : split_at_commas(required("VRAMTRACE_SIM_MEMORY"))) {
    settings.memory.push_back(number("VRAMTRACE_SIM_MEMORY", item));
  }
  if (settings.memory.size() > kMaxGpus) {
    throw std::runtime_error("VRAMTRACE_SIM_MEMORY lists more than " + std::to_string(kMaxGpus) +
                             " GPUs");
  }
  const std::string type = variable("VRAMTRACE_SIM_TYPE");
  settings.name += type.empty() ? "GPU" : type;
  read_number("VRAMTRACE_SIM_CAPABILITY", settings.capability);
  read_number("VRAMTRACE_SIM_PROCESSORS", settings.processors);
  read_number("VRAMTRACE_SIM_CONTEXT_SIZE", settings.context_bytes);
  read_number("VRAMTRACE_SIM_KERNEL_TIME", settings.kernel_ns);
  read_number("VRAMTRACE_SIM_MODULE_SIZE", settings.module_bytes);
  read_number("VRAMTRACE_SIM_STREAM_SIZE", settings.stream_bytes);
  read_number("VRAMTRACE_SIM_EVENT_SIZE", settings.event_bytes);
  read_number("VRAMTRACE_SIM_RESERVE", settings.reserve_bytes);
  read_number("VRAMTRACE_SIM_NCCL_PEER_SIZE", settings.peer_bytes);
  read_number("VRAMTRACE_SIM_NVML_TIME", settings.list_ns);
  if (settings.reserve_bytes > std::ranges::min(settings.memory))
    throw std::runtime_error("VRAMTRACE_SIM_RESERVE is more than a GPU has");
  settings.nvml = nvml_mode();
  settings.state = required("VRAMTRACE_SIM_STATE");
  return settings;
}

Uuid gpu_uuid(int gpu, bool instance) {
  // The index comes first, so that short prefixes tell GPUs apart.
  Uuid uuid = {0, 0x51, 0x3a, 0x7e, 0x0c, 0xda, 0x40, 0x00, 0x80, 0, 0, 0, 0, 0, 0, 0};
  uuid.front() = (instance ? 0x20 : 0xa0) + gpu;
  uuid.back() = gpu;
  return uuid;
}

std::string gpu_uuid_text(int gpu, bool instance) {
  std::string text = instance ? "MIG" : "GPU";
  const Uuid uuid = gpu_uuid(gpu, instance);
  for (size_t i = 0; i < uuid.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += "0123456789abcdef"[uuid[i] >> 4];
    text += "0123456789abcdef"[uuid[i] & 15];
  }
  return text;
}

int gpu_at_pci_address(const char* text) {
  char* end = nullptr;
  std::vector<long> fields = {std::strtol(text, &end, 16)};
  while (*end == ':') fields.push_back(std::strtol(end + 1, &end, 16));
  if (fields.size() == 2) fields.insert(fields.begin(), 0);
  if (fields.size() != 3 || fields[0] != 0 || fields[2] != 0) return -1;
  const long gpu = fields[1] - pci_bus(0);
  return gpu >= 0 && gpu < kMaxGpus ? static_cast<int>(gpu) : -1;
}

}  // namespace vramtrace::simulator
