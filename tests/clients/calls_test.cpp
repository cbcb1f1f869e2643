// The calls that JAX, Numba, llama.cpp and PyTorch's maths need, made directly.
#include <elf.h>

#include "tests/simulator/simulation.h"

extern "C" {
int cufftCreate(int*);
int cufftDestroy(int);
int cufftSetAutoAllocation(int, int);
int cufftPlan1d(int*, int length, int type, int batch);
int cufftMakePlan1d(int, int length, int type, int batch, size_t*);
int cufftExecC2C(int, void*, void*, int);
int cusolverDnSgetrf_bufferSize(void*, int rows, int columns, float*, int, int*);
int cublasLtMatrixLayoutCreate(void**, int type, uint64_t rows, uint64_t columns, int64_t);
int cublasLtMatrixLayoutGetAttribute(void*, int, void*, size_t, size_t*);
int cublasLtMatrixLayoutDestroy(void*);
}

namespace vramtrace::test {
namespace {

constexpr int kComplexFloats = 0x29;

TEST(SimulatedFft, APlanHoldsItsWorkAreaUntilItIsDestroyed) {
  simulate([] {
    int plan = 0;
    OK(cufftPlan1d(&plan, 1 << 20, kComplexFloats, 4));
    EXPECT_EQ(mib_beyond_context(), 32);
    OK(cufftExecC2C(plan, nullptr, nullptr, 1));
    EXPECT_EQ(ledger().gpus[0].launches, 1);
    OK(cufftDestroy(plan));
    EXPECT_EQ(mib_beyond_context(), 0);
    EXPECT_EQ(cufftExecC2C(plan, nullptr, nullptr, 1), 1) << "CUFFT_INVALID_PLAN";
    EXPECT_EQ(cufftPlan1d(&plan, 1 << 20, kComplexFloats, 2048), 2) << "CUFFT_ALLOC_FAILED";
    EXPECT_EQ(cufftPlan1d(&plan, 0, kComplexFloats, 1), 8) << "CUFFT_INVALID_SIZE";
  });
}

TEST(SimulatedFft, ACallerThatBringsTheWorkAreaIsOnlyToldItsSize) {
  simulate([] {
    int plan = 0;
    size_t bytes = 0;
    OK(cufftCreate(&plan));
    OK(cufftSetAutoAllocation(plan, 0));
    OK(cufftMakePlan1d(plan, 100003, kComplexFloats, 1, &bytes));
    EXPECT_EQ(bytes, 8 * 100003 * 8) << "a prime length takes eight copies";
    EXPECT_EQ(mib_beyond_context(), 0);
  });
}

TEST(SimulatedSolver, AWorkspaceTooLargeForAnIntDoesNotWrap) {
  int count = 0;
  OK(cusolverDnSgetrf_bufferSize(nullptr, 300, 200, nullptr, 300, &count));
  EXPECT_EQ(count, 300 * 200);
  OK(cusolverDnSgetrf_bufferSize(nullptr, 1 << 16, 1 << 16, nullptr, 1 << 16, &count));
  EXPECT_EQ(count, INT32_MAX);
}

TEST(SimulatedBlas, ALayoutGivesBackItsAttributes) {
  constexpr int kColumns = 3;
  void* layout = nullptr;
  uint64_t columns = 0;
  OK(cublasLtMatrixLayoutCreate(&layout, 0, 7, 9, 7));
  OK(cublasLtMatrixLayoutGetAttribute(layout, kColumns, &columns, sizeof columns, nullptr));
  EXPECT_EQ(columns, 9);
  EXPECT_NE(cublasLtMatrixLayoutGetAttribute(layout, kColumns, &columns, 4, nullptr), 0);
  OK(cublasLtMatrixLayoutDestroy(layout));
}

// Graphs that write one word of device memory, which shows what a launch ran.
struct WordGraphs {
  WordGraphs() {
    cudaSetDevice(0);
    cuMemAlloc(&word, 4);
  }
  CUDA_MEMSET_NODE_PARAMS fill(unsigned value) const { return {word, 0, value, 4, 1, 1}; }
  CUgraph writing(unsigned value, int nodes = 1) {
    CUgraph graph = nullptr;
    cuGraphCreate(&graph, 0);
    const CUDA_MEMSET_NODE_PARAMS request = fill(value);
    while (nodes-- > 0) cuGraphAddMemsetNode(&last_node, graph, nullptr, 0, &request, nullptr);
    return graph;
  }
  unsigned after(CUgraphExec executable) const {
    unsigned value = 0;
    EXPECT_EQ(cuGraphLaunch(executable, nullptr), CUDA_SUCCESS);
    cuMemcpyDtoH(&value, word, sizeof value);
    return value;
  }

  CUdeviceptr word = 0;
  CUgraphNode last_node = nullptr;
};

TEST(SimulatedGraphs, AnUpdateChangesOneExecutableAndNeedsTheSameShape) {
  simulate([] {
    WordGraphs graphs;
    CUgraph graph = graphs.writing(1);
    CUgraphExec updated = nullptr;
    CUgraphExec other = nullptr;
    OK(cuGraphInstantiate(&updated, graph, 0));
    OK(cuGraphInstantiate(&other, graph, 0));
    cudaGraphExecUpdateResultInfo info = {};
    OK(cudaGraphExecUpdate(updated, graphs.writing(2), &info));
    EXPECT_EQ(cudaGraphExecUpdate(updated, graphs.writing(3, 2), &info),
              cudaErrorGraphExecUpdateFailure);
    EXPECT_EQ(info.result, cudaGraphExecUpdateErrorTopologyChanged);
    EXPECT_EQ(graphs.after(updated), 2);
    EXPECT_EQ(graphs.after(other), 1);
  });
}

TEST(SimulatedGraphs, AChildIsACopyThatRunsWithItsParent) {
  simulate([] {
    WordGraphs graphs;
    CUgraph parent = graphs.writing(0, 0);
    CUgraph child = graphs.writing(1);
    CUgraphNode node = nullptr;
    CUgraphExec executable = nullptr;
    OK(cuGraphAddChildGraphNode(&node, parent, nullptr, 0, child));
    OK(cuGraphInstantiate(&executable, parent, 0));
    const CUDA_MEMSET_NODE_PARAMS request = graphs.fill(2);
    EXPECT_EQ(cuGraphExecMemsetNodeSetParams(executable, graphs.last_node, &request, nullptr),
              CUDA_ERROR_INVALID_VALUE);
    OK(cuGraphDestroy(child));
    EXPECT_EQ(graphs.after(executable), 1);
    OK(cuGraphExecChildGraphNodeSetParams(executable, node, graphs.writing(3)));
    EXPECT_EQ(graphs.after(executable), 3);
  });
}

TEST(SimulatedGraphs, ACaptureCanAddToAGraph) {
  simulate([] {
    WordGraphs graphs;
    CUgraph graph = graphs.writing(1);
    CUstream stream = nullptr;
    CUgraph captured = nullptr;
    CUgraphExec executable = nullptr;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0,
                                   CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemsetD32Async(graphs.word, 2, 1, stream));
    OK(cuStreamEndCapture(stream, &captured));
    EXPECT_EQ(captured, graph);
    OK(cuGraphInstantiate(&executable, graph, 0));
    EXPECT_EQ(graphs.after(executable), 2);
  });
}

TEST(SimulatedModules, ACubinsVariablesHaveTheirSizes) {
  struct Cubin {
    Elf64_Ehdr header;
    Elf64_Shdr sections[2];
    Elf64_Sym symbol;
    char names[8];
  };
  static const Cubin cubin = {{.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64},
                               .e_machine = EM_CUDA,
                               .e_shoff = offsetof(Cubin, sections),
                               .e_shnum = 2},
                              {{.sh_type = SHT_SYMTAB,
                                .sh_offset = offsetof(Cubin, symbol),
                                .sh_size = sizeof(Elf64_Sym),
                                .sh_link = 1},
                               {.sh_type = SHT_STRTAB, .sh_offset = offsetof(Cubin, names)}},
                              {.st_info = STT_OBJECT, .st_size = 24},
                              "table"};
  simulate([] {
    CUmodule module = nullptr;
    CUdeviceptr address = 0;
    size_t bytes = 0;
    OK(cudaSetDevice(0));
    OK(cuModuleLoadData(&module, &cubin));
    OK(cuModuleGetGlobal(&address, &bytes, module, "table"));
    EXPECT_EQ(bytes, 24);
    OK(cuMemsetD8(address, 0, bytes));
    EXPECT_EQ(cuModuleGetGlobal(&address, &bytes, module, "other"), CUDA_ERROR_NOT_FOUND);
  });
}

}  // namespace
}  // namespace vramtrace::test
