// Tells a signal for the launcher alone from one that the job has received too.
//
// A terminal, `timeout` and schedulers signal a whole process group, or every process of a job.
// Forwarding such a signal would deliver it twice, and many jobs abandon their checkpoint at the
// second. The kernel does not say who else was signalled, so an idle process stands beside the job.
#pragma once

#include <sys/types.h>

#include <csignal>

#include "analyzer/cli/launch/launch.h"

namespace vramtrace {

class SignalWitness {
 public:
  // `command` is the job's, and the end of this program's own arguments.
  explicit SignalWitness(const Command& command);
  ~SignalWitness();
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;

  // Whether it has this signal from the same sender. False when it cannot say.
  bool also_received(const siginfo_t& info);

 private:
  void dismiss();

  pid_t pid_ = -1;
  int socket_ = -1;
};

}  // namespace vramtrace
