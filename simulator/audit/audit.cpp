// The LD_AUDIT library: whenever the loader looks for one of NVIDIA's libraries, it is handed the
// stand-in instead. Unlike a preload, that keeps the job's real load order and symbol scope.
// It is loaded into every process of the simulation, so it uses libc alone.

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "proto/trial.h"

namespace {

struct StandIn {
  const char* stem;
  const char* major;
  bool only_major;  // Then a name with no version can mean nothing else.
  char path[PATH_MAX];
};

StandIn stand_ins[] = {
    {"libcuda", "1", true},       {"libnvidia-ml", "1", true},  {"libcudart", "12", false},
    {"libcudart", "13", false},   {"libcublas", "12", false},   {"libcublas", "13", false},
    {"libcublasLt", "12", false}, {"libcublasLt", "13", false}, {"libcupti", "12", false},
    {"libcupti", "13", false},    {"libcudnn", "9", false},     {"libnccl", "2", true},
    {"libcufft", "11", false},    {"libcufft", "12", false},    {"libcusolver", "11", false},
    {"libcusolver", "12", false}, {"libcusparse", "12", false},
};

// What follows `prefix` in `text`, or null.
const char* after(const char* text, const char* prefix) {
  const size_t length = std::strlen(prefix);
  return text && std::strncmp(text, prefix, length) == 0 ? text + length : nullptr;
}

// What follows "STEM.so" in the file's name, or null.
const char* version_suffix(const char* path, const StandIn& stand_in) {
  const char* slash = std::strrchr(path, '/');
  return after(after(slash ? slash + 1 : path, stand_in.stem), ".so");
}

bool matches(const char* path, const StandIn& stand_in) {
  const char* suffix = version_suffix(path, stand_in);
  if (!suffix) return false;
  if (stand_in.only_major) return *suffix == '\0' || *suffix == '.';
  // "libcudart.so" says nothing of its version until the search reaches a file that exists.
  char target[PATH_MAX];
  if (*suffix == '\0' && std::strchr(path, '/') && realpath(path, target)) {
    suffix = version_suffix(target, stand_in);
  }
  const char* rest = after(after(suffix, "."), stand_in.major);
  return rest && (*rest == '\0' || *rest == '.');
}

bool listed(const char* variable, const char* word) {
  for (const char* item = std::getenv(variable); item;) {
    const char* rest = after(item, word);
    if (rest && (*rest == '\0' || *rest == ',')) return true;
    item = after(std::strchr(item, ','), ",");
  }
  return false;
}

}  // namespace

extern "C" unsigned la_version(unsigned version) {
  Dl_info self;
  char folder[PATH_MAX];
  if (!dladdr(stand_ins, &self) || !realpath(self.dli_fname, folder)) return 0;
  *std::strrchr(folder, '/') = '\0';
  for (StandIn& stand_in : stand_ins) {
    if (std::snprintf(stand_in.path, PATH_MAX, "%s/%s.so.%s", folder, stand_in.stem,
                      stand_in.major) >= PATH_MAX) {
      return 0;
    }
  }
  return version < LAV_CURRENT ? version : LAV_CURRENT;
}

extern "C" char* la_objsearch(const char* name, uintptr_t*, unsigned) {
  for (StandIn& stand_in : stand_ins) {
    if (!matches(name, stand_in) || listed("VRAMTRACE_SIM_KEEP", stand_in.stem)) continue;
    const bool is_nvml = std::strcmp(stand_in.stem, "libnvidia-ml") == 0;
    return is_nvml && listed("VRAMTRACE_SIM_NVML", "missing") ? nullptr : stand_in.path;
  }
  // A library that a trial of `vramtrace fit` has compiled lies in the guard's tree.
  static char written[PATH_MAX];
  const char* guard = std::getenv(vramtrace::trial::kGuardFolder);
  char folder[PATH_MAX] = "";
  if (!guard || !std::strchr(name, '/') || (name[0] != '/' && !getcwd(folder, sizeof folder)))
    return const_cast<char*>(name);
  const bool is_written = std::snprintf(written, PATH_MAX, "%s%s%s/%s", guard,
                                        vramtrace::trial::kWrittenFiles, folder, name) < PATH_MAX &&
                          access(written, F_OK) == 0;
  return is_written ? written : const_cast<char*>(name);
}
