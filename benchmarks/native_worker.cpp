// Reads a workload's name from each line of standard input, runs it for a moment, and prints the
// nanoseconds that one operation took.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "tests/recorder/jobs/fake_c10.h"

namespace {

constexpr int kDepth = 30;

double nanoseconds(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e9 + static_cast<double>(time.tv_nsec);
}

// The thread's own CPU time, so that sharing a core with another thread is not counted.
template <typename Operation>
[[gnu::noinline]] double time_at_depth(int depth, int count, Operation operation) {
  if (depth > 0) {
    const volatile double kept_as_a_call = time_at_depth(depth - 1, count, operation);
    return kept_as_a_call;
  }
  const double start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  for (int round = 0; round < count; ++round) operation();
  return (nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start) / count;
}

void check(int result) {
  if (result == 0) return;
  std::cerr << "a CUDA call failed with error " << result << '\n';
  std::exit(1);
}

double host_allocations() {
  return time_at_depth(kDepth, 20'000, [] {
    void* volatile block = std::malloc(4096);
    std::free(block);
  });
}

double device_allocations() {
  // This one keeps the driver's 2 MiB page in place, so that the loop is cheap beside the recorder.
  static void* neighbour = nullptr;
  if (neighbour == nullptr) check(cudaMalloc(&neighbour, 4096));
  return time_at_depth(kDepth, 10'000, [] {
    void* block = nullptr;
    check(cudaMalloc(&block, 4096));
    check(cudaFree(block));
  });
}

double launches() {
  static CUfunction kernel = [] {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    check(cudaSetDevice(0));
    check(cuModuleLoadData(
        &module, ".version 7.0\n.target sm_52\n.address_size 64\n.entry nothing() { ret; }"));
    check(cuModuleGetFunction(&function, module, "nothing"));
    return function;
  }();
  return time_at_depth(kDepth, 50'000, [] {
    check(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  });
}

double counter_and_clock() {
  static std::atomic<uint64_t> counter = 0;
  return time_at_depth(kDepth, 50'000, [] {
    timespec time = {};
    counter.fetch_add(1, std::memory_order_relaxed);
    clock_gettime(CLOCK_MONOTONIC, &time);
  });
}

double events_on(unsigned thread_count) {
  check(cudaSetDevice(0));
  std::vector<double> times(thread_count);
  {
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (uintptr_t index = 0; index < thread_count; ++index) {
      threads.emplace_back([&times, index] {
        times[index] = time_at_depth(kDepth, 20'000, [index] {
          report_tensor((index + 1) << 20, 512);
          report_tensor((index + 1) << 20, -512);
        });
      });
    }
  }
  double sum = 0;
  for (const double time : times) sum += time;
  return sum / thread_count / 2;
}

// A million blocks are taken and kept, more come and go, and all are freed. Each call is timed.
double longest_pause() {
  std::vector<void*> kept(1'000'000);
  check(cudaSetDevice(0));
  double longest = 0;
  const auto timed = [&](auto call) {
    const double start = nanoseconds(CLOCK_MONOTONIC);
    check(call());
    longest = std::max(longest, nanoseconds(CLOCK_MONOTONIC) - start);
  };
  for (void*& block : kept) timed([&] { return cudaMalloc(&block, 512); });
  for (size_t turn = 0; turn < 5 * kept.size(); ++turn) {
    void* block = nullptr;
    timed([&] { return cudaMalloc(&block, 512); });
    timed([&] { return cudaFree(block); });
  }
  for (void* block : kept) timed([&] { return cudaFree(block); });
  return longest;
}

}  // namespace

int main() {
  const std::map<std::string, std::function<double()>> workloads = {
      {"malloc", host_allocations},
      {"cudaMalloc", device_allocations},
      {"pause", longest_pause},
      {"launch", launches},
      {"counter-and-clock", counter_and_clock},
      {"one-thread", [] { return events_on(1); }},
      {"every-core", [] { return events_on(std::thread::hardware_concurrency()); }},
  };
  for (std::string name; std::getline(std::cin, name);)
    std::cout << workloads.at(name)() << '\n' << std::flush;
}
