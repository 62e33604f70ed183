#include "util/block_cache.hpp"

#include <algorithm>

#include "common/bytes.hpp"

namespace xe {
namespace {

size_t whole_pages(size_t bytes) { return round_up(std::max<size_t>(bytes, 1), 4 * kKiB); }
size_t at_least_natural(size_t alignment) { return std::max(alignment, alignof(std::max_align_t)); }

}  // namespace

void* BlockCache::do_allocate(size_t bytes, size_t alignment) {
  const size_t size = whole_pages(bytes);
  alignment = at_least_natural(alignment);
  const auto found = std::find_if(idle_.begin(), idle_.end(), [&](const Idle& idle) {
    return idle.size == size && idle.alignment == alignment;
  });
  if (found == idle_.end()) return upstream_.allocate(size, alignment);
  void* block = &*found;
  idle_.erase(found);
  idle_bytes_ -= size;
  return block;
}

void BlockCache::do_deallocate(void* block, size_t bytes, size_t alignment) {
  Idle& idle = *new (block) Idle{{}, whole_pages(bytes), at_least_natural(alignment)};
  idle_.push_front(idle);
  idle_bytes_ += idle.size;
  trim(max_idle_bytes_);
}

void BlockCache::trim(size_t limit) {
  while (idle_bytes_ > limit) {
    Idle& oldest = idle_.back();
    idle_.pop_back();
    idle_bytes_ -= oldest.size;
    upstream_.deallocate(&oldest, oldest.size, oldest.alignment);
  }
}

}  // namespace xe
