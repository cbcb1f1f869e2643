#include "analyzer/cli/fit/process_tree.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

sigset_t awaited_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  return signals;
}

std::vector<pid_t> children_other_than(const std::vector<pid_t>& others) {
  std::vector<pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = whole_number(entry.path().filename().string());
    std::string line;
    if (!pid || !std::getline(std::ifstream(entry.path() / "stat"), line, '\0')) continue;
    char state = 0;
    pid_t parent = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
    if (parent == getpid() && std::ranges::count(others, *pid) == 0)
      children.push_back(static_cast<pid_t>(*pid));
  }
  return children;
}

}  // namespace

Interruptible::Interruptible() {
  std::signal(SIGCHLD, SIG_DFL);
  const sigset_t signals = awaited_signals();
  sigprocmask(SIG_BLOCK, &signals, &before_);
}

Interruptible::~Interruptible() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

ProcessTree::ProcessTree(const Command& command, const Variables& variables, const std::string& log,
                         const std::function<void()>& prepare)
    : strangers_(children_other_than({})) {
  // So that whatever loses its parent becomes a child of this process.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  root_ = fork();
  if (root_ < 0) throw LaunchError(command.front(), errno);
  if (root_ > 0) return;
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  const sigset_t signals = awaited_signals();
  sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDOUT_FILENO);
  dup2(STDOUT_FILENO, STDERR_FILENO);
  prepare();
  const LaunchError error(command.front(), become(command, variables));
  std::fprintf(stderr, "%s\n", error.what());
  _exit(error.status());
}

// A generation at a time, with SIGKILL: a job may save a checkpoint or upload when it is asked to
// end. The pause lets Python's and PyTorch's helpers see their parent go, and free its shared
// memory.
ProcessTree::~ProcessTree() {
  for (std::vector<pid_t> children; !(children = children_other_than(strangers_)).empty();) {
    for (const pid_t child : children) kill(child, SIGKILL);
    for (const pid_t child : children) waitpid(child, nullptr, 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

std::optional<int> ProcessTree::wait(std::chrono::milliseconds patience) {
  const sigset_t signals = awaited_signals();
  const timespec limit = {patience.count() / 1000, patience.count() % 1000 * 1'000'000};
  const int signal = sigtimedwait(&signals, nullptr, &limit);
  if (signal > 0 && signal != SIGCHLD) throw Interruption{signal};
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == root_) return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return std::nullopt;
}

}  // namespace vramtrace
