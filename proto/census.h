// What kept a process's tensors at one moment: a tree of paths from Python's variables to blocks.
// It is the message Census of trace.proto, which says what each field means.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace vramtrace {

struct Census {
  // The numbers in these enums are stored in traces. Add to them; never renumber.
  enum class Reason : uint8_t { kGrowth, kOutOfMemory, kRequest, kExit };

  // How a node is reached from its parent. The first six begin a path.
  enum class Link : uint8_t {
    kGlobal,
    kLocal,      // Of a running function, or further down, of a traceback's or a generator's frame.
    kGarbage,    // Nothing refers to it but objects that are as unreachable.
    kNative,     // Only native code, or the running statement, refers to it.
    kUnknown,    // The search ran out of time before it found what refers to it.
    kStatement,  // A container that a running statement is filling.
    kAttribute,
    kKey,
    kIndex,  // Of a model's layer.
    kItem,   // Any item of a container.
    kClosure,
    kDefault,  // Of a function's parameter.
    kCache,    // An argument or a result in a functools.lru_cache.
    kInside,   // The parent's type gives the reference no name.
    kGraph,    // Anything in the autograd graph of the parent.
    kContext,  // The ctx of a custom autograd Function in that graph.
  };

  enum class Sort : uint8_t {
    kOther,
    kTensor,
    kParameter,
    kModel,
    kOptimizer,
    kMetric,
    kContext,
    kTraceback
  };

  struct Holding {
    uint32_t stack = 0;
    uint32_t device = 0;
    uint64_t bytes = 0;
    uint64_t blocks = 0;
    uint64_t old_bytes = 0;
    uint64_t used_bytes = 0;
  };

  struct Node {
    uint32_t parent = 0;
    Link link = Link::kGlobal;
    std::string name;
    std::string type;
    Sort sort = Sort::kOther;
    std::string scope;
    std::string file;
    uint64_t objects = 0;
    bool closes_cycle = false;
    std::vector<Holding> holdings;
    uint64_t items = 0;
  };

  struct Optimizer {
    std::string type;
    bool uses_foreach = false;
  };

  uint64_t time_ns = 0;
  uint32_t step = 0;
  Reason reason = Reason::kGrowth;
  uint64_t pause_ns = 0;
  bool out_of_time = false;
  std::vector<Node> nodes;
  std::vector<Holding> not_found;
  std::vector<Optimizer> optimizers;
};

}  // namespace vramtrace
