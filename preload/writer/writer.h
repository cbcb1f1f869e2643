// The thread that moves entries from the ring into the trace's files. It does all of the file
// work, so a slow disk, SIGXFSZ or a small thread stack cannot hurt a thread of the job.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "preload/writer/ring_buffer.h"
#include "preload/writer/trace_files.h"

namespace vramtrace::preload {

class Writer {
 public:
  struct Remark {
    std::string text;
    bool ring_in_memory = false;
  };

  // `on_failure` is called on the writer's thread.
  explicit Writer(void (*on_failure)(std::string_view cause)) : on_failure_(on_failure) {}
  void start();

  // The ring and the remarks on how the files were set up may be used once this is true.
  bool is_ready() const { return ready_; }
  RingBuffer& ring() { return ring_; }
  const std::vector<Remark>& remarks() const { return remarks_; }
  uint64_t records_fullness() const { return records_fullness_; }
  const std::string& folder() const { return folder_; }

  // See trace::read_ledger.
  bool read_ledger(bool is_fresh, uint64_t patience,
                   const std::function<void(const Ledger&)>& read);

  // Asks the thread to empty the ring and end. A `cause`, which must outlive it, is written down.
  void close(const char* cause);
  // For a process that ends at once. Takes no lock and no memory. Other threads stop at their next
  // entry, so that the trace still has every call that returned.
  void close_for_good();
  bool is_done() const { return done_; }
  std::string_view failure() const { return done_ ? failure_ : std::string_view(); }

 private:
  void run();
  void set_up();
  void flush();
  void drain();
  void write_cause(std::string_view cause);

  RingBuffer ring_;
  void (*on_failure_)(std::string_view);
  Bookkeeper books_;
  std::optional<TraceFiles> files_;
  std::string folder_;
  std::string ring_path_;
  RingBuffer::Batch batch_;
  std::vector<Remark> remarks_;
  std::string failure_;
  std::atomic<uint64_t> written_slot_ = 0;  // The files have everything before it.
  std::atomic<const char*> cause_ = nullptr;
  std::atomic<bool> ready_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> done_ = false;
  std::atomic<uint64_t> last_slot_ = UINT64_MAX;
  std::atomic<uint64_t> records_fullness_ = 0;
};

}  // namespace vramtrace::preload
