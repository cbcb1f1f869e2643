// A solver replaces its buffer for each new problem. The test before cudaFree is backwards, so the
// old buffer is never freed.
//
//     vramtrace run --simulate 1 -- build/samples/shared/missing_free
#include "samples/cuda/sample.h"

class Solver {
 public:
  explicit Solver(bool fixed) : fixed_(fixed) {}
  ~Solver() { check(cudaFree(grid_)); }

  void solve(size_t bytes) {
    if (fixed_) {
      if (grid_ != nullptr) check(cudaFree(grid_));
    } else {
      if (grid_ == nullptr) check(cudaFree(grid_));  // cause
    }
    check(cudaMalloc(&grid_, bytes));  // blame: growth by 4 MiB a step
    for (int sweep = 0; sweep < 20; ++sweep) compute(grid_, bytes);
  }

 private:
  bool fixed_;
  void* grid_ = nullptr;
};

int main(int argc, char** argv) {
  Solver solver(wants_fix(argc, argv));
  for (int problem = 0; problem < 60; ++problem) solver.solve(4 * kMiB);
}

// fix: call cudaFree on every path
