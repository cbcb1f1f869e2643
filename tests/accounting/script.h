// The language in which the property test tells jobs/player.cpp what to call.
#pragma once

#include <array>
#include <cstdint>
#include <istream>
#include <ostream>

namespace vramtrace::test {

inline constexpr int kScriptGpus = 2;
inline constexpr int kScriptThreads = 3;
inline constexpr uint64_t kScriptGpuBytes = uint64_t{1} << 30;

// Each verb, and how often it is drawn.
// clang-format off
#define VRAMTRACE_VERBS(VERB) \
  VERB(plain, 6) VERB(pitched, 2) VERB(managed, 2) VERB(array, 3) \
  VERB(pinned, 2) VERB(registered, 2) VERB(release, 10) VERB(release_wrongly, 2) \
  VERB(pooled, 6) VERB(create_pool, 2) VERB(tune_pool, 2) VERB(destroy_pool, 1) \
  VERB(wait, 2) VERB(create_physical, 4) VERB(map, 4) VERB(retain_mapped, 2) \
  VERB(share, 1) VERB(release_physical, 4) VERB(unmap, 3) VERB(build_graph, 2) \
  VERB(capture_graph, 2) VERB(launch_graph, 4) VERB(trim_graphs, 1) VERB(create_group, 1) \
  VERB(bind, 4) VERB(unbind, 2) VERB(map_group, 1) VERB(release_group, 1) VERB(create_tiled, 1) \
  VERB(change_tiles, 8) VERB(borrow_memory, 3) VERB(use_primary, 3) VERB(create_context, 1) \
  VERB(use_green, 1) VERB(attach, 1) VERB(tear_down, 2) VERB(grow_context, 1)
// clang-format on

#define VERB(name, weight) name,
enum class Verb { VRAMTRACE_VERBS(VERB) };
#undef VERB

struct VerbInfo {
  const char* name;
  int weight;
};
#define VERB(name, weight) VerbInfo{#name, weight},
inline constexpr std::array kVerbs = {VRAMTRACE_VERBS(VERB)};
#undef VERB

// How the call reaches the driver. A call that the runtime lacks goes as kLinked.
enum class Way { kLinked, kDlsym, kProcAddress, kPerThread, kRuntime, kCount };

// Any values make a valid step, so a script can be shrunk freely.
struct Step {
  int verb = 0;
  int thread = 0;
  int way = 0;
  unsigned pick = 0;  // Chooses among GPUs, live objects and variants.
  uint64_t bytes = 1;
};

inline std::ostream& operator<<(std::ostream& out, const Step& step) {
  return out << step.verb << ' ' << step.thread << ' ' << step.way << ' ' << step.pick << ' '
             << step.bytes << ' ' << kVerbs.at(step.verb).name << '\n';
}

inline std::istream& operator>>(std::istream& in, Step& step) {
  in >> step.verb >> step.thread >> step.way >> step.pick >> step.bytes;
  return in.ignore(100, '\n');
}

}  // namespace vramtrace::test
