// Unmodified programs, with the stand-ins swapped in by the audit library.

#include <nlohmann/json.hpp>

#include "tests/simulator/simulation.h"

namespace vramtrace::test {
namespace {

std::string in_simulator(const std::string& name) {
  return build_path("lib/vramtrace/simulator/" + name);
}

class SimulatedJob : public testing::Test {
 protected:
  std::string run(const Arguments& command, Environment environment = {}) {
    environment.merge(two_gpus(scratch));
    environment.emplace("LD_AUDIT", in_simulator("libvramtrace-audit.so"));
    const Result result = scratch.run(command, environment);
    EXPECT_EQ(result.status, 0) << result.err;
    return result.out;
  }

  void train(const Arguments& parts, const Environment& environment = {}) {
    run(Arguments{torch_python(), source_path("tests/simulator/training.py")} + parts, environment);
  }

  nlohmann::json first_gpu() {
    return nlohmann::json::parse(run({in_simulator("ledger")}))["processes"][0]["gpus"][0];
  }

  Scratch scratch;
};

TEST_F(SimulatedJob, EverySpellingOfALibraryLoadsItsStandIn) {
  const std::string load = build_path("tests/bin/load_library");
  std::filesystem::create_symlink(scratch.write("libcudart.so.12.9.79", ""),
                                  scratch / "libcudart.so");
  EXPECT_EQ(run({load, "libcuda.so", "cuInit"}), in_simulator("libcuda.so.1\n"));
  for (const std::string& name : {scratch / "libcudart.so", scratch / "libcudart.so.12.9.79"}) {
    EXPECT_EQ(run({load, name, "cudaMalloc"}), in_simulator("libcudart.so.12\n"));
  }
  EXPECT_EQ(run({load, scratch / "libcudart.so.130", "cudaMalloc"}), "missing\n");
  EXPECT_EQ(run({load, scratch / "libcudart.so.13", "cudaMalloc"},
                {{"VRAMTRACE_SIM_KEEP", "libcupti,libcudart"}}),
            "missing\n");
  EXPECT_EQ(run({load, "libnvidia-ml.so.1", "nvmlInit_v2"}, {{"VRAMTRACE_SIM_NVML", "missing"}}),
            "missing\n");
}

TEST_F(SimulatedJob, TheSimulatorCanBeMoved) {
  std::filesystem::create_directory(scratch / "moved");
  for (const std::string name : {"libvramtrace-audit.so", "libcuda.so.1"}) {
    std::filesystem::copy(in_simulator(name), scratch / ("moved/" + name));
  }
  EXPECT_EQ(run({build_path("tests/bin/load_library"), "libcuda.so.1", "cuInit"},
                {{"LD_AUDIT", "moved/libvramtrace-audit.so"}}),
            scratch / "moved/libcuda.so.1\n");
}

TEST_F(SimulatedJob, CudaPythonUsesTheDriver) {
  run({cache_path("torch-cu13/bin/python"), source_path("tests/simulator/driver_client.py")});
  const nlohmann::json gpu = first_gpu();
  EXPECT_EQ(gpu["gpu"], 1);
  EXPECT_EQ(gpu["device"]["peak"]["charged"], kContextBytes + 6 * kMiB);
}

TEST_F(SimulatedJob, TorchTrainsEveryKindOfModel) {
  train({"copies", "models", "graphs", "capacity"});
}

TEST_F(SimulatedJob, TorchReadsComputedValuesOrElseThoseThatTakeMostMemory) {
  run({torch_python(), source_path("tests/simulator/values.py"), "computed", "forgotten", "leaning",
       "generation"});
}

TEST_F(SimulatedJob, TorchRunsWithExpandableSegments) {
  train({"graphs", "capacity"}, {{"PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"}});
  EXPECT_GT(first_gpu()["virtual"]["peak"]["charged"], 640 * kMiB);
}

TEST_F(SimulatedJob, TorchRunsWithTheAsyncBackend) {
  train({"graphs", "capacity"}, {{"PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync"}});
  const nlohmann::json gpu = first_gpu();
  EXPECT_GE(gpu["pool"]["peak"]["charged"], 640 * kMiB);
  EXPECT_GT(gpu["graph"]["peak"]["charged"], 0);
}

TEST_F(SimulatedJob, TorchRunsWithoutCaching) {
  train({"one_step", "capacity"}, {{"PYTORCH_NO_CUDA_MEMORY_CACHING", "1"}});
}

TEST_F(SimulatedJob, TorchRunsDdpAndObjectCollectives) {
  run({torch_python(), "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d",
       "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1",
       source_path("tests/simulator/ranks.py")});
}

}  // namespace
}  // namespace vramtrace::test
