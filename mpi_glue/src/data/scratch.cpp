#include "data/scratch.hpp"

#include <algorithm>
#include <bit>
#include <list>

#include "common/bytes.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

constexpr size_t kSmallest = 64 * kKiB;  // A device page.
constexpr size_t kMaxIdleBytes = 256 * kMiB;
constexpr size_t kMaxIdleBlocks = 256;

struct Block {
  fi_xe_verbs_device* device;
  size_t size;
  void* address;
};

class Pool {
 public:
  Scratch take(fi_xe_verbs_device* device, size_t size) {
    // Few distinct sizes, none wasting more than a quarter.
    size = round_up(std::max<size_t>(size, 1), std::max(kSmallest, std::bit_floor(size) / 4));
    std::list<Block> taken;
    {
      const std::lock_guard lock(mutex_);
      const auto found = std::find_if(idle_.begin(), idle_.end(), [&](const Block& block) {
        return block.device == device && block.size == size;
      });
      if (found != idle_.end()) {
        taken.splice(taken.end(), idle_, found);
        idle_bytes_ -= size;
      }
    }
    if (taken.empty()) {
      Block& block = taken.emplace_back(Block{device, size, nullptr});
      if (ops().allocate(device, size, &block.address) != 0) {
        trim(0);
        require(checked(ops().allocate(device, size, &block.address)));
      }
    }
    auto* address = static_cast<std::byte*>(taken.front().address);
    return {address, [this, taken = std::move(taken)](std::byte*) mutable { give_back(taken); }};
  }

  void trim(size_t limit) {
    const std::lock_guard lock(mutex_);
    while (idle_bytes_ > limit || idle_.size() > kMaxIdleBlocks) {
      ops().free(idle_.back().address);
      idle_bytes_ -= idle_.back().size;
      idle_.pop_back();
    }
  }

 private:
  void give_back(std::list<Block>& taken) {
    {
      const std::lock_guard lock(mutex_);
      const size_t size = taken.front().size;
      // One that is too large to keep must not push out the rest.
      idle_.splice(size > kMaxIdleBytes ? idle_.end() : idle_.begin(), taken);
      idle_bytes_ += size;
    }
    trim(kMaxIdleBytes);
  }

  std::mutex mutex_;
  std::list<Block> idle_;  // The most recently used first.
  size_t idle_bytes_ = 0;
};

}  // namespace

Scratch scratch_on(fi_xe_verbs_device* device, size_t size) {
  if (device != nullptr) return process_wide<Pool>().take(device, size);
  return {new std::byte[size], std::default_delete<std::byte[]>()};
}

Scratch pinned_scratch(size_t size) { return process_wide<Pool>().take(nullptr, size); }

void free_idle_scratch() { process_wide<Pool>().trim(0); }

}  // namespace xe::glue
