// A command that runs out of the user's sight, and all that it starts. None of it outlives this.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/cli/launch/launch.h"

namespace vramtrace {

// The user has asked vramtrace to stop. It is to die of the signal, once it has cleaned up.
struct Interruption {
  int signal;
};

// Holds those signals back, from now until it goes, so that ProcessTree::wait can throw.
class Interruptible {
 public:
  Interruptible();
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

 private:
  sigset_t before_ = {};
};

class ProcessTree {
 public:
  // Both of its streams go to the file `log`. `prepare` runs in the child.
  ProcessTree(const Command& command, const Variables& variables, const std::string& log,
              const std::function<void()>& prepare);
  ~ProcessTree();
  ProcessTree(const ProcessTree&) = delete;
  ProcessTree& operator=(const ProcessTree&) = delete;

  // The command's status as a shell gives it, once it has ended. Throws Interruption.
  std::optional<int> wait(std::chrono::milliseconds patience);

 private:
  std::vector<pid_t> strangers_;  // Children from before, such as the tee of a shell's >(tee).
  pid_t root_;
};

}  // namespace vramtrace
