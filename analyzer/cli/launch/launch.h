// Starts the user's command as a shell would, and stays out of its way.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace vramtrace {

using Command = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

// The command could not be started. `status` is a shell's: 127 when it is missing, else 126.
class LaunchError : public std::runtime_error {
 public:
  LaunchError(const std::string& program, int error);
  int status() const { return status_; }

 private:
  int status_;
};

// Throws LaunchError, so that a mistyped command is refused before anything is made for it.
void require_program(const Command& command);

struct Ending {
  int status = 0;  // As a shell gives it: 128 + N after signal N.
  int signal = 0;  // That killed it.
  uint64_t ended_unix_ns = 0;
  uint64_t stopped_unix_ns = 0;  // When this process was last sent SIGTERM from outside, or 0.
};

// Replaces this process, or else returns errno.
int become(const Command& command, const Variables& variables);

// Runs the command with `variables` added, and forwards signals to it. It is killed if this
// process is. `on_start` comes after the last fork, so it may start a thread.
Ending launch(const Command& command, const Variables& variables,
              const std::function<void()>& on_start = {});

// Says on standard error which signal killed the job, as the shell would have without us.
void tell_of_signal(const Ending& ending);

// Dies by the signal that killed the job: a shell goes on with its loop after any exit, even with
// 130. Returns the status otherwise, and in a container's first process, which cannot kill itself.
int end_like(const Ending& ending);

// A variable's list of settings with `setting` first, so that the user's own wins.
std::string with_default(const char* variable, const std::string& setting);

// The path of a file in the installation's lib folder. Throws std::runtime_error without it.
std::string installed_file(const std::string& name);

// The list in LD_PRELOAD or LD_AUDIT with one of vramtrace's libraries added. `library` is relative
// to the installation's lib folder. Throws std::runtime_error when it cannot be loaded from there.
std::string with_library(const char* variable, const std::string& library);

}  // namespace vramtrace
