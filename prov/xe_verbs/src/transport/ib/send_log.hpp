// Keeps a channel's packets until the peer is known to have them, so that they can be sent again on
// a new QP.
//
// Packets carry no sequence numbers. Both sides count them, and after a reconnection the sender
// goes on from the receiver's count.
#pragma once

#include <list>

#include "transport/ib/zcopy_ops.hpp"

namespace xe::ib {

class SendLog {
 public:
  // A packet that is to be posted. If it has a `completion`, the NIC gathers `payload` after it.
  struct Unsent {
    std::vector<std::byte> bytes;
    gpu::Span payload{};
    transport::Completion* completion = nullptr;
  };

  // Starts to log the requests of a newly connected QP.
  void open(const RcQp& qp);
  // Call it when the QP is about to be destroyed. The packets that it has not had acknowledged go
  // to the front of the backlog, and their send buffers to `release`.
  void close(const RcQp& qp, ZcopyOps& ops, const std::function<void(SendBuffer*)>& release);

  // Returns the largest packet that is kept in the log itself. That of the fast path always fits,
  // and on a deep queue so does an RTS.
  size_t slot_bytes() const { return stride_ * sizeof(Slot) - sizeof(Slot); }

  // Logs the packet of the request with this number, and returns where to put its bytes.
  std::byte* record(uint32_t number, uint32_t size) {
    Slot& slot = at(number);
    slot.number = last_request_ = number;
    slot.size = size;
    ++posted_;
    return slot.bytes();
  }
  // Logs a packet that is in a send buffer. A credit is logged only for the sake of its buffer.
  void record_buffered(uint32_t number, SendBuffer& buffer, uint32_t size, ZcopyOp* payload);
  // Takes back the last record, of a request that could not be posted.
  void forget(uint32_t number, uint32_t size);

  void on_request_completed(uint32_t number) { completed_ = number; }
  uint32_t last_request() const { return last_request_; }
  // Returns how many packets have been posted or are known to have arrived. It wraps around.
  uint32_t posted() const { return posted_; }
  bool has_all_arrived() const {
    return backlog_.empty() && static_cast<int32_t>(completed_ - last_request_) >= 0;
  }

  // While the log is closed: drops from the backlog what is among the peer's first `count` packets.
  // Returns false, and does nothing, if the peer cannot have that count.
  bool drop_received(uint32_t count);
  std::list<Unsent>& backlog() { return backlog_; }
  const std::list<Unsent>& backlog() const { return backlog_; }

 private:
  // What a slot's bytes hold if its size is kBuffered.
  struct Buffered {
    SendBuffer* buffer;
    ZcopyOp* payload;
    uint32_t size;
  };
  static constexpr uint32_t kBuffered = UINT32_MAX;

  // A request that is no packet leaves its slot alone, whose number then does not match.
  struct Slot {
    // The packet follows, in the room of further elements.
    std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

    uint32_t number;
    uint32_t size;
  };

  Slot& at(uint32_t number) { return slots_[size_t{(number & mask_) * stride_}]; }

  std::vector<Slot> slots_;  // A ring that is indexed by request number.
  uint32_t mask_ = 0;
  uint32_t stride_ = 0;
  uint32_t posted_ = 0;
  uint32_t last_request_ = 0;
  uint32_t completed_ = 0;
  std::list<Unsent> backlog_;
};

}  // namespace xe::ib
