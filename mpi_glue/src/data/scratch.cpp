#include "data/scratch.hpp"

#include <bit>
#include <list>
#include <vector>

#include "common/bytes.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

// An exported allocation costs a descriptor, so requests up to this size share slabs.
constexpr size_t kMaxShared = 1 * kMiB;
constexpr size_t kMinSlab = 64 * kKiB;  // A device page.
constexpr size_t kMaxSlab = 64 * kMiB;
constexpr size_t kMaxIdleBytes = 256 * kMiB;

// One allocation, cut into chunks of one size.
struct Slab {
  bool idle() const { return free.size() * chunk == size; }

  Device* device;
  size_t chunk;
  size_t size;
  void* address = nullptr;
  std::vector<std::byte*> free{};
};
using Slabs = std::list<Slab>;

class Pool {
 public:
  Scratch take(Device* device, size_t size) {
    // There are few distinct sizes, and a large chunk wastes at most a quarter.
    const size_t chunk = size <= kMaxShared ? std::bit_ceil(std::max(size, kCacheLine))
                                            : round_up(size, std::bit_floor(size) / 4);
    std::unique_lock lock(mutex_);
    size_t full_bytes = 0;
    auto slab = std::find_if(slabs_.begin(), slabs_.end(), [&](const Slab& one) {
      if (one.device != device || one.chunk != chunk) return false;
      full_bytes += one.size;
      return !one.free.empty();
    });
    if (slab == slabs_.end()) {
      // Each further slab doubles what there is, so their number grows only logarithmically.
      const size_t shared = std::max(chunk, std::clamp(full_bytes, kMinSlab, kMaxSlab));
      lock.unlock();
      Slabs made = allocate({device, chunk, size <= kMaxShared ? shared : chunk});
      lock.lock();
      slab = made.begin();
      slabs_.splice(slabs_.begin(), made);
    } else if (slab->idle()) {
      idle_bytes_ -= slab->size;
    }
    std::byte* address = slab->free.back();
    slab->free.pop_back();
    lock.unlock();
    return {{address, size, device},
            {address, [this, slab](std::byte* given) { give_back(slab, given); }}};
  }

  // Frees idle slabs, the least recently used first.
  void trim(size_t limit) {
    Slabs freed;
    std::unique_lock lock(mutex_);
    for (auto next = slabs_.end(); idle_bytes_ > limit;) {
      const auto slab = std::prev(next);
      if (slab->idle()) {
        idle_bytes_ -= slab->size;
        freed.splice(freed.end(), slabs_, slab);
      } else {
        next = slab;
      }
    }
    lock.unlock();
    for (const Slab& slab : freed) ops().free(slab.address);
  }

 private:
  Slabs allocate(const Slab& wanted) {
    Slabs made{wanted};
    Slab& slab = made.front();
    slab.free.resize(slab.size / slab.chunk);
    if (ops().allocate(slab.device, slab.size, &slab.address) != 0) {
      trim(0);
      require(checked(ops().allocate(slab.device, slab.size, &slab.address)));
    }
    for (size_t i = 0; i < slab.free.size(); ++i) {
      slab.free[i] = offset_by(slab.address, i * slab.chunk);
    }
    return made;
  }

  void give_back(Slabs::iterator slab, std::byte* address) {
    {
      const std::lock_guard lock(mutex_);
      slab->free.push_back(address);
      if (!slab->idle()) return;
      idle_bytes_ += slab->size;
      // One that is too large to keep must not push out the rest.
      slabs_.splice(slab->size > kMaxIdleBytes ? slabs_.end() : slabs_.begin(), slabs_, slab);
    }
    trim(kMaxIdleBytes);
  }

  std::mutex mutex_;
  Slabs slabs_;  // The most recently used first.
  size_t idle_bytes_ = 0;
};

}  // namespace

Scratch scratch_on(Device* device, size_t size) {
  if (size == 0) return {{nullptr, 0, device}, nullptr};
  if (device != nullptr) return process_wide<Pool>().take(device, size);
  auto memory =
      std::make_shared_for_overwrite<std::max_align_t[]>((size - 1) / sizeof(std::max_align_t) + 1);
  return {{offset_by(memory.get(), 0), size, nullptr}, std::move(memory)};
}

Scratch pinned_scratch(size_t size) { return process_wide<Pool>().take(nullptr, size); }

void free_idle_scratch() { process_wide<Pool>().trim(0); }

}  // namespace xe::glue
