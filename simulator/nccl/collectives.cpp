// Collectives. Each is one kernel. A small one also makes the ranks meet, and really moves its
// payload, because frameworks exchange shapes, sizes and pickled objects this way.

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>

#include "simulator/nccl/communicator.h"

namespace vramtrace::simulator {
namespace {

// Larger reductions are of gradients, which were never computed. Ranks need not meet for those.
constexpr size_t kLargestReduction = kKiB;

constexpr size_t kTypeBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};  // By ncclDataType_t.
enum Reduction { kSum, kProduct, kMaximum, kMinimum, kAverage, kPremultipliedSum };

// One message of `bytes`, or an empty one where the bytes were never computed.
using Message = std::string;

struct Exchange {
  Communicator& communicator;
  size_t bytes;

  std::vector<int> everyone() const {
    std::vector<int> ranks(communicator.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  std::vector<int> only(int rank) const {
    if (rank < 0 || rank >= communicator.size()) throw kInvalidArgument;
    return {rank};
  }

  // With `spread`, the Nth rank gets the Nth piece of the buffer.
  void send(const std::vector<int>& ranks, CUdeviceptr from, bool spread = false) const {
    for (const int rank : ranks) {
      Message message(bytes, '\0');
      const CUdeviceptr piece = from + (spread ? rank * bytes : 0);
      if (!driver().private_api->peek(message.data(), piece, bytes)) message.clear();
      communicator.send(rank, message);
    }
  }

  std::vector<Message> receive(const std::vector<int>& ranks) const {
    std::vector<Message> messages;
    for (const int rank : ranks) {
      messages.push_back(communicator.receive(rank));
      if (!messages.back().empty() && messages.back().size() != bytes) throw kInvalidUsage;
    }
    return messages;
  }

  void deliver(CUdeviceptr to, const std::vector<Message>& messages) const {
    for (const Message& message : messages) {
      driver().private_api->poke(to, message.empty() ? nullptr : message.data(), bytes);
      to += bytes;
    }
  }
};

template <class T>
std::vector<T> values_of(const Message& message) {
  std::vector<T> values(message.size() / sizeof(T));
  std::copy_n(message.data(), values.size() * sizeof(T), reinterpret_cast<char*>(values.data()));
  return values;
}

template <class T>
Message reduce_as(const std::vector<Message>& messages, int reduction) {
  std::vector<T> result = values_of<T>(messages[0]);
  for (size_t rank = 1; rank < messages.size(); ++rank) {
    const std::vector<T> values = values_of<T>(messages[rank]);
    std::ranges::transform(result, values, result.begin(), [&](T a, T b) -> T {
      if (reduction == kMaximum) return std::max(a, b);
      if (reduction == kMinimum) return std::min(a, b);
      return reduction == kProduct ? a * b : a + b;
    });
  }
  for (T& value : result) value /= static_cast<T>(reduction == kAverage ? messages.size() : 1);
  return {reinterpret_cast<const char*>(result.data()), messages[0].size()};
}

Message reduce(const std::vector<Message>& messages, int type, int reduction) {
  if (std::ranges::any_of(messages, &Message::empty) || reduction >= kPremultipliedSum) return {};
  switch (type) {
    case 0:
      return reduce_as<int8_t>(messages, reduction);
    case 1:
      return reduce_as<uint8_t>(messages, reduction);
    case 2:
      return reduce_as<int32_t>(messages, reduction);
    case 3:
      return reduce_as<uint32_t>(messages, reduction);
    case 4:
      return reduce_as<int64_t>(messages, reduction);
    case 5:
      return reduce_as<uint64_t>(messages, reduction);
    case 7:
      return reduce_as<float>(messages, reduction);
    case 8:
      return reduce_as<double>(messages, reduction);
    default:
      return {};
  }
}

// Where a collective writes: one piece, or one from each rank.
struct Destination {
  CUdeviceptr base = 0;
  bool from_each_rank = false;
};

// `post` sends this rank's part and returns the function that receives. The kernel comes between
// them, so that it ages neither what is sent nor what arrives. What is made of sends has a
// `partner`, and a rank that is its own has all the others.
template <class Post>
int collective(Communicator* communicator, size_t count, unsigned type, CUstream stream,
               Destination to, size_t largest, Post post, std::optional<int> partner = {}) {
  return operate([&]() -> Completion {
    if (!communicator || communicator->closed || type >= std::size(kTypeBytes)) {
      throw kInvalidArgument;
    }
    const Exchange exchange = {*communicator, count * kTypeBytes[type]};
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream) driver().cuStreamIsCapturing(stream, &capture);
    const bool moves = exchange.bytes <= largest && capture == CU_STREAM_CAPTURE_STATUS_NONE;
    const std::vector<int> partners = !partner                         ? std::vector<int>()
                                      : *partner == communicator->rank ? exchange.everyone()
                                                                       : exchange.only(*partner);
    return [=, finish = moves ? Completion(post(exchange)) : Completion()] {
      communicator->connect(partners);
      const PrivateApi& contents = *driver().private_api;
      contents.answer_for_kernels(true);
      const std::shared_ptr<void> undo(nullptr, [&](void*) { contents.answer_for_kernels(false); });
      communicator->launch(stream);
      if (finish) return finish();
      const size_t pieces = to.from_each_rank ? communicator->size() : 1;
      if (to.base != 0) contents.poke(to.base, nullptr, pieces * exchange.bytes);
    };
  });
}

}  // namespace

extern "C" {

int ncclAllReduce(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int reduction,
                  Communicator* communicator, CUstream stream) {
  return collective(communicator, count, type, stream, {to}, kLargestReduction, [=](Exchange x) {
    x.send(x.everyone(), from);
    return [=] { x.deliver(to, {reduce(x.receive(x.everyone()), type, reduction)}); };
  });
}

int ncclReduceScatter(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int reduction,
                      Communicator* communicator, CUstream stream) {
  return collective(communicator, count, type, stream, {to}, kLargestReduction, [=](Exchange x) {
    x.send(x.everyone(), from, true);
    return [=] { x.deliver(to, {reduce(x.receive(x.everyone()), type, reduction)}); };
  });
}

int ncclReduce(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int reduction, int root,
               Communicator* communicator, CUstream stream) {
  return collective(communicator, count, type, stream, {to}, kLargestReduction, [=](Exchange x) {
    x.send(x.only(root), from);
    return [=] {
      if (communicator->rank != root) return;
      x.deliver(to, {reduce(x.receive(x.everyone()), type, reduction)});
    };
  });
}

int ncclBroadcast(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int root,
                  Communicator* communicator, CUstream stream) {
  return collective(communicator, count, type, stream, {to}, kLargestMovedPayload, [=](Exchange x) {
    if (communicator->rank == root) x.send(x.everyone(), from);
    return [=] { x.deliver(to, x.receive(x.only(root))); };
  });
}
int ncclBcast(CUdeviceptr buffer, size_t count, int type, int root, Communicator* communicator,
              CUstream stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

int ncclAllGather(CUdeviceptr from, CUdeviceptr to, size_t count, int type,
                  Communicator* communicator, CUstream stream) {
  return collective(communicator, count, type, stream, {to, true}, kLargestMovedPayload,
                    [=](Exchange x) {
                      x.send(x.everyone(), from);
                      return [=] { x.deliver(to, x.receive(x.everyone())); };
                    });
}

int ncclAlltoAll(CUdeviceptr from, CUdeviceptr to, size_t count, int type,
                 Communicator* communicator, CUstream stream) {
  return collective(
      communicator, count, type, stream, {to, true}, kLargestMovedPayload,
      [=](Exchange x) {
        x.send(x.everyone(), from, true);
        return [=] { x.deliver(to, x.receive(x.everyone())); };
      },
      communicator ? communicator->rank : 0);
}

int ncclGather(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int root,
               Communicator* communicator, CUstream stream) {
  return collective(
      communicator, count, type, stream,
      {communicator && communicator->rank == root ? to : 0, true}, kLargestMovedPayload,
      [=](Exchange x) {
        x.send(x.only(root), from);
        return [=] {
          if (communicator->rank == root) x.deliver(to, x.receive(x.everyone()));
        };
      },
      root);
}

int ncclScatter(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int root,
                Communicator* communicator, CUstream stream) {
  return collective(
      communicator, count, type, stream, {to}, kLargestMovedPayload,
      [=](Exchange x) {
        if (communicator->rank == root) x.send(x.everyone(), from, true);
        return [=] { x.deliver(to, x.receive(x.only(root))); };
      },
      root);
}

int ncclSend(CUdeviceptr from, size_t count, int type, int peer, Communicator* communicator,
             CUstream stream) {
  return collective(
      communicator, count, type, stream, {}, kLargestMovedPayload,
      [=](Exchange x) {
        x.send(x.only(peer), from);
        return [] {};
      },
      peer);
}

int ncclRecv(CUdeviceptr to, size_t count, int type, int peer, Communicator* communicator,
             CUstream stream) {
  return collective(
      communicator, count, type, stream, {to}, kLargestMovedPayload,
      [=](Exchange x) { return [=] { x.deliver(to, x.receive(x.only(peer))); }; }, peer);
}

int ncclRedOpCreatePreMulSum(int* reduction) {
  put(reduction, kPremultipliedSum);
  return kSuccess;
}

// Each of these takes one more argument, which only tunes the kernel.
#define WITH_CONFIG(name) [[gnu::alias(#name)]] decltype(name) name##Config;
WITH_CONFIG(ncclAllReduce)
WITH_CONFIG(ncclReduceScatter)
WITH_CONFIG(ncclReduce)
WITH_CONFIG(ncclBroadcast)
WITH_CONFIG(ncclAllGather)
WITH_CONFIG(ncclAlltoAll)
WITH_CONFIG(ncclGather)
WITH_CONFIG(ncclScatter)

}  // extern "C"
}  // namespace vramtrace::simulator
