#include "analyzer/cli/launch/signal_witness.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <iterator>
#include <string_view>

namespace vramtrace {

namespace {

constexpr pid_t kNoSender = -1;

// `pkill -f` must pick the witness when it picks the job, and not when it picks only the launcher.
void keep_only_in_title(const Command& command) {
  constexpr std::string_view kTitle = "(witness)";
  prctl(PR_SET_NAME, std::string(kTitle).c_str());
  std::ifstream file("/proc/self/cmdline");
  const std::string title(std::istreambuf_iterator<char>(file), {});
  std::string words;
  for (const std::string& word : command) words.append(word).push_back('\0');
  if (!title.ends_with(words) || title.size() <= words.size() + kTitle.size() ||
      !title.starts_with(program_invocation_name)) {
    return;
  }
  std::fill_n(program_invocation_name, title.size() - words.size(), '\0');
  std::ranges::copy(kTitle, program_invocation_name);
}

// Answers each signal's number with who sent it, until the launcher is gone.
[[noreturn]] void bear_witness(int socket) {
  for (int signal = 0; read(socket, &signal, sizeof signal) == sizeof signal;) {
    sigset_t asked;
    sigemptyset(&asked);
    sigaddset(&asked, signal);
    siginfo_t info = {};
    const timespec no_wait = {};
    const pid_t sender = sigtimedwait(&asked, &info, &no_wait) == signal ? info.si_pid : kNoSender;
    send(socket, &sender, sizeof sender, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

SignalWitness::SignalWitness(const Command& command) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  pid_ = fork();
  if (pid_ == 0) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);
    close(ends[0]);
    keep_only_in_title(command);
    bear_witness(ends[1]);
  }
  close(ends[1]);
  socket_ = ends[0];
}

SignalWitness::~SignalWitness() { dismiss(); }

bool SignalWitness::also_received(const siginfo_t& info) {
  constexpr int kPatienceMs = 5000;
  pollfd answer = {.fd = socket_, .events = POLLIN};
  pid_t sender = kNoSender;
  if (send(socket_, &info.si_signo, sizeof info.si_signo, MSG_NOSIGNAL) < 0 ||
      poll(&answer, 1, kPatienceMs) != 1 || read(socket_, &sender, sizeof sender) <= 0) {
    dismiss();
  }
  return sender == info.si_pid;
}

void SignalWitness::dismiss() {
  if (socket_ >= 0) close(socket_);
  if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  socket_ = pid_ = -1;
}

}  // namespace vramtrace
