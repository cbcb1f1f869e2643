// `ledger [STATE]` prints the simulator's own account as JSON, for tests to compare with a trace.

#include <cinttypes>
#include <cstdio>
#include <stdexcept>

#include "simulator/machine/machine.h"

namespace vramtrace::simulator {
namespace {

void print(const char* name, Bytes bytes, const char* after) {
  std::printf(R"("%s": {"requested": %)" PRId64 R"(, "charged": %)" PRId64 "}%s", name,
              bytes.requested, bytes.charged, after);
}

void print(const char* name, const Tally& tally) {
  std::printf(",\n    \"%s\": {", name);
  print("now", tally.now, ", ");
  print("peak", tally.peak, ", ");
  print("at_teardown", tally.at_teardown, "}");
}

void print(const Process& process) {
  std::printf(R"( {"pid": %d, "alive": %s, "queries_during_capture": %)" PRIu64
              R"(, "process_lists": %)" PRIu64 R"(, "gpus": [)",
              process.pid, process.alive ? "true" : "false", process.queries_during_capture,
              process.process_lists);
  const char* separator = "\n";
  for (int gpu = 0; gpu < kMaxGpus; ++gpu) {
    const Account& account = process.gpus[gpu];
    if (account.contexts_created == 0 && account.device.peak.charged == 0) continue;
    std::printf(R"(%s  {"gpu": %d, "contexts": %d, "contexts_created": %d, "launches": %)" PRIu64,
                separator, gpu, account.contexts, account.contexts_created, account.launches);
    print("device", account.device);
    for (size_t kind = 0; kind < kKindNames.size(); ++kind) {
      print(kKindNames[kind], account.kinds[kind]);
    }
    std::printf("}");
    separator = ",\n";
  }
  std::printf("]}");
}

}  // namespace
}  // namespace vramtrace::simulator

int main(int argc, char** argv) try {
  using namespace vramtrace::simulator;
  const char* state = argc > 1 ? argv[1] : std::getenv("VRAMTRACE_SIM_STATE");
  if (!state || argc > 2) throw std::runtime_error("give one state directory");
  Machine machine(state);
  std::printf(R"({"processes": [)");
  const char* separator = "\n";
  for (const Process* process : machine.processes()) {
    std::printf("%s", separator);
    print(*process);
    separator = ",\n";
  }
  std::printf("]}\n");
} catch (const std::exception& error) {
  vramtrace::simulator::complain("cannot read the ledger:", error.what());
  return 2;
}
