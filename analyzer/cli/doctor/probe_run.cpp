#include "analyzer/cli/doctor/probe_run.h"

#include <fmt/core.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "analyzer/base/strings.h"
#include "proto/settings.h"

namespace vramtrace {

ProbeRun::ProbeRun(const Command& command, Variables variables, const std::string& folder) {
  variables["LD_PRELOAD"] = with_library("LD_PRELOAD", "libvramtrace.so");
  variables[settings::kRunId] = settings::claim_trace_directory(folder, "doctor");
  variables[settings::kOutput] = folder;
  variables.try_emplace(settings::kCupti, "0");
  const std::string output = folder + ".output";
  Command quiet = {"/bin/sh", "-c", R"(exec "$@" </dev/null >"$0" 2>&1)", output};
  quiet.insert(quiet.end(), command.begin(), command.end());
  status = launch(quiet, variables).status;
  if (status == 128 + SIGINT || status == 128 + SIGTERM) throw std::runtime_error("interrupted");

  std::ifstream file(output);
  for (std::string line; std::getline(file, line);) lines_.push_back(printable(line));
  job_ = load_job({folder});
  for (const auto& process : job_.processes) {
    if (!process->gpus.empty()) process_ = process.get();
  }
}

const GpuUse* ProbeRun::use() const {
  return process_ != nullptr ? &process_->gpus.front() : nullptr;
}

std::string ProbeRun::fact(const std::string& name) const {
  return process_->records->fact(name).value_or("(version unknown)");
}

const Blame* ProbeRun::allocation_in(std::string_view function, Memory memory) const {
  for (const ledger::StackTotals& totals : process_->state().stacks) {
    if (totals.memory != memory) continue;
    for (const Site* site : process_->stacks.sites(totals.stack)) {
      if (contains(site->function, function) && site->line != 0) {
        return &process_->stacks.blame(totals.stack);
      }
    }
  }
  return nullptr;
}

std::optional<std::string> ProbeRun::told(std::string_view name) const {
  const std::string label = fmt::format("{}: ", name);
  for (const std::string& line : lines_) {
    if (line.starts_with(label)) return line.substr(label.size());
  }
  return std::nullopt;
}

std::string ProbeRun::trouble() const {
  if (status == 128 + SIGALRM) return "the test program hung";
  if (status > 128) return fmt::format("the test program died: {}", strsignal(status - 128));
  if (status == 0) return told("vramtrace").value_or("the test program left no trace");
  return lines_.empty() ? fmt::format("the test program exited with {}", status) : lines_.back();
}

}  // namespace vramtrace
