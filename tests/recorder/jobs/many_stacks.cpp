// many_stacks STACKS ROUNDS [faults]: allocates and frees from that many stacks in each round.
// With a third argument it then leaks, and opens a context on a GPU that it does not use.
#include <cuda_runtime_api.h>

#include <string>

namespace {

void use_memory() {
  void* block = nullptr;
  cudaMalloc(&block, 512);
  cudaFree(block);
}

// Each digit of `path` in base 4 chooses the line that calls the next level.
// NOLINTBEGIN(bugprone-branch-clone)
void descend(unsigned path, int levels) {
  if (levels == 0) return use_memory();
  if (path % 4 == 0) {
    descend(path / 4, levels - 1);
  } else if (path % 4 == 1) {
    descend(path / 4, levels - 1);
  } else if (path % 4 == 2) {
    descend(path / 4, levels - 1);
  } else {
    descend(path / 4, levels - 1);
  }
}
// NOLINTEND(bugprone-branch-clone)

// So that neighbouring paths share their outer frames, as the calls of a real program do.
unsigned reversed(unsigned number, int levels) {
  unsigned path = 0;
  for (; levels > 0; --levels, number /= 4) path = path * 4 + number % 4;
  return path;
}

}  // namespace

int main(int count, char** words) {
  constexpr int kLevels = 9;
  const bool has_faults = count > 3;
  cudaSetDevice(has_faults ? 1 : 0);
  void* block = nullptr;
  cudaMalloc(&block, 512);
  const unsigned stacks = std::stoul(words[1]);
  for (int round = std::stoi(words[2]); round > 0; --round) {
    for (unsigned number = 0; number < stacks; ++number)
      descend(reversed(number, kLevels), kLevels);
  }
  if (!has_faults) return 0;
  for (int step = 0; step < 100; ++step) {
    cudaMalloc(&block, 4 << 20);  // The leak.
    cudaMemset(block, 0, 4);
  }
  cudaSetDevice(0);  // The stray context.
}
