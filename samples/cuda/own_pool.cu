// A server takes one large buffer from CUDA and hands out pieces of it. A request that ends early
// never gives its piece back. CUDA sees nothing grow, so the pool reports its blocks itself.
//
//     vramtrace run --simulate 1 -- build/samples/shared/own_pool
#include <vector>

#include "include/vramtrace.h"
#include "samples/cuda/sample.h"

class Pool {
 public:
  Pool(size_t block_bytes, size_t blocks) : block_bytes_(block_bytes) {
    vramtrace_pool_grow_begin();
    check(cudaMalloc(&reserve_, block_bytes * blocks));
    vramtrace_pool_grow_end();
    for (size_t at = 0; at < blocks; ++at) spare_.push_back(reserve_ + at * block_bytes);
  }
  ~Pool() { check(cudaFree(reserve_)); }

  void* take() {
    void* block = spare_.back();
    spare_.pop_back();
    vramtrace_pool_alloc(block, block_bytes_, 0);
    return block;
  }

  void give_back(void* block) {
    vramtrace_pool_free(block);
    spare_.push_back(block);
  }

 private:
  size_t block_bytes_;
  char* reserve_ = nullptr;
  std::vector<void*> spare_;
};

void serve(Pool& pool, bool fixed) {
  void* input = pool.take();
  void* scratch = pool.take();  // blame: growth by 4 MiB a step
  for (int layer = 0; layer < 20; ++layer) compute(input, 4 * kMiB);
  compute(scratch, 4 * kMiB);
  pool.give_back(input);
  if (!fixed) return;  // cause
  pool.give_back(scratch);
}

int main(int argc, char** argv) {
  Pool pool(4 * kMiB, 64);
  for (int request = 0; request < 60; ++request) {
    serve(pool, wants_fix(argc, argv));
    vramtrace_step();
  }
}

// fix: give each block back to its pool
