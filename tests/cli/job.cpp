// A CUDA job that does what its arguments say, in order.
//
//   allocate MIB   leak COUNT   exit STATUS   raise SIGNAL
//   signal-parent SIGNAL   has it sent to the parent, and waits for it to arrive here
//   signal-group SIGNAL    the same, sent to the process group; then says whether it came again
//   fork MIB               the child does the rest, and the parent allocates this much
//   exec                   starts afresh with the rest
#include <cuda_runtime_api.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

void allocate(size_t mebibytes) {
  void* block = nullptr;
  if (cudaMalloc(&block, mebibytes << 20) != cudaSuccess ||
      cudaMemset(block, 0, 1) != cudaSuccess) {
    std::fprintf(stderr, "job: %s\n", cudaGetErrorString(cudaGetLastError()));
    std::exit(99);
  }
}

void await_signal(int number, bool for_group) {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, number);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);
  // The launcher does not hand a job's own signal back to it, so another process sends it.
  const pid_t target = for_group ? 0 : getppid();
  if (fork() == 0) _exit(kill(target, number));
  const timespec patience{.tv_sec = 20};
  std::printf("received %d\n", sigtimedwait(&awaited, nullptr, &patience));
  const timespec moment{.tv_nsec = 500'000'000};
  if (for_group && sigtimedwait(&awaited, nullptr, &moment) > 0) std::puts("and again");
}

}  // namespace

int main(int, char** argv) {
  for (char** word = argv + 1; *word != nullptr; ++word) {
    const std::string step = *word;
    if (step == "exec") {
      *word = argv[0];
      execv(argv[0], word);
      return 98;
    }
    const int number = std::stoi(*++word);
    if (step == "allocate") allocate(number);
    if (step == "exit") return number;
    if (step == "raise") raise(number);
    if (step.starts_with("signal-")) await_signal(number, step == "signal-group");
    for (int block = 0; step == "leak" && block < number; ++block) allocate(4);
    if (step == "fork" && fork() != 0) {
      allocate(number);
      int status = 1;
      wait(&status);
      return status == 0 ? 0 : 97;
    }
  }
}
