// Kernel time, utilisation and stream capture.

#include <thread>

#include "tests/simulator/simulation.h"

extern "C" cudaError_t cudaStreamBeginCapture_ptsz(cudaStream_t, cudaStreamCaptureMode);

namespace vramtrace::test {
namespace {

constexpr uint64_t kMs = 1'000'000;

TEST(SimulatedWork, UtilisationIsTheBusyShareOfTheLastWholePeriod) {
  static simulator::WorkQueue queue;
  // A period is 170 ms, and one begins here.
  const uint64_t start = 5100 * kMs;
  for (uint64_t ms = 0; ms < 1020; ms += 10) queue.push(2 * kMs, start + ms * kMs);
  queue.push(935 * kMs, start + 1020 * kMs);
  EXPECT_EQ(queue.utilisation(start + 1180 * kMs), 20) << "it lags";
  EXPECT_EQ(queue.utilisation(start + 1900 * kMs), 100) << "a deep queue outlasts its launches";
  EXPECT_EQ(queue.utilisation(start + 2100 * kMs), 50);
  EXPECT_EQ(queue.utilisation(start + 2300 * kMs), 0);
}

TEST(SimulatedWork, ALaunchBlocksOnceTheQueueIsFull) {
  simulate({{"VRAMTRACE_SIM_KERNEL_TIME", std::to_string(kMs)}}, [] {
    OK(cudaSetDevice(0));
    const uint64_t start = simulator::now_ns();
    for (int i = 0; i < 1024 + 100; ++i) OK(launch());
    EXPECT_GE(simulator::now_ns() - start, 100 * kMs);
  });
}

TEST(SimulatedWork, ABlockingCopyWaitsForTheQueue) {
  simulate({{"VRAMTRACE_SIM_KERNEL_TIME", std::to_string(20 * kMs)}}, [] {
    void* block = nullptr;
    int value = 0;
    OK(cudaMalloc(&block, sizeof value));
    const uint64_t start = simulator::now_ns();
    for (int i = 0; i < 3; ++i) OK(launch());
    OK(cudaMemcpy(&value, block, sizeof value, cudaMemcpyDeviceToHost));
    EXPECT_GE(simulator::now_ns() - start, 60 * kMs);
    OK(cudaStreamQuery(nullptr));
  });
}

TEST(SimulatedWork, OnlyTheStreamWithWorkIsBusy) {
  simulate({{"VRAMTRACE_SIM_KERNEL_TIME", std::to_string(3'600'000 * kMs)}}, [] {
    cudaStream_t side = nullptr;
    cudaEvent_t event = nullptr;
    OK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    OK(cudaEventCreate(&event));
    OK(launch(side));
    EXPECT_EQ(cudaStreamQuery(side), cudaErrorNotReady);
    OK(cudaStreamQuery(nullptr));
    OK(cudaEventRecord(event, side));
    OK(cudaStreamWaitEvent(nullptr, event));
    EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
  });
}

// Makes `call` while a capture is open, and expects the outcome of both.
void expect_capture(cudaStreamCaptureMode mode,
                    const std::function<cudaError_t(cudaStream_t)>& call, cudaError_t of_call,
                    cudaError_t of_capture) {
  simulate([&] {
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, mode));
    EXPECT_EQ(call(stream), of_call);
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), of_capture);
    EXPECT_EQ(graph != nullptr, of_capture == cudaSuccess);
  });
}

cudaError_t allocate(cudaStream_t) {
  void* block = nullptr;
  return cudaMalloc(&block, 1);
}

cudaError_t allocate_on_another_thread(cudaStream_t stream) {
  cudaError_t result = cudaErrorUnknown;
  std::thread([&] { result = allocate(stream); }).join();
  return result;
}

cudaError_t allocate_relaxed(cudaStream_t stream) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  return allocate(stream);
}

cudaError_t branch_and_never_join(cudaStream_t stream) {
  cudaStream_t side = nullptr;
  cudaEvent_t event = nullptr;
  cudaStreamCreate(&side);
  cudaEventCreate(&event);
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(side, event);
  return static_cast<cudaError_t>(launch(side));
}

TEST(SimulatedCapture, FollowsTheRulesOfEachMode) {
  constexpr auto kGlobal = cudaStreamCaptureModeGlobal;
  constexpr auto kUnsafe = cudaErrorStreamCaptureUnsupported;
  constexpr auto kSpoiled = cudaErrorStreamCaptureInvalidated;
  expect_capture(kGlobal, allocate, kUnsafe, kSpoiled);
  expect_capture(kGlobal, allocate_on_another_thread, kUnsafe, kSpoiled);
  expect_capture(kGlobal, allocate_relaxed, cudaSuccess, cudaSuccess);
  expect_capture(cudaStreamCaptureModeThreadLocal, allocate, kUnsafe, kSpoiled);
  expect_capture(cudaStreamCaptureModeThreadLocal, allocate_on_another_thread, cudaSuccess,
                 cudaSuccess);
  expect_capture(cudaStreamCaptureModeRelaxed, cudaStreamSynchronize, kUnsafe, kSpoiled);
  expect_capture(kGlobal, branch_and_never_join, cudaSuccess, cudaErrorStreamCaptureUnjoined);
  expect_capture(
      kGlobal, [](cudaStream_t) { return static_cast<cudaError_t>(launch()); },
      cudaErrorStreamCaptureImplicit, kSpoiled);
}

TEST(SimulatedCapture, ThePerThreadStreamCapturesAndQueriesAreCounted) {
  simulate([] {
    size_t bytes = 0;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    OK(cudaMemGetInfo(&bytes, &bytes));
    EXPECT_EQ(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal),
              cudaErrorStreamCaptureUnsupported);
    OK(cudaStreamBeginCapture_ptsz(nullptr, cudaStreamCaptureModeGlobal));
    OK(launch(cudaStreamPerThread));
    OK(cudaMemGetInfo(&bytes, &bytes));
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    EXPECT_EQ(ledger().queries_during_capture, 1);
    OK(cudaGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 3; ++i) OK(cudaGraphLaunch(executable, nullptr));
    EXPECT_EQ(ledger().gpus[0].launches, 3);
  });
}

}  // namespace
}  // namespace vramtrace::test
