#include "analyzer/cli/launch/launch.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "analyzer/base/host.h"
#include "analyzer/base/strings.h"
#include "analyzer/cli/launch/signal_witness.h"
#include "analyzer/cli/output.h"

namespace vramtrace {

namespace {

namespace fs = std::filesystem;

constexpr std::array kForwarded = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
                                   SIGALRM, SIGXCPU, SIGURG,  SIGABRT, SIGPWR};

// A scheduler signals a job's processes one after another.
constexpr timespec kSweep = {.tv_nsec = 100'000'000};

int why_not_runnable(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return EISDIR;
  return access(path.c_str(), X_OK) == 0 ? 0 : errno;
}

// Holds back the signals to forward, and SIGCHLD, for sigwaitinfo.
class HeldSignals {
 public:
  HeldSignals() : child_handler_(std::signal(SIGCHLD, SIG_DFL)) {
    sigemptyset(&held_);
    sigaddset(&held_, SIGCHLD);
    for (const int signal : kForwarded) sigaddset(&held_, signal);
    for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) sigaddset(&held_, signal);
    sigprocmask(SIG_BLOCK, &held_, &original_);
  }
  // A signal that came as the job ended was meant for the job, and must not cost the report.
  ~HeldSignals() {
    const timespec no_wait = {};
    while (sigtimedwait(&held_, nullptr, &no_wait) > 0) continue;
    restore();
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  void restore() const {
    std::signal(SIGCHLD, child_handler_);
    sigprocmask(SIG_SETMASK, &original_, nullptr);
  }

  siginfo_t next() const {
    siginfo_t info = {};
    while (sigwaitinfo(&held_, &info) < 0) continue;
    return info;
  }

  // A scheduler may reach the job first, and this process a moment later.
  static bool is_stop_coming() {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    return sigtimedwait(&stop, nullptr, &kSweep) == SIGTERM;
  }

 private:
  void (*child_handler_)(int);
  sigset_t held_ = {};
  sigset_t original_ = {};
};

bool should_forward(const siginfo_t& info, pid_t child, SignalWitness& witness) {
  if (info.si_signo == SIGCHLD) return false;
  nanosleep(&kSweep, nullptr);
  // The witness keeps only one of a kind, so a repeat by now counts as the same signal.
  sigset_t same;
  sigemptyset(&same);
  sigaddset(&same, info.si_signo);
  const timespec no_wait = {};
  sigtimedwait(&same, nullptr, &no_wait);
  const bool job_has_it = witness.also_received(info) && getpgid(child) == getpgrp();
  return !job_has_it && info.si_pid != child;
}

// sigabbrev_np is newer than the oldest glibc that we run on.
std::string signal_name(int signal) {
  static const std::map<int, const char*> kNames = {
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
      {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"}, {SIGXFSZ, "SIGXFSZ"},
      {SIGSYS, "SIGSYS"}};
  const auto name = kNames.find(signal);
  return name != kNames.end() ? name->second : fmt::format("signal {}", signal);
}

}  // namespace

LaunchError::LaunchError(const std::string& program, int error)
    : std::runtime_error(
          fmt::format("cannot run {}: {}", program,
                      error == ENOENT ? "command not found (no such file)" : std::strerror(error))),
      status_(error == ENOENT ? 127 : 126) {}

void require_program(const Command& command) {
  const std::string& program = command.front();
  const char* path = std::getenv("PATH");
  int error = ENOENT;
  if (program.find('/') != std::string::npos) {
    error = why_not_runnable(program);
  } else if (path == nullptr) {
    return;  // execvp has a default of its own.
  } else {
    std::istringstream folders(std::string(path) + ":");
    for (std::string folder; error != 0 && std::getline(folders, folder, ':');) {
      const fs::path candidate = fs::path(folder) / program;
      std::error_code ignored;
      if (fs::is_regular_file(candidate, ignored)) error = why_not_runnable(candidate);
    }
  }
  if (std::error_code ignored; error == ENOENT && fs::is_regular_file(program, ignored)) {
    print_error(fmt::format("for the file of that name here, write {}",
                            program.ends_with(".py") ? "python " + path_for_shell(program)
                                                     : path_for_shell("./" + program)));
  }
  if (error != 0) throw LaunchError(program, error);
}

int become(const Command& command, const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  return errno;
}

Ending launch(const Command& command, const Variables& variables,
              const std::function<void()>& on_start) {
  const HeldSignals signals;
  std::array<int, 2> error_pipe = {};
  if (pipe2(error_pipe.data(), O_CLOEXEC) != 0) throw LaunchError(command.front(), errno);
  const pid_t launcher = getpid();
  const pid_t child = fork();
  if (child == 0) {
    // Whoever kills the launcher means the job, and SIGKILL cannot be forwarded.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) std::raise(SIGKILL);
    signals.restore();
    const int error = become(command, variables);
    _exit(write(error_pipe[1], &error, sizeof error) < 0 ? 126 : 127);
  }
  int error = child < 0 ? errno : 0;
  close(error_pipe[1]);
  if (read(error_pipe[0], &error, sizeof error) > 0) waitpid(child, nullptr, 0);
  close(error_pipe[0]);
  if (error != 0) throw LaunchError(command.front(), error);

  // It comes after the job, so that it has no signal that the job lacks.
  SignalWitness witness(command);
  if (on_start) on_start();
  int status = 0;
  uint64_t stopped = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const siginfo_t info = signals.next();
    if (info.si_signo == SIGTERM && info.si_pid != child) stopped = unix_now_ns();
    if (should_forward(info, child, witness)) kill(child, info.si_signo);
  }
  const uint64_t ended = unix_now_ns();
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (signal == SIGTERM && stopped == 0 && HeldSignals::is_stop_coming()) stopped = ended;
  return {signal != 0 ? 128 + signal : WEXITSTATUS(status), signal, ended, stopped};
}

void tell_of_signal(const Ending& ending) {
  // A closed pipe is how `| head` ends a job.
  if (ending.signal == 0 || ending.signal == SIGPIPE) return;
  print_error(fmt::format(
      "the job was killed by {} ({}){}", signal_name(ending.signal), strsignal(ending.signal),
      ending.signal == SIGKILL
          ? ", as when the host runs out of memory or a scheduler's limit is reached"
          : ""));
}

int end_like(const Ending& ending) {
  if (ending.signal == 0) return ending.status;
  std::fflush(nullptr);
  // A core file of the launcher would overwrite the job's.
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(ending.signal, SIG_DFL);
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, ending.signal);
  sigprocmask(SIG_UNBLOCK, &one, nullptr);
  std::raise(ending.signal);
  return ending.status;
}

std::string with_default(const char* variable, const std::string& setting) {
  const char* own = std::getenv(variable);
  return own != nullptr ? setting + ":" + own : setting;
}

std::string installed_file(const std::string& name) {
  const fs::path root = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  std::string path = root / "lib" / name;
  if (access(path.c_str(), R_OK) != 0) {
    throw std::runtime_error(fmt::format("cannot load {}: {}. Build or install all of vramtrace.",
                                         path, std::strerror(errno)));
  }
  return path;
}

std::string with_library(const char* variable, const std::string& library) {
  std::string path = installed_file(library);
  const bool splits_at_spaces = std::strcmp(variable, "LD_PRELOAD") == 0;
  if (path.find_first_of(splits_at_spaces ? ": " : ":") != std::string::npos) {
    throw std::runtime_error(fmt::format(
        "{} cannot name {}: move vramtrace to a path with no space or colon", variable, path));
  }
  const char* value = std::getenv(variable);
  std::string others = value != nullptr ? value : "";
  if (others.empty()) return path;
  if (others.find(path) != std::string::npos) return others;
  // Ours comes first to see every call, but AddressSanitizer refuses to run unless it does.
  const bool sanitized = others.find("libasan") != std::string::npos ||
                         others.find("libclang_rt.asan") != std::string::npos;
  return sanitized ? others + ":" + path : path + ":" + others;
}

}  // namespace vramtrace
