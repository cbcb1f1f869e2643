#include "simulator/guard/listing.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace vramtrace::guard {
namespace {

struct Listing {
  std::atomic<DIR*> stream;
  Entries* entries;
};
// One for each level of a tree that is being walked, on every thread.
Listing listings[256];

Listing* find_listing(DIR* stream) {
  for (Listing& listing : listings) {
    if (listing.stream == stream) return &listing;
  }
  return nullptr;
}

int open_folder(const char* path) {
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

}  // namespace

Entries::Entries(const Place& folder)
    : path_(folder.path),
      files_{S_ISDIR(folder.written_mode) ? open_folder(written(path_).c_str()) : -1,
             S_ISDIR(folder.real_mode) ? open_folder(Path(path_.c_str(), "/").c_str()) : -1} {}

Entries::~Entries() {
  for (const int file : files_) {
    if (file >= 0) close(file);
  }
}

bool Entries::is_hidden(const char* name) const {
  if (is_dot(name)) return files_[0] >= 0;
  const Path entry = Path(path_.c_str(), "/").append(name);
  return (files_[0] >= 0 && mode_of(written(entry).c_str()) != 0) ||
         (mode_of(removed(entry).c_str()) & S_ISVTX);
}

dirent64* Entries::next() {
  while (current_ < 2) {
    if (at_ >= size_) {
      const int file = files_[current_];
      at_ = 0;
      size_ = file >= 0 ? syscall(SYS_getdents64, file, buffer_, sizeof buffer_) : 0;
      if (size_ <= 0) ++current_;
      continue;
    }
    auto* entry = reinterpret_cast<dirent64*>(buffer_ + at_);
    at_ += entry->d_reclen;
    if (current_ == 0 || !is_hidden(entry->d_name)) return entry;
  }
  return nullptr;
}

void begin_listing(DIR* stream) {
  if (!stream) return;
  const Place folder(dirfd(stream), "", true);
  if (!folder.is_guarded || folder.real_mode == 0) return;
  if (folder.written_mode == 0 && mode_of(removed(folder.path).c_str()) == 0) return;
  for (Listing& listing : listings) {
    DIR* vacant = nullptr;
    if (!listing.stream.compare_exchange_strong(vacant, stream)) continue;
    void* room = std::malloc(sizeof(Entries));
    listing.entries = room ? new (room) Entries(folder) : nullptr;
    return;
  }
}

void end_listing(DIR* stream) {
  Listing* listing = stream ? find_listing(stream) : nullptr;
  if (!listing) return;
  if (listing->entries) listing->entries->~Entries();
  std::free(listing->entries);
  listing->stream = nullptr;
}

Entries* listing_of(DIR* stream) {
  const Listing* listing = stream ? find_listing(stream) : nullptr;
  return listing ? listing->entries : nullptr;
}

}  // namespace vramtrace::guard
