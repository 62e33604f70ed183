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
    give_back(&slab.buffers[i]);
  }
  return {};
}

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
    buffer.request = {reinterpret_cast<uintptr_t>(&buffer) + kReceiveMark,
                      i + 1 < count ? &set.buffers[i + 1].request : nullptr, &buffer.memory, 1};
  }
  return set;
}

Status post_receives(ibv_qp* pair, ibv_recv_wr* chain) {
  ibv_recv_wr* refused = nullptr;
  return called("ibv_post_recv", ibv_post_recv(pair, chain, &refused));
}

Status SharedReceives::start(const Nic& nic, size_t count) {
  if (nic.limits().max_srq == 0 || nic.limits().max_srq_wr == 0) return {};
  count = std::min<size_t>(count, nic.limits().max_srq_wr);
  ibv_srq_init_attr wanted{nullptr, {static_cast<uint32_t>(count), 1, 0}};
  Status status =
      keep(queue_, create("ibv_create_srq", [&] { return ibv_create_srq(nic.domain(), &wanted); }));
  // The kernel's driver can have them while the library's does not.
  if (!status && (status.error().code == EOPNOTSUPP || status.error().code == ENOSYS)) return {};
  if (status) status = keep(buffers_, ReceiveBuffers::allocate(nic, count, kPacketSize));
  if (!status) return status;
  batch_ = std::clamp(static_cast<int>(count) / 4, 1, 16);
  spent_ = buffers_.chain();
  return refill();
}

Status SharedReceives::refill() {
  ibv_recv_wr* refused = nullptr;
  const int result = ibv_post_srq_recv(queue(), spent_, &refused);
  spent_ = result == 0 ? nullptr : refused;
  until_refill_ = batch_;
  return called("ibv_post_srq_recv", result);
}

}  // namespace xe::ib
