// Which line is answerable for a call.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "analyzer/blame/code.h"
#include "analyzer/frameworks/calls.h"
#include "analyzer/frameworks/phases.h"
#include "analyzer/symbols/site.h"
#include "analyzer/trace/records.h"

namespace vramtrace {

struct Blame {
  // How `site` was found, from the most direct.
  enum class Basis {
    kOwnLine,      // The innermost frame of the user's on the calling thread.
    kBackward,     // The call of backward() that autograd's thread was working for.
    kThreadStart,  // The line that started the thread.
    kCollective,   // The collective for which a thread of NCCL's was connecting.
    kLibraryLine,  // None of the user's: the innermost outside PyTorch and the standard library.
    kNone,
  };

  // `via` when it is in an installed package, such as a trainer, and not in PyTorch; else null.
  const Site* package_via() const {
    return via != nullptr && via->owner == Owner::kPackage ? via : nullptr;
  }

  // Likewise, unless it only passes a call on. Rows of memory go by this.
  const Site* library_line() const {
    return package_via() != nullptr && !is_wrapper(*via) ? via : nullptr;
  }

  bool is_by_pytorch() const { return library == "PyTorch"; }
  bool is_by_jax() const { return library == "JAX"; }
  bool is_by_nccl() const { return library == "NCCL"; }
  // That thread takes the many buffers of one connection in a row.
  bool is_on_nccls_thread() const { return is_by_nccl() && basis != Basis::kOwnLine; }
  // NCCL makes one for each peer, at the first collective that needs it.
  bool is_connection() const {
    return is_by_nccl() && (basis == Basis::kCollective || is_nccl_call(api));
  }

  uint32_t stack = 0;
  Basis basis = Basis::kNone;
  const Site* site = nullptr;  // Null for kNone only.
  const Site* via = nullptr;   // The library's frame under it.
  std::string api;             // The CUDA call, as the caller wrote it. None for a tensor.
  std::string library;         // Who made that call: "NCCL", "cuBLAS", "PyTorch", or a file's name.
  // The user's line that called the outermost torch.nn.Module on the stack.
  const Site* model_call = nullptr;

  // The rest is for verdicts, and is the same whatever --user-code says.
  Purpose purpose;
  // The innermost line of the job's, which may be a library's, and the innermost that is not
  // installed. Stacks that agree in both are one place in the job.
  std::pair<const Site*, const Site*> lines;
  const Site* model_caller = nullptr;  // The job's innermost line above its outermost model.
};

// The stacks of one process. Answers are cached, so only one thread at a time may ask.
class Stacks {
 public:
  Stacks(std::shared_ptr<const trace::Records> records, Code& code)
      : records_(std::move(records)),
        code_(&code),
        installation_{PyTorch(*records_), own_packages_of(*records_, code.catalog())} {}

  const Installation& installation() const { return installation_; }
  const PyTorch& pytorch() const { return installation_.pytorch; }

  const Blame& blame(uint32_t stack) const;
  const Site* site(uint32_t stack) const { return blame(stack).site; }
  const Site* line(uint32_t stack) const { return blame(stack).lines.first; }
  Phase phase(uint32_t stack) const { return blame(stack).purpose.phase; }
  bool calls(uint32_t stack, Call call) const { return passes_through(sites(stack), call); }

  // Native frames (the recorder cuts them at the interpreter), then Python frames, then any that
  // the blame borrowed.
  Sites sites(uint32_t stack) const;
  // The import statements that led to the blamed line.
  Sites imports(uint32_t stack) const;
  // The line that started the calling thread; null on the main thread.
  const Site* thread_start(uint32_t stack) const;
  // Like "AddmmBackward0"; empty outside autograd.
  std::string autograd_node(uint32_t stack) const;

  // Looks up every frame, so that the catalog can be stored whole.
  void resolve_all() const;

 private:
  Sites path(uint32_t frame) const;
  Sites own_sites(const trace::Stack& stack) const;
  Blame judge(uint32_t id) const;
  const Site* borrow(const trace::Stack& stack, Blame::Basis& basis) const;

  std::shared_ptr<const trace::Records> records_;
  Code* code_;
  Installation installation_;
  mutable std::unordered_map<uint32_t, Sites> sites_by_frame_;
  mutable std::unordered_map<uint32_t, Blame> blames_;
};

}  // namespace vramtrace
