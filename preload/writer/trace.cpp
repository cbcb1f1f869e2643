#include "preload/writer/trace.h"

#include <unistd.h>

#include <array>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "preload/base/config.h"
#include "preload/base/waiting.h"
#include "preload/base/warning.h"
#include "preload/writer/records.h"
#include "preload/writer/writer.h"

namespace vramtrace::preload::trace {

namespace {

constexpr uint64_t kPatience = 30 * kSecond;
constexpr std::string_view kStalled = "the trace's file system has stopped answering";

struct Notes {
  std::mutex mutex;
  std::set<std::string, std::less<>> written;
};

constinit std::atomic<Writer*> writer = nullptr;
constinit Notes* notes = nullptr;
constinit pid_t owner = 0;

// A fixed buffer, since the cause may be that the heap is exhausted.
constinit std::array<char, 1024> warning = {};
constinit std::atomic<bool> warning_pending = false;

// Returns false when recording had stopped already.
bool stop_quietly(std::string_view cause) {
  if (state.exchange(State::kStopped) == State::kStopped) return false;
  std::snprintf(warning.data(), warning.size(), "%.*s. Recording has stopped; the job goes on.",
                static_cast<int>(cause.size()), cause.data());
  warning_pending = true;
  if (Writer* current = writer.load()) current->close(warning.data());
  return true;
}

void start_writer() {
  start_clock();
  owner = getpid();
  notes = new Notes;
  auto* created = new Writer([](std::string_view cause) { stop_quietly(cause); });
  writer = created;
  ring_of_writer = &created->ring();
  created->start();
  if (!wait_until(kPatience, [&] { return created->is_ready() || is_stopped(); })) stop(kStalled);
  if (is_stopped()) return;

  if (!config().complaint.empty()) warn(config().complaint);
  for (const Writer::Remark& remark : created->remarks()) {
    write_record(
        record::encode(record::Note{.text = remark.text, .ring_in_memory = remark.ring_in_memory}));
    print_warning(remark.text);
  }
}

void write_exit(int status) {
  writer.load()->ring().put(record::EncodedExit(now(), static_cast<uint8_t>(status)).bytes());
}

bool add_note(std::string_view text) {
  const std::lock_guard lock(notes->mutex);
  if (!notes->written.emplace(text).second) return false;
  write_record(record::encode(record::Note{text}));
  return true;
}

}  // namespace

bool open(void (*prologue)()) {
  State expected = State::kUnopened;
  if (state.compare_exchange_strong(expected, State::kOpening)) {
    start_writer();
    if (!is_stopped()) prologue();
    expected = State::kOpening;
    state.compare_exchange_strong(expected, State::kOpen);
    print_pending_warning();
  } else if (!wait_until(2 * kPatience, [] { return state != State::kOpening; })) {
    stop(kStalled);
  }
  return is_open();
}

void stop_for_stall() { stop(kStalled); }

void write_record(std::string_view record) {
  if (!is_stopped() && !writer.load()->ring().put(record)) stop(kStalled);
}

void note(std::string_view text) { add_note(text); }

void warn(std::string_view text) {
  if (add_note(text)) print_warning(text);
}

const std::string& folder() { return writer.load()->folder(); }

void flush_soon() { writer.load()->ring().wake_reader(); }

bool read_ledger(bool is_fresh, uint64_t patience, const std::function<void(const Ledger&)>& read) {
  return writer.load()->read_ledger(is_fresh, patience, read);
}

uint64_t records_fullness() { return is_open() ? writer.load()->records_fullness() : 0; }

void stop(std::string_view cause) {
  stop_quietly(cause);
  print_pending_warning();
}

void print_pending_warning() {
  if (warning_pending.exchange(false)) print_warning(warning.data());
}

void finish(int status) {
  if (!belongs_to_this_process()) return;
  Writer* current = writer.load();
  if (is_open()) write_exit(status);
  const bool was_open = state.exchange(State::kStopped) == State::kOpen;
  current->close(nullptr);
  // The ring holds whatever the writer does not get to.
  wait_until(was_open ? 10 * kSecond : kSecond, [&] { return current->is_done(); });
  if (was_open && !current->failure().empty()) {
    print_warning(std::string(current->failure()) + ". The trace may be incomplete.");
  }
  print_pending_warning();
}

bool belongs_to_this_process() { return writer.load() != nullptr && owner == getpid(); }

void finish_at_once(int status) {
  if (!is_open()) return;
  write_exit(status);
  writer.load()->close_for_good();
}

void forget_parent() {
  if (Writer* inherited = writer.exchange(nullptr)) inherited->ring().detach_from_file();
  warning_pending = false;
  if (!is_stopped()) state = State::kUnopened;
}

}  // namespace vramtrace::preload::trace
