// Implements the pool of bounce buffers and their copies.
#include "rdm/bounce.hpp"

#include <algorithm>
#include <bit>

#include "util/settings.hpp"
#include "wire/header.hpp"

namespace xe::rdm {
namespace {

// Rounds a size up to one of a few classes, so that few buffers need registering: two for packets,
// and the rest for fragments.
size_t size_class(size_t size) {
  constexpr size_t kLargePacket = 64 * kKiB;
  if (size <= wire::kEagerLimit) return wire::kEagerLimit;
  if (size <= kLargePacket) return kLargePacket;
  return std::bit_ceil(std::max<size_t>(size, settings().chunk_size));
}

Result<BounceBuffer> allocate_buffer(gpu::Device* device, size_t size, bool shared) {
  if (shared) {
    auto segment = gpu::create_shared_segment(size);
    if (!segment) return fail(segment);
    return BounceBuffer{gpu::pin(std::move(segment->memory)), nullptr, segment->handle};
  }
  auto buffer = device ? gpu::allocate_exportable(*device, size) : gpu::allocate_pinned(size);
  if (!buffer) return fail(buffer);
  return BounceBuffer{std::move(*buffer), device, std::nullopt};
}

}  // namespace

Bounce& Bounce::operator=(Bounce&& other) noexcept {
  reset();
  free_list_ = other.free_list_;
  buffer_ = std::move(other.buffer_);
  size_ = other.size_;
  copies_ = std::move(other.copies_);
  return *this;
}

void Bounce::release() noexcept {
  for (auto& copy : copies_) copy.reset();
  free_list_->idle.push_back({std::move(buffer_), std::nullopt});
}

Status Bounce::start(const Memory& memory, bool filling) {
  size_t offset = 0;
  auto* copy = copies_.begin();
  for (const gpu::Span& theirs : memory.segments()) {
    const gpu::Span ours = buffer_.memory->part(offset, theirs.size);
    const gpu::Span& to = filling ? ours : theirs;
    const gpu::Span& from = filling ? theirs : ours;
    offset += theirs.size;
    if (to.on_host() && from.on_host()) {
      copy_bytes(to.address, from.address, from.size);
      continue;
    }
    auto work = gpu::start_copy(to, from);
    if (!work) return fail(work);
    *copy++ = std::move(*work);
  }
  return {};
}

Result<bool> Bounce::done() {
  for (auto& copy : copies_) {
    if (!copy) continue;
    if (auto finished = copy->done(); !finished || !*finished) return finished;
    copy.reset();
  }
  return true;
}

Result<Bounce> BouncePool::take(gpu::Device* device, size_t size, bool shared) {
  const size_t capacity = size_class(size);
  FreeList& free_list = free_lists_[{device, capacity, shared}];
  if (!free_list.idle.empty()) {
    Bounce bounce(free_list, std::move(free_list.idle.back().buffer), size);
    free_list.idle.pop_back();
    return bounce;
  }
  free_list.idle.reserve(std::bit_ceil(free_list.buffers + 1));
  auto buffer = allocate_buffer(device, capacity, shared);
  if (!buffer) return fail(buffer);
  ++free_list.buffers;
  return Bounce(free_list, std::move(*buffer), size);
}

void BouncePool::expire(Clock::time_point now) {
  const auto stale = now - settings().cache_idle;
  for (auto& [key, free_list] : free_lists_) {
    for (FreeList::Idle& idle : free_list.idle) idle.since = idle.since.value_or(now);
    free_list.buffers -= std::erase_if(
        free_list.idle, [&](const FreeList::Idle& idle) { return idle.since <= stale; });
  }
}

}  // namespace xe::rdm
