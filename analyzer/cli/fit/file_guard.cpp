#include "analyzer/cli/fit/file_guard.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>

#include "analyzer/base/strings.h"
#include "proto/trial.h"

namespace vramtrace {

namespace {

namespace fs = std::filesystem;

fs::path variable_or(const char* name, const fs::path& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

// These hold only what a hub has served, and each trial would download a model again.
std::vector<fs::path> download_folders() {
  const fs::path cache = variable_or("XDG_CACHE_HOME", variable_or("HOME", "/") / ".cache");
  const fs::path hugging_face = variable_or("HF_HOME", cache / "huggingface");
  return {variable_or("HF_HUB_CACHE", hugging_face / "hub"),
          variable_or("HF_XET_CACHE", hugging_face / "xet"),
          variable_or("TORCH_HOME", cache / "torch") / "hub"};
}

// Landlock, whose header the oldest systems that we build on lack. Its first version refuses every
// move between folders.
void refuse_writes_outside(const std::vector<std::string>& folders) {
  enum { kCreateRuleset = 444, kAddRule = 445, kRestrictSelf = 446 };
  const long version = syscall(kCreateRuleset, nullptr, 0, 1);
  if (version < 2) return;
  // Writing, removing, making and moving. The third version adds truncating.
  const uint64_t changes = 0x3ff2 | (version >= 3 ? 0x4000 : 0);
  const long rules = syscall(kCreateRuleset, &changes, sizeof changes, 0);
  for (const std::string& folder : folders) {
    const struct [[gnu::packed]] {
      uint64_t access;
      int folder;
    } rule = {changes, open(folder.c_str(), O_PATH | O_CLOEXEC)};
    syscall(kAddRule, rules, 1, &rule, 0);
  }
  syscall(kRestrictSelf, rules, 0);
}

// See trial::kRenamePermit.
void trap_renames() {
  const std::vector<uint32_t> calls = {
#ifdef SYS_rename
      SYS_rename,
#endif
      SYS_renameat, SYS_renameat2};
  std::vector<sock_filter> filter = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (size_t at = 0; at < calls.size(); ++at) {
    const auto to_permit = static_cast<uint8_t>(calls.size() - at);
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, calls[at], to_permit, 0));
  }
  filter.insert(filter.end(),
                {BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
                 BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[5])),
                 BPF_JUMP(BPF_JMP | BPF_JEQ, trial::kRenamePermit, 1, 0),
                 BPF_STMT(BPF_RET, SECCOMP_RET_TRAP), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)});
  const sock_fprog program = {static_cast<uint16_t>(filter.size()), filter.data()};
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

}  // namespace

FileGuard::FileGuard(const fs::path& own, const std::vector<std::string>& allowed)
    : folder_(own / "files"), unguarded_{own} {
  for (const std::string& folder : allowed) {
    std::error_code ignored;
    if (!fs::is_directory(folder, ignored) || contains(folder, "\n"))
      throw std::invalid_argument(
          fmt::format("--allow-writes '{}': there is no such folder", folder));
    unguarded_.push_back(fs::canonical(folder));
  }
  for (const fs::path& folder : download_folders()) {
    std::error_code ignored;
    (fs::is_directory(folder, ignored) ? unguarded_ : downloads_)
        .push_back(fs::weakly_canonical(folder, ignored));
  }
}

void FileGuard::add_variables(Variables& variables) const {
  variables["LD_PRELOAD"] += ":" + installed_file("vramtrace/simulator/libvramtrace-guard.so");
  variables[trial::kGuardFolder] = folder_;
  variables[trial::kUnguarded] = join(unguarded_, "\n");
}

void FileGuard::clear(const fs::path& folder, const std::string& seen_as) const {
  fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const std::string path = fmt::format("{}/{}", seen_as, name);
    if (name == "__pycache__" || std::ranges::count(downloads_, path) > 0) continue;
    if (fs::is_directory(entry.symlink_status())) clear(entry, path);
    std::error_code kept;  // A folder with something that stays.
    fs::remove(entry, kept);
  }
}

void FileGuard::reset() const {
  fs::remove_all(folder_ + trial::kRemovedFiles);
  fs::create_directories(folder_ + trial::kRemovedFiles);
  fs::create_directories(folder_ + trial::kWrittenFiles);
  clear(folder_ + trial::kWrittenFiles, "");
}

void FileGuard::confine() const {
  std::vector<std::string> writable = unguarded_;
  writable.insert(writable.end(), {"/dev", "/proc"});
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  refuse_writes_outside(writable);
  trap_renames();
}

}  // namespace vramtrace
