#include "gpu/copy.hpp"

#ifdef __x86_64__
#include <smmintrin.h>
#endif

#include <algorithm>

#include "common/bytes.hpp"
#include "gpu/buffer.hpp"
#include "gpu/command_queues.hpp"
#include "gpu/device_allocation.hpp"
#include "gpu/p2p_probe.hpp"
#include "util/counters.hpp"

namespace xe::gpu {
namespace {

// On x86 a C++ fence need not order write-combining memory.
void full_fence() {
#ifdef __x86_64__
  __builtin_ia32_mfence();
#else
  __sync_synchronize();
#endif
}

#ifdef __x86_64__
// An ordinary load from write-combining memory crosses the bus by itself. A streaming load fetches
// its whole cache line, and several lines can be under way.
[[gnu::target("sse4.1")]] void load_mapped(std::byte* to, const std::byte* from, size_t size) {
  if (size < kCacheLine) return copy_bytes(to, from, size);
  size_t done = -reinterpret_cast<uintptr_t>(from) % sizeof(__m128i);
  copy_bytes(to, from, done);
#pragma GCC unroll 4
  for (; done + sizeof(__m128i) <= size; done += sizeof(__m128i)) {
    auto* source = reinterpret_cast<__m128i*>(const_cast<std::byte*>(from + done));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + done), _mm_stream_load_si128(source));
  }
  copy_bytes(to + done, from + done, size - done);
}
#else
void load_mapped(std::byte* to, const std::byte* from, size_t size) { copy_bytes(to, from, size); }
#endif

class Finished final : public Work {
 public:
  Result<bool> done() override { return true; }
  Status wait() override { return {}; }
};

// A copy through several mappings of virtual memory, with one command for each.
class Parts final : public Work {
 public:
  void add(std::unique_ptr<Work> part) { running_.push_back(std::move(part)); }

  Result<bool> done() override {
    for (; !running_.empty(); running_.pop_back()) {
      const auto ended = running_.back()->done();
      if (ended && !*ended) return false;
      if (!ended && status_) status_ = fail(ended);
    }
    if (!status_) return fail(status_);
    return true;
  }

  Status wait() override {
    while (done() == false) (void)running_.back()->wait();
    return status_;
  }

 private:
  std::vector<std::unique_ptr<Work>> running_;
  Status status_;
};

// A copy between devices that cannot reach each other. Each chunk is copied down to a host buffer
// and then up to the other device.
class Relay final : public Work {
 public:
  static constexpr size_t kChunkSize = 4 * kMiB;

  Relay(Span to, Span from, Buffer host)
      : to_(std::move(to)), from_(std::move(from)), host_(std::move(host)) {}

  Result<bool> done() override {
    while (status_ && (step_ || copied_ < from_.size)) {
      if (!step_) {
        status_ = start_step();
      } else if (const auto ended = step_->done(); !ended) {
        status_ = fail(ended);
      } else if (*ended) {
        step_.reset();
      } else {
        return false;
      }
    }
    if (!status_) return fail(status_);
    return true;
  }

  Status wait() override {
    while (done() == false) status_ = step_->wait();
    return status_;
  }

 private:
  Status start_step() {
    const size_t size = std::min(kChunkSize, from_.size - copied_);
    auto step = on_host_ ? start_copy(to_.part(copied_, size), host_->part(0, size))
                         : start_copy(host_->part(0, size), from_.part(copied_, size));
    if (!step) return fail(step);
    step_ = std::move(*step);
    if (on_host_) copied_ += size;
    on_host_ = !on_host_;
    return {};
  }

  Span to_;
  Span from_;
  Buffer host_;
  std::unique_ptr<Work> step_;
  size_t copied_ = 0;  // This includes the step in flight.
  // It is set from the start of a chunk's copy to the host until the start of its copy from there.
  bool on_host_ = false;
  Status status_;
};

Result<std::unique_ptr<Work>> start_relay(const Span& to, const Span& from, const Error& why) {
  if (auto admitted = admit_staging(from.size, why.cause); !admitted) return fail(admitted);
  auto host = allocate_pinned(std::min(Relay::kChunkSize, from.size));
  if (!host) return fail(host);
  auto relay = std::make_unique<Relay>(to, from, std::move(*host));
  if (auto started = relay->done(); !started) return fail(started);
  return relay;
}

// One side of a copy.
struct End {
  std::byte* address;
  Device* device;  // It is null for memory that the CPU reaches.
};

Result<End> end_of(const Span& span) {
  if (span.on_host()) return End{span.address, nullptr};
  DeviceAllocation& cached = *span.allocation;
  if (cached.spans_mappings()) return End{span.address, cached.mapping_at(span.address).device};
  if (!cached.cpu_only()) return End{cached.on_device(span.address), cached.device()};
  if (std::byte* mapped = cached.on_cpu(span.address)) return End{mapped, nullptr};
  return fail(FI_EOPNOTSUPP, "the dma-buf can be neither imported nor mapped");
}

// Returns how many of the span's bytes lie in the mapping that it starts in. The driver is never
// given more, since it takes the device and the residency of a range from its first byte.
size_t size_in_first_mapping(const Span& span) {
  if (span.on_host() || !span.allocation->spans_mappings()) return span.size;
  const Extent& mapping = span.allocation->mapping_at(span.address).extent;
  return std::min(span.size, mapping.remaining(span.address));
}

Result<std::unique_ptr<Work>> start_parts(const Span& to, const Span& from) {
  auto parts = std::make_unique<Parts>();
  for (size_t offset = 0, size = 0; offset < from.size; offset += size) {
    size = std::min(size_in_first_mapping(to.part(offset, from.size - offset)),
                    size_in_first_mapping(from.part(offset, from.size - offset)));
    auto part = start_copy(to.part(offset, size), from.part(offset, size));
    if (!part) return fail(part);
    parts->add(std::move(*part));
  }
  return parts;
}

std::byte* mapped_address(const Span& span) {
  return span.kind == Kind::device ? span.allocation->on_cpu(span.address) : nullptr;
}

}  // namespace

Result<std::unique_ptr<Work>> start_copy(const Span& to, const Span& from) {
  if (from.size == 0) return std::make_unique<Finished>();
  if (size_in_first_mapping(to) < to.size || size_in_first_mapping(from) < from.size) {
    return start_parts(to, from);
  }
  const auto target = end_of(to);
  if (!target) return fail(target);
  const auto source = end_of(from);
  if (!source) return fail(source);

  Device* device = target->device != nullptr ? target->device : source->device;
  if (device == nullptr) {
    std::memmove(target->address, source->address, from.size);
    if (!to.on_host()) flush_mapped(target->address, from.size);
    return std::make_unique<Finished>();
  }

  CommandQueues::QueueKind kind =
      target->device != nullptr ? CommandQueues::from_host : CommandQueues::to_host;
  if (target->device != nullptr && source->device != nullptr) {
    kind = CommandQueues::on_device;
    if (auto reachable = check_peer_access(*device, *source->device); !reachable) {
      return start_relay(to, from, reachable.error());
    }
    // A card's copy engine reaches all of its tiles, but a tile's may not reach the whole card.
    if (device->parent() == source->device) device = source->device;
  }
  auto work = device->queues().copy(kind, target->address, source->address, from.size,
                                    {to.allocation, from.allocation});
  if (work) count(Counter::device_copies);
  return work;
}

bool read_mapped(void* to, const Span& from) {
  const std::byte* mapped = mapped_address(from);
  if (mapped == nullptr) return false;
  // Loads from write-combining memory may pass the load that told us the bytes were there.
  full_fence();
  load_mapped(static_cast<std::byte*>(to), mapped, from.size);
  return true;
}

bool write_mapped(const Span& to, const void* from) {
  std::byte* mapped = mapped_address(to);
  if (mapped == nullptr) return false;
  copy_bytes(mapped, from, to.size);
  flush_mapped(mapped, to.size);
  return true;
}

Result<std::byte*> map_alias(const Span& memory) {
  if (memory.on_host()) return fail(FI_EINVAL, "the memory is not on a device");
  return memory.allocation->alias(memory.address);
}

void flush_mapped(const void* written, size_t size) {
  if (size == 0) return;
  // The fence empties the write-combining buffers. The read cannot pass those writes on the bus, so
  // they have landed when it returns.
  full_fence();
  [[maybe_unused]] const char last = static_cast<const volatile char*>(written)[size - 1];
}

}  // namespace xe::gpu
