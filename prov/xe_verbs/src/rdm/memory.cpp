// Implements slicing and CPU copies of an operation's memory.
#include "rdm/memory.hpp"

#include <algorithm>

#include "gpu/copy.hpp"
#include "util/counters.hpp"
#include "wire/header.hpp"

namespace xe::rdm {
namespace {

bool write_by_cpu(const gpu::Span& to, const std::byte* from) {
  if (!to.on_host()) return to.size <= wire::kEagerLimit && gpu::write_mapped(to, from);
  copy_bytes(to.address, from, to.size);
  return true;
}

Status copy_and_wait(const gpu::Span& to, const gpu::Span& from) {
  return gpu::start_copy(to, from).and_then([](const auto& work) { return work->wait(); });
}

}  // namespace

bool read_by_cpu(std::byte* to, const gpu::Span& from) {
  if (!from.on_host()) return from.size <= gpu::kMaxMappedRead && gpu::read_mapped(to, from);
  copy_bytes(to, from.address, from.size);
  return true;
}

gpu::Span Memory::run_at(size_t offset, size_t limit) const {
  for (const gpu::Span& segment : segments()) {
    if (offset < segment.size) return segment.part(offset, std::min(limit, segment.size - offset));
    offset -= segment.size;
  }
  return {};
}

Memory Memory::part(size_t offset, size_t size) const {
  Memory part;
  size = std::min(size, size_ - std::min(offset, size_));
  while (part.size() < size) part.append(run_at(offset + part.size(), size - part.size()));
  return part;
}

bool Memory::gather(std::byte* to) const {
  for (const gpu::Span& segment : segments()) {
    if (!read_by_cpu(to, segment)) return false;
    to += segment.size;
  }
  return true;
}

bool Memory::scatter(const std::byte* from) const {
  for (const gpu::Span& segment : segments()) {
    if (!write_by_cpu(segment, from)) return false;
    from += segment.size;
  }
  return true;
}

Status Memory::gather_now(std::byte* to) const {
  for (const gpu::Span& segment : segments()) {
    if (!read_by_cpu(to, segment)) {
      if (auto done = copy_and_wait(gpu::host_span(to, segment.size), segment); !done) return done;
    }
    to += segment.size;
  }
  return {};
}

Status Memory::scatter_now(const std::byte* from) const {
  for (const gpu::Span& segment : segments()) {
    if (!write_by_cpu(segment, from)) {
      if (auto done = copy_and_wait(segment, gpu::host_span(from, segment.size)); !done)
        return done;
    }
    from += segment.size;
  }
  return {};
}

void Memory::count_device_part(size_t limit) const {
  for (const gpu::Span& segment : segments()) {
    const size_t size = std::min(limit, segment.size);
    if (!segment.on_host()) count(Counter::device_eager_bytes, size);
    limit -= size;
  }
}

}  // namespace xe::rdm
