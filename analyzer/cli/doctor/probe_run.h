// One recorded run of a probe from cli/probes/, for the doctor.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "analyzer/cli/launch/launch.h"
#include "analyzer/model/job.h"

namespace vramtrace {

class ProbeRun {
 public:
  // Runs the command under the recorder, with its trace and output in the new directory `folder`.
  ProbeRun(const Command& command, Variables variables, const std::string& folder);

  // Null unless the trace shows a context.
  const GpuUse* use() const;
  // These need use().
  const Process& process() const { return *process_; }
  std::string fact(const std::string& name) const;
  // The blame of a block of this kind that was allocated under that function; null without one.
  const Blame* allocation_in(std::string_view function, Memory memory) const;

  // What the probe printed after "NAME: ".
  std::optional<std::string> told(std::string_view name) const;
  // Why the probe failed, or why its trace is empty.
  std::string trouble() const;

  int status;

 private:
  std::vector<std::string> lines_;
  Job job_;
  const Process* process_ = nullptr;
};

}  // namespace vramtrace
