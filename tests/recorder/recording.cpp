#include "tests/recorder/recording.h"

#include "analyzer/trace/directory.h"

namespace vramtrace::test {

std::string recorder_library() { return build_path("lib/libvramtrace.so"); }
std::string job(const std::string& name) { return build_path("tests/bin/" + name); }
std::string job_library(const std::string& name) {
  return build_path("tests/lib/lib" + name + ".so");
}

Result simulate(const Scratch& scratch, const Arguments& command, const Environment& environment) {
  Arguments launcher = {vramtrace(), "simulate", "--gpus", "2", "--", "env"};
  for (const auto& [name, value] : environment) launcher.push_back((name + '=').append(value));
  return scratch.run(launcher + command);
}

Result record(const Scratch& scratch, const Arguments& command, Environment environment) {
  environment.emplace("LD_PRELOAD", recorder_library());
  environment.emplace("VRAMTRACE_OUTPUT", "trace");
  return simulate(scratch, command, environment);
}

std::vector<trace::ProcessTrace> read_processes(const std::string& directory,
                                                const trace::ReadOptions& options) {
  std::vector<trace::ProcessTrace> processes;
  for (const auto& folder : trace::list_traces({directory}).process_folders) {
    processes.push_back(trace::read_process(folder, options));
  }
  return processes;
}

trace::Records read_allocations(const std::string& directory, std::vector<Event>& allocations) {
  struct Collector : trace::Observer {
    explicit Collector(std::vector<Event>& into) : events(into) {}
    size_t look_ahead(std::span<const Event> coming, const Ledger&) override {
      return coming.size();
    }
    void take(const Event& event, const Ledger&) override {
      if (event.op == Op::kAlloc) events.push_back(event);
    }
    void restore(const Ledger&, const Ledger&) override {}

    std::vector<Event>& events;
  } collector(allocations);
  return read_processes(directory, {.observer = &collector}).at(0).records;
}

Totals totals_of(const std::vector<trace::ProcessTrace>& processes) {
  Totals totals;
  for (const trace::ProcessTrace& process : processes) {
    for (const ledger::StackTotals& stack : process.ledger.state().stacks) {
      totals.allocations += stack.allocated.blocks;
      totals.frees += stack.allocated.blocks - stack.live.blocks;
    }
  }
  return totals;
}

}  // namespace vramtrace::test
