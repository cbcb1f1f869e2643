// Records small jobs whose right answers are known, and says which levels gave them.
#include "analyzer/cli/doctor/doctor.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/cli/doctor/probe_run.h"
#include "analyzer/cli/doctor/probes/probe.h"
#include "analyzer/cli/launch/temporary_folder.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/simulate.h"
#include "analyzer/model/activity.h"
#include "proto/settings.h"

namespace vramtrace {

namespace {

struct Visibility {
  const char* state;
  std::string evidence;
  std::string advice;
};

Visibility yes(std::string evidence) { return {"yes", std::move(evidence)}; }
Visibility partly(std::string why, std::string fix) {
  return {"partly", std::move(why), std::move(fix)};
}
Visibility no(std::string why, std::string fix) { return {"no", std::move(why), std::move(fix)}; }
Visibility untested(std::string why, std::string fix = "") {
  return {"untested", std::move(why), std::move(fix)};
}

constexpr uint64_t kPoolRounding = 8 << 10;

constexpr const char* kOurFault =
    "This is a fault in vramtrace: please report it with this output.";
constexpr const char* kActivate = "Activate the job's environment, then run the doctor again.";

Visibility check_driver(const ProbeRun& trial) {
  const std::string why = trial.trouble();
  const std::string simulate = "Without GPUs, use: vramtrace run --simulate 2 -- COMMAND";
  if (trial.status == probe::kNoDriver) {
    return no(why, "Use a GPU node, or give the container its GPUs. " + simulate);
  }
  if (trial.status == probe::kNoGpu) {
    return no(why, "Check nvidia-smi and CUDA_VISIBLE_DEVICES. " + simulate);
  }
  if (trial.status != 0) {
    return no(why, "If the GPU is full or exclusive, choose another with CUDA_VISIBLE_DEVICES.");
  }
  if (trial.use() == nullptr) {
    return no(why, "Check that TMPDIR has room, and that no other preloaded library hooks CUDA.");
  }
  const uint64_t bytes = trial.use()->peak.direct_bytes;
  if (bytes != probe::kBytes || workload_of(trial.process().state(), 0).memsets == 0) {
    return partly(fmt::format("a memset of {} was missed, or its memory counted as {}",
                              format_size(probe::kBytes), format_size(bytes)),
                  kOurFault);
  }
  return yes(fmt::format("contexts, bytes and work on GPU {} of {} visible ({}, CUDA {})",
                         trial.use()->gpu.index, trial.process().records->gpus.size(),
                         trial.use()->gpu.name, trial.fact("cuda-driver")));
}

Visibility check_native_stacks(const ProbeRun& trial) {
  if (trial.allocation_in("hold_memory", Memory::kDirect) != nullptr) {
    return yes("function, file and line, for code built with -g");
  }
  return no("the test program's line was not found",
            "Install vramtrace again, unstripped and with lib/vramtrace/libunwind.so.8.");
}

Visibility check_nvml(const ProbeRun& trial) {
  const trace::Context* context = trial.use()->context;
  if (!trial.process().records->fact("driver")) {
    return no("libnvidia-ml.so.1 did not load, so context sizes and utilisation are unknown",
              "In a container, add \"utility\" to NVIDIA_DRIVER_CAPABILITIES.");
  }
  const char* advice =
      "In a container, use the host's pids (docker run --pid=host). WSL has no cure.";
  if (context == nullptr || !context->bytes) return partly("a context's size is unknown", advice);
  const std::string size = format_size(*context->bytes);
  if (context->estimated) {
    return partly(
        "it has no figure under this process's pid, so a context's " + size + " is an estimate",
        advice);
  }
  return yes(fmt::format("a context takes {} (driver {})", size, trial.fact("driver")));
}

Visibility check_cupti(const ProbeRun& trial) {
  const GpuUse* use = trial.use();
  if (trial.status == 0 && use != nullptr && use->context != nullptr &&
      use->context->seen_by_cupti) {
    return yes("with --cupti, a second witness of contexts");
  }
  return no(trial.status != 0 ? trial.trouble()
                              : trial.told("vramtrace").value_or("it reported no context"),
            "Only --cupti needs it.");
}

Visibility check_python(const ProbeRun& trial) {
  if (trial.use() == nullptr) return no(trial.trouble(), kActivate);
  const std::string name =
      fmt::format("{} at {}", trial.fact("python"), trial.told("executable").value_or("?"));
  if (trial.allocation_in("hold_memory", Memory::kDirect) != nullptr) {
    return yes("lines of Python " + name);
  }
  return no("stacks are native only under Python " + name, "Use CPython 3.8 to 3.14 with the GIL.");
}

Visibility check_pytorch(const ProbeRun& trial) {
  if (const auto why = trial.told("no-pytorch")) return untested(*why, kActivate);
  if (const auto why = trial.told("pytorch-error")) {
    return no(*why, "Install a CUDA build of PyTorch that suits the driver.");
  }
  const auto theirs = trial.told("max-tensor-bytes");
  if (trial.use() == nullptr || !theirs) return no(trial.trouble(), kActivate);
  const std::string name = "PyTorch " + trial.fact("pytorch");
  const uint64_t ours = trial.use()->max_tensor_bytes;
  if (ours == 0) {
    return no(name + " reports no tensors, so only its cache is seen", "Use PyTorch 1.6 or later.");
  }
  // With its cache switched off, PyTorch counts nothing.
  // Under cudaMallocAsync it gives the pool's figure, which has the driver's rounding of each
  // block.
  const uint64_t counted = whole_number(*theirs).value_or(UINT32_MAX);
  const uint64_t slack = trial.told("allocator") == "cudaMallocAsync" ? kPoolRounding : 0;
  if (counted != 0 && (counted < ours || counted > ours + slack)) {
    return partly(fmt::format("{} counts {} bytes, and vramtrace {}", name, *theirs, ours),
                  kOurFault);
  }
  const auto borrows_a_line = [&](const ledger::StackTotals& totals) {
    return trial.process().records->stacks[totals.stack].backward != 0;
  };
  if (std::ranges::none_of(trial.process().state().stacks, borrows_a_line)) {
    return partly(name + "'s tensors, but gradients have no line", kOurFault);
  }
  return yes(fmt::format("every tensor of {}, and the line of backward()", name));
}

Visibility check_runtime(const ProbeRun& trial) {
  if (trial.use() == nullptr || !trial.told("max-tensor-bytes")) {
    return untested("it is tested through PyTorch");
  }
  if (trial.use()->context != nullptr && trial.use()->context->choices_visible) {
    return yes(fmt::format("the calls of CUDA {}, and each thread's choice of device",
                           trial.fact("cuda-runtime")));
  }
  return partly("PyTorch's runtime is static, so a thread's choice of device is out of sight",
                "Nothing: contexts and bytes are still seen in the driver.");
}

class Doctor {
 public:
  void examine() {
    const ProbeRun here = run({probe_path("driver")});
    const bool nested = std::getenv(settings::kSimulatedMemory) != nullptr;
    if (nested) print("The GPUs are simulated: this says nothing about real ones.\n\n");
    show("Driver", check_driver(here));
    const bool has_gpu = here.status == 0 && here.use() != nullptr;
    show("NVML", has_gpu ? check_nvml(here) : untested("it needs a GPU"));
    if (has_gpu) {
      show("Native stacks", check_native_stacks(here));
      examine_python();
      show("CUPTI", check_cupti(run({probe_path("driver")}, cupti_variables_)));
    } else {
      show("CUPTI", untested("it needs a GPU"));
    }
    if (!nested) {
      examine_simulator(has_gpu);
    } else if (!has_gpu) {
      for (const char* level : {"Native stacks", "Python", "PyTorch", "Runtime"}) {
        show(level, untested("it needs a GPU"));
      }
    }
  }

 private:
  static std::string probe_path(const std::string& name) {
    return installed_file("vramtrace/probes/" + name);
  }

  static void show(const char* level, const Visibility& verdict) {
    print(fmt::format("{:<14} {:<9} {}\n", level, verdict.state, printable(verdict.evidence)));
    if (!verdict.advice.empty()) print(fmt::format("{:<24} To do: {}\n", "", verdict.advice));
  }

  ProbeRun run(const Command& command, Variables variables = {}) {
    if (simulation_) {
      variables.insert(simulation_->variables().begin(), simulation_->variables().end());
      variables["CUDA_VISIBLE_DEVICES"] = "0";  // The user's value is about the real GPUs.
    }
    return {command, variables, fmt::format("{}/{}", folder_.path(), ++trials_)};
  }

  static std::optional<std::string> find_python() {
    for (const char* name : {"python", "python3"}) {
      try {
        require_program({name});
        return name;
      } catch (const LaunchError&) {
        continue;
      }
    }
    return std::nullopt;
  }

  void examine_python() {
    const auto python = find_python();
    if (!python) {
      show("Python", untested("no python or python3 is on the PATH", kActivate));
      for (const char* level : {"PyTorch", "Runtime"}) show(level, untested("it needs Python"));
      return;
    }
    const ProbeRun trial = run({*python, probe_path("python.py")});
    show("Python", check_python(trial));
    show("PyTorch", check_pytorch(trial));
    show("Runtime", check_runtime(trial));
    // A real job's recorder would use PyTorch's own CUPTI.
    if (const auto cupti = trial.told("cupti")) {
      const char* others = std::getenv("LD_LIBRARY_PATH");
      std::string folders = std::filesystem::path(*cupti).parent_path();
      if (others != nullptr && *others != '\0') folders += fmt::format(":{}", others);
      cupti_variables_["LD_LIBRARY_PATH"] = folders;
    }
  }

  void examine_simulator(bool has_gpu) {
    simulation_.emplace(SimulateOptions{});
    const ProbeRun trial = run({probe_path("driver")});
    if (trial.status != 0 || trial.use() == nullptr) {
      show("Simulator", no(trial.trouble(), "Install all of vramtrace again."));
      return;
    }
    show("Simulator", yes("--simulate runs jobs without GPUs"));
    if (has_gpu) return;
    print("\nWith no GPU to use, the rest was tested on the simulator.\n\n");
    show("Native stacks", check_native_stacks(trial));
    examine_python();
  }

  TemporaryFolder folder_{"vramtrace-doctor"};
  int trials_ = 0;
  std::optional<Simulation> simulation_;
  Variables cupti_variables_ = {{settings::kCupti, "1"}};
};

}  // namespace

int doctor_command(const DoctorOptions& /*options*/) {
  Doctor().examine();
  return 0;
}

}  // namespace vramtrace
