// The registered host buffers that packets are sent from and received into.
#pragma once

#include <forward_list>
#include <vector>

#include "transport/ib/nic.hpp"
#include "wire/header.hpp"

namespace xe::ib {

// The size of every packet buffer: a header and the largest payload, in whole cache lines.
constexpr size_t kPacketSize = round_up(sizeof(wire::Header) + wire::kMinPayloadLimit, kCacheLine);

// How many packet buffers an endpoint has.
struct BufferCounts {
  size_t send = 0;
  size_t receive = 0;
};
// Sizes the buffers to an eighth of the locked-memory limit, within fixed bounds. Two thirds of
// them are receive buffers.
BufferCounts buffer_counts();

// One packet buffer of a SendPool. `next` chains it into the free list.
struct SendBuffer {
  ibv_sge memory{};
  SendBuffer* next = nullptr;

  std::byte* data() const { return reinterpret_cast<std::byte*>(memory.addr); }
};

// The send buffers that an endpoint's peers share. Only the polling thread uses it.
//
// A peer that has stopped receiving keeps its buffers indefinitely. So that it cannot starve the
// others, no peer may hold more buffers than remain free, and the pool grows rather than deny a
// peer its first one.
class SendPool {
 public:
  // Allocates and registers `count` more buffers.
  Status grow(const Nic& nic, size_t count);
  bool empty() const { return slabs_.empty(); }

  // Takes a buffer for a peer that already holds `held` of them. Returns null if the peer must
  // wait.
  SendBuffer* take(size_t held) {
    if (free_count_ <= held && (held > 0 || !grow_for_first())) return nullptr;
    --free_count_;
    return std::exchange(free_, free_->next);
  }

  void release(SendBuffer* buffer) {
    buffer->next = std::exchange(free_, buffer);
    ++free_count_;
  }

 private:
  // The buffers that one call of grow() added, under one MR.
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

// The wr_id of a receive is the address of its ReceiveBuffer plus this bit. Other work requests
// have even ids, so the bit tells the two kinds apart even in a failed completion, whose opcode is
// undefined.
constexpr uint64_t kReceiveBit = 1;

// One receive buffer, with the work request that posts it.
struct ReceiveBuffer {
  ibv_recv_wr request{};
  ibv_sge memory{};

  static ReceiveBuffer& of(const ibv_wc& completion) {
    return *reinterpret_cast<ReceiveBuffer*>(completion.wr_id - kReceiveBit);
  }
  const std::byte* data() const { return reinterpret_cast<const std::byte*>(memory.addr); }
};

// A set of receive buffers under one MR. Their work requests start out chained together, so that
// one call posts them all.
struct ReceiveBuffers {
  static Result<ReceiveBuffers> allocate(const Nic& nic, size_t count, size_t size);

  ibv_recv_wr* chain() { return &buffers.front().request; }

  PinnedMemory memory;
  std::vector<ReceiveBuffer> buffers;
};

// Posts a chain of work requests to the QP's own receive queue.
Status post_receives(ibv_qp* qp, ibv_recv_wr* chain);

}  // namespace xe::ib
