// Writes the trace of a made-up process, as the recorder would.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proto/event.h"

namespace vramtrace::test {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;

inline const std::string kPackages = "/env/lib/python3.12/site-packages/";

struct PythonFrame {
  std::string file;
  uint32_t line = 0;
  std::string function = "<module>";
};

struct NativeFrame {
  std::string path;
  uint64_t address = 0;
  std::string build_id;
};

struct StackSpec {
  std::vector<PythonFrame> python;  // Innermost first.
  std::vector<NativeFrame> native;
  std::string api;
  uint32_t backward = 0;
  uint32_t thread_origin = 0;
  std::string operator_name;
};

// The process sees two GPUs of 16 GiB. Each event comes a millisecond after the last.
class TraceBuilder {
 public:
  enum class Ending {
    kExit,
    kCrash,  // Exits with 1.
    kKill,   // The last events are still in the ring.
  };

  explicit TraceBuilder(uint32_t pid = 100, const std::string& host = "node");
  ~TraceBuilder();

  void set_rank(uint32_t rank);
  void set_fact(const std::string& name, const std::string& value);
  // Anything else, as a serialised pb::Record.
  void add_record(const std::string& record);

  uint32_t stack(const StackSpec& spec);
  // A line of /job/train.py.
  uint32_t line(uint32_t number) { return stack({{{"/job/train.py", number}}}); }
  // That line calls a model, whose `forward` is at `inner`.
  uint32_t model_call(uint32_t number, const std::vector<PythonFrame>& inner);

  void add(Event event);
  // That line calls a model. Each `instance` is another.
  void call_model(uint32_t number, uint64_t instance = 1);
  // That line calls backward(), which takes a temporary.
  void backward(uint32_t number);
  // kScope or kScopeEnd.
  void mark_scope(Mark mark, const std::string& name);
  void open_context(uint16_t device, uint32_t stack);
  Event allocate(uint32_t stack, uint64_t bytes, uint16_t device = 0,
                 Memory memory = Memory::kTensor);
  void free(Event block, uint32_t stack = 0);
  void temporary(uint32_t stack, uint64_t bytes = kMiB) { free(allocate(stack, bytes), stack); }
  void work(uint32_t stack, uint16_t device, int times = 1, Work kind = Work::kKernel);
  // On GPU 0. `others` is what other processes hold there, by pid.
  void fail(uint32_t stack, uint64_t bytes, Memory memory = Memory::kTensor,
            const std::map<uint32_t, uint64_t>& others = {});
  // With `ancestor`, CUDA is refused: that stack had started it before a fork.
  void start_cuda(uint32_t stack, uint32_t ancestor = 0);
  // As later contexts and the exit see it.
  void change_visible_devices(const std::string& list);
  void start_segment();
  // Makes time pass that many times more slowly from now on.
  void slow_down(uint64_t factor);

  uint16_t flags = 0;  // Of every later event.

  // Returns the process's folder.
  std::filesystem::path write(const std::filesystem::path& trace, Ending ending = Ending::kExit);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace vramtrace::test
