// The registered buffers that packets leave from and arrive in.
#pragma once

#include <forward_list>
#include <vector>

#include "transport/ib/nic.hpp"
#include "wire/header.hpp"

namespace xe::ib {

constexpr size_t kPacketSize = round_up(sizeof(wire::Header) + wire::kMinPayloadLimit, kCacheLine);

// How many packet buffers an endpoint has: as many as an eighth of the locked-memory limit holds.
struct BufferCounts {
  size_t send = 0;
  size_t receive = 0;
};
BufferCounts buffer_counts();

struct SendBuffer {
  ibv_sge memory{};
  SendBuffer* next = nullptr;

  std::byte* data() const { return reinterpret_cast<std::byte*>(memory.addr); }
};

// Shared by an endpoint's peers. One that has stopped keeps its buffers for as long as it likes, so
// no peer may hold more than remain free, and the pool grows rather than deny a peer its first.
class SendPool {
 public:
  Status grow(const Nic& nic, size_t count);

  // Null: try later. `held` counts the buffers that this peer has out.
  SendBuffer* take(size_t held) {
    if (free_count_ <= held && (held > 0 || !grow_for_first())) return nullptr;
    --free_count_;
    return std::exchange(free_, free_->next);
  }

  void give_back(SendBuffer* buffer) {
    buffer->next = std::exchange(free_, buffer);
    ++free_count_;
  }

 private:
  struct Slab {
    PinnedMemory memory;
    std::vector<SendBuffer> buffers;
  };

  bool grow_for_first();

  SendBuffer* free_ = nullptr;
  size_t free_count_ = 0;
  const Nic* nic_ = nullptr;
  Clock::time_point next_growth_;
  std::forward_list<Slab> slabs_;
};

// A receive's wr_id is the address of its buffer's record, plus this. Other requests' are even.
constexpr uint64_t kReceiveMark = 1;

struct ReceiveBuffer {
  ibv_recv_wr request{};
  ibv_sge memory{};

  static ReceiveBuffer& of(const ibv_wc& completion) {
    return *reinterpret_cast<ReceiveBuffer*>(completion.wr_id - kReceiveMark);
  }
  const std::byte* data() const { return reinterpret_cast<const std::byte*>(memory.addr); }
};

// Buffers with their work requests, which start out chained to each other.
struct ReceiveBuffers {
  static Result<ReceiveBuffers> allocate(const Nic& nic, size_t count, size_t size);

  ibv_recv_wr* chain() { return &buffers.front().request; }

  PinnedMemory memory;
  std::vector<ReceiveBuffer> buffers;
};

Status post_receives(ibv_qp* pair, ibv_recv_wr* chain);

// One receive queue for all of an endpoint's peers.
class SharedReceives {
 public:
  // Succeeds, leaving queue() null, where the NIC has no such thing.
  Status start(const Nic& nic, size_t count);

  ibv_srq* queue() const { return queue_.get(); }

  // Buffers go back in batches, which spreads the cost of the call.
  void recycle(ReceiveBuffer& buffer) {
    buffer.request.next = std::exchange(spent_, &buffer.request);
    --until_refill_;
  }
  bool wants_refill() const { return until_refill_ <= 0; }
  Status refill();

 private:
  ibv_recv_wr* spent_ = nullptr;
  int until_refill_ = 1;
  int batch_ = 1;
  ReceiveBuffers buffers_;
  Owned<ibv_srq> queue_;
};

}  // namespace xe::ib
