// A tensor type with PyTorch's names and layout, for the versions of Python that have no PyTorch.
#include <cstdint>

#include "tests/recorder/jobs/fake_c10.h"

namespace c10 {

struct StorageImpl {
  virtual ~StorageImpl() = default;
  uint64_t references = 1;
  void* block = nullptr;
};

struct TensorImpl {
  virtual ~TensorImpl() = default;
  uint64_t references = 1;
  StorageImpl* storage = new StorageImpl;
  void* autograd = nullptr;
  uint64_t rest[32] = {};
};

}  // namespace c10

extern "C" {

struct Slot {
  int number;
  void* function;
};

struct Specification {
  const char* name;
  int size;
  int item_size;
  unsigned flags;
  Slot* slots;
};

void* PyType_FromSpec(Specification*);

void* make_type() {
  constexpr int kTraverse = 71;
  constexpr unsigned kIsBaseAndCollected = 1U << 10 | 1U << 14 | 1U << 18;
  // The census must not call this.
  int (*traverse)() = [] { return 0; };
  static Slot slots[] = {{kTraverse, reinterpret_cast<void*>(traverse)}, {}};
  static Specification type = {"torch._C.TensorBase", 24, 0, kIsBaseAndCollected, slots};
  return PyType_FromSpec(&type);
}

// Its block is never freed.
void allocate(c10::TensorImpl** object, int64_t bytes) {
  static uintptr_t address = 0;
  object[2] = new c10::TensorImpl;
  object[2]->storage->block = reinterpret_cast<void*>(address += uintptr_t{1} << 32);
  c10::reportMemoryUsageToProfiler(object[2]->storage->block, bytes, 0, 0, {1, 0});
}
}
