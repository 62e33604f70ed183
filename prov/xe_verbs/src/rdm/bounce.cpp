#include "rdm/bounce.hpp"

#include <algorithm>
#include <bit>

#include "util/settings.hpp"
#include "wire/header.hpp"

namespace xe::rdm {
namespace {

// Few sizes, so that few buffers need registering: one for packets, one for chunks.
size_t shelf_size(size_t size) {
  constexpr size_t kLargePacket = 64 * kKiB;
  if (size <= wire::kEagerLimit) return wire::kEagerLimit;
  if (size <= kLargePacket) return kLargePacket;
  return std::bit_ceil(std::max<size_t>(size, settings().chunk_size));
}

Result<Chunk> allocate_chunk(gpu::Device* device, size_t size, bool shared) {
  if (shared) {
    auto segment = gpu::create_shared_segment(size);
    if (!segment) return fail(segment);
    return Chunk{gpu::pin(std::move(segment->memory)), nullptr, segment->handle};
  }
  auto buffer = device ? gpu::allocate_exportable(*device, size) : gpu::allocate_pinned(size);
  if (!buffer) return fail(buffer);
  return Chunk{std::move(*buffer), device, std::nullopt};
}

}  // namespace

Bounce& Bounce::operator=(Bounce&& other) noexcept {
  reset();
  shelf_ = other.shelf_;
  chunk_ = std::move(other.chunk_);
  size_ = other.size_;
  copies_ = std::move(other.copies_);
  return *this;
}

void Bounce::give_back() noexcept {
  for (auto& copy : copies_) copy.reset();
  shelf_->idle.push_back({std::move(chunk_), std::nullopt});
}

Status Bounce::start(const Memory& memory, bool filling) {
  size_t offset = 0;
  auto* copy = copies_.begin();
  for (const gpu::Span& theirs : memory.segments()) {
    const gpu::Span ours = chunk_.buffer->part(offset, theirs.size);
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
  const size_t capacity = shelf_size(size);
  Shelf& shelf = shelves_[{device, capacity, shared}];
  if (!shelf.idle.empty()) {
    Bounce bounce(shelf, std::move(shelf.idle.back().chunk), size);
    shelf.idle.pop_back();
    return bounce;
  }
  shelf.idle.reserve(std::bit_ceil(shelf.buffers + 1));
  auto chunk = allocate_chunk(device, capacity, shared);
  if (!chunk) return fail(chunk);
  ++shelf.buffers;
  return Bounce(shelf, std::move(*chunk), size);
}

void BouncePool::expire(Clock::time_point now) {
  const auto stale = now - settings().cache_idle;
  for (auto& [key, shelf] : shelves_) {
    for (Shelf::Idle& idle : shelf.idle) idle.since = idle.since.value_or(now);
    shelf.buffers -=
        std::erase_if(shelf.idle, [&](const Shelf::Idle& idle) { return idle.since <= stale; });
  }
}

}  // namespace xe::rdm
