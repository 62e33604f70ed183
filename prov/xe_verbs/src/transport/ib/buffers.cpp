// Allocates the registered packet buffers, and grows the pool of send buffers.
#include "transport/ib/buffers.hpp"

#include <algorithm>

#include "topo/limits.hpp"
#include "util/log.hpp"

namespace xe::ib {

BufferCounts buffer_counts() {
  const size_t third =
      std::clamp<uint64_t>(topo::locked_memory_limit() / 8 / kPacketSize / 3, 8, 255);
  return {third, 2 * third};
}

Status SendPool::grow(const Nic& nic, size_t count) {
  nic_ = &nic;
  auto memory = nic.allocate(count * kPacketSize);
  if (!memory) return fail(memory);
  Slab& slab = slabs_.emplace_front(Slab{std::move(*memory), std::vector<SendBuffer>(count)});
  for (size_t i = 0; i < count; ++i) {
    slab.buffers[i].memory = slab.memory.part(i * kPacketSize, kPacketSize);
    release(&slab.buffers[i]);
  }
  return {};
}

// Adds a few buffers for a peer that holds none. After a failure it waits a second before it tries
// again, so that a sender that retries does not register memory in a tight loop.
bool SendPool::grow_for_first() {
  constexpr size_t kGrowth = 8;
  if (Clock::now() < next_growth_) return false;
  const Status grown = grow(*nic_, kGrowth);
  if (!grown) {
    log_warn("sends wait for buffers that other peers hold: {}", grown.error().cause);
    next_growth_ = Clock::now() + std::chrono::seconds(1);
  }
  return grown.has_value();
}

Result<ReceiveBuffers> ReceiveBuffers::allocate(const Nic& nic, size_t count, size_t size) {
  auto memory = nic.allocate(count * size);
  if (!memory) return fail(memory);
  ReceiveBuffers set{std::move(*memory), std::vector<ReceiveBuffer>(count)};
  for (size_t i = 0; i < count; ++i) {
    ReceiveBuffer& buffer = set.buffers[i];
    buffer.memory = set.memory.part(i * size, size);
    buffer.request = {reinterpret_cast<uintptr_t>(&buffer) + kReceiveBit,
                      i + 1 < count ? &set.buffers[i + 1].request : nullptr, &buffer.memory, 1};
  }
  return set;
}

Status post_receives(ibv_qp* qp, ibv_recv_wr* chain) {
  ibv_recv_wr* bad_wr = nullptr;
  return check_verb("ibv_post_recv", ibv_post_recv(qp, chain, &bad_wr));
}

}  // namespace xe::ib
