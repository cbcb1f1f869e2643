#include "preload/writer/process_folder.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "preload/base/clock.h"
#include "preload/base/config.h"
#include "preload/base/files.h"
#include "proto/format.h"
#include "proto/secrets.h"

namespace vramtrace::preload {

namespace {

std::vector<std::string> read_command() {
  const std::string bytes = read_file_start("/proc/self/cmdline", format::kMaxStringBytes);
  std::vector<std::string> command;
  for (size_t at = 0; at < bytes.size(); at += command.back().size() + 1) {
    command.emplace_back(bytes.c_str() + at);
  }
  return mask_secrets(std::move(command));
}

}  // namespace

Identity describe_process() {
  utsname system = {};
  uname(&system);
  return {.run_id = config().run_id,
          .host = system.nodename,
          .pid = static_cast<uint32_t>(getpid()),
          .parent_pid = static_cast<uint32_t>(getppid()),
          .start_unix_ns = read_clock(CLOCK_REALTIME) - now(),
          .command = read_command(),
          .directory = config().start_directory,
          .simulated = config().simulated,
          .native_tensor_stacks = config().native,
          .max_size = config().max_size,
          .exec_unix_ns = config().exec_unix_ns};
}

ProcessFolder create_process_folder(const Identity& process) {
  ProcessFolder folder;
  std::string directory = config().output;
  if (settings::claim_trace_directory(directory, process.run_id) != process.run_id) {
    directory += "-" + process.run_id;
    folder.complaint = config().output + " holds another run, so this one goes to " + directory;
    if (settings::claim_trace_directory(directory, process.run_id) != process.run_id) {
      throw std::runtime_error(directory + " holds another run");
    }
  }
  // The time keeps apart restarts, a reused pid, and containers that share a host name and a pid.
  std::string host = process.host;
  std::replace(host.begin(), host.end(), '/', '_');
  folder.path = directory + "/" + host + "-" + std::to_string(process.pid) + "-" +
                std::to_string(process.start_unix_ns);
  if (mkdir(folder.path.c_str(), 0700) == 0) return folder;
  // The block of this file has room even on a full disk.
  const std::string cause = "cannot create " + folder.path + ": " + std::strerror(errno);
  try {
    append_to_file(directory + "/" + std::string(format::kRunIdFile),
                   std::string(settings::kUnrecordedMark) + cause + "\n");
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the first cause says more.
  }
  throw std::runtime_error(cause);
}

}  // namespace vramtrace::preload
