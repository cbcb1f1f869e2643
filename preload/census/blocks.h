// The live tensor blocks that a census looks for.
#pragma once

#include <cstdint>

#include "proto/ledger/flat_map.h"

namespace vramtrace::preload::census {

struct Block {
  static constexpr uint32_t kGroup = 1;

  uint64_t key = 0;  // Its address.
  uint32_t group = 0;
  uint32_t stack = 0;
  uint64_t bytes = 0;
  uint64_t used_bytes = 0;  // By the tensors that were found.
  uint32_t finder = 0;      // The walk's visit that reached it first.
  uint16_t device = 0;
  bool is_old = false;     // It has outlived its kind. See suspects.h.
  bool is_wanted = false;  // The search goes on until it has nearly all of these.
};

struct Blocks {
  ledger::FlatMap<Block> all;
  bool wants_all = false;  // Otherwise only the old ones are wanted.
  uint64_t wanted_bytes = 0;
};

}  // namespace vramtrace::preload::census
