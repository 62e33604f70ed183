#include "window/update.hpp"

#include <cstring>

#include "data/scratch.hpp"
#include "runtime/errors.hpp"

namespace xe::glue {

UpdateMutex::UpdateMutex() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

// Unlocking without marking the mutex consistent makes every later attempt fail too.
bool UpdateMutex::check(int code) {
  if (code == 0 || code == EBUSY) return code == 0;
  if (code == EOWNERDEAD) unlock();
  refuse(FI_EIO, "a rank has died in the middle of an accumulate on this window");
}

void update_on_host(const Data& target, const Update& update, const Span& payload,
                    const Span& old) {
  const Span operand = payload.part({0, update.operand_size(payload.size)});
  if (update.fetches) pack(target, old);
  if (update.action == Action::fetch) return;
  if (update.action == Action::compare_and_swap &&
      std::memcmp(old.address, operand.address + operand.size, operand.size) != 0) {
    return;
  }
  if (update.action != Action::reduce) return unpack(operand, target);

  const auto reduce = [&](void* held) {
    kernels::reduce_on_host(update.reduction, std::array<const void*, 2>{operand.address, held},
                            held, operand.size / size_of(update.reduction.type));
  };
  if (target.is_contiguous()) return reduce(target.begin());
  const Scratch packed = scratch_on(nullptr, target.bytes());
  pack(target, packed);
  reduce(packed.address);
  unpack(packed.part(operand.range()), target);
}

}  // namespace xe::glue
