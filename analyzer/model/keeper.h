// What keeps blocks alive, as a census found it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/symbols/site.h"
#include "proto/census.h"

namespace vramtrace {

struct Keeper {
  enum class Kind {
    kVariable,
    kHook,       // Hooks pile up on a model, each with what it refers to.
    kCache,      // A functools.lru_cache.
    kException,  // The frames of its traceback.
    kNotebook,   // What its cells have shown.
    kGarbage,    // It waits for the cycle collector.
    kContext,    // An attribute of a custom autograd Function's ctx, in a cycle with its graph.
    kGradient,   // A tensor's .grad, in a cycle with its graph.
    kStatement,  // A container that a running comprehension is filling.
    kNative,
    kUnknown,  // The census found only the end of the path.
  };

  using Steps = std::vector<const Census::Node*>;

  bool is_nameless() const { return kind == Kind::kNative || kind == Kind::kUnknown; }

  const Census* census = nullptr;
  Kind kind = Kind::kVariable;
  Steps steps;                 // From the root.
  std::optional<size_t> pile;  // The step at which the path multiplies.
  std::string path;            // trainer.history["val"][*]
  Steps cycle;                 // From the root until just before it again.
  std::string cycle_path;
  std::vector<std::string> others;  // Paths beside it that keep the same kind of blocks.
  std::string type;                 // Of what holds the pile, or else of the last step.
  uint64_t count = 0;               // Of the pile's items.
  uint64_t bytes = 0;
  uint64_t blocks = 0;
  bool feeds_backward = false;  // A line calls backward() on it, so its graphs are wanted.
  uint64_t used_bytes = 0;      // By the elements of the tensors that are kept.
  uint32_t stack = 0;           // Of its largest holding.
  bool has_graphs = false;

  // The line that stores them, and others that might.
  const Site* site = nullptr;
  bool is_site_certain = false;
  Sites rivals;
};

// "collections.deque" is a deque.
std::string short_type(const Census::Node& node);

// Of the first `count` steps.
std::string path_of(const Keeper& keeper, size_t count);

// The bytes of a holding that the question is about.
using Weigh = std::function<uint64_t(const Census::Holding&)>;

// The path that keeps most of them. Nothing when that is only a small part.
std::optional<Keeper> keeper_in(const Census& census, const Weigh& weigh);

// All of a census's blocks that were found, each under one keeper. Largest first.
std::vector<Keeper> keepers_in(const Census& census);

}  // namespace vramtrace
