// An endpoint's outstanding zero-copy operations: RDMA reads and writes, and sends whose payload
// the NIC gathers from device memory.
#pragma once

#include <deque>
#include <list>

#include "transport/ib/rc_qp.hpp"
#include "transport/transport.hpp"

namespace xe::ib {

// One operation. The channel fills in the public fields, and then hands it to ZcopyOps::add.
class ZcopyOp {
 public:
  enum class Kind : uint8_t { send, read_to_host, read_to_device, write_to_host, write_to_device };

  bool is_read() const { return kind == Kind::read_to_host || kind == Kind::read_to_device; }

  Kind kind = Kind::send;
  transport::Completion* completion = nullptr;
  uint32_t size = 0;
  uint32_t slice_size = 0;
  uint64_t local_address = 0;
  uint64_t remote_address = 0;
  // The number of rails that have both an MR and an rkey for this operation.
  size_t rails = 0;
  std::array<mr::MrRef, kMaxRails> mrs;     // By the index of the rail.
  std::array<uint32_t, kMaxRails> rkeys{};  // By its position in the connection's route.
  gpu::Span gathered{};  // The payload of a send, in case it must be posted again.

  // Records that this rail's NIC has moved a slice of the operation.
  void mark_written_by(size_t rail) { unflushed_[rail] = true; }

 private:
  friend class ZcopyOps;

  // The bytes that are still outstanding, and after those the flush reads.
  uint32_t remaining_ = 0;
  // The rails that have written to the destination and still need a flush read.
  std::array<bool, kMaxRails> unflushed_{};
  // The first failure among its slices.
  Status status_;
  std::list<ZcopyOp>::iterator position_;
};

// Owns the operations, and reports each to its transport::Completion. Only the polling thread uses
// it.
//
// A NIC writes its completion to host memory, where it can appear before the data has reached the
// GPU. A PCIe read cannot overtake earlier writes. So a read into device memory completes only
// after each NIC that wrote to it has read one byte back, over a QP that is connected to itself.
// This is the flush read.
class ZcopyOps final : private RcQpOwner {
 public:
  bool empty() const { return active_.empty(); }

  // Creates the rail's loopback QP if it has none. Call it before each read into device memory on
  // that rail.
  Status prepare_flushes(Rail& rail);

  // Starts to track an operation. The reference is valid until the operation completes or is
  // removed.
  ZcopyOp& add(ZcopyOp op);
  // Forgets an operation without calling its completion, as when it could not be posted.
  void remove(ZcopyOp& op) { active_.erase(op.position_); }

  // Records that the NIC has finished with a slice. The last slice may call the operation's
  // completion, so call this only from inside Transport::poll.
  void complete_slice(const Slice& slice, const Status& status);

  // Fails every operation that waits for a flush read, because a NIC has failed and would never
  // complete it. Call it only from inside Transport::poll.
  void fail_all_flushes(const Error& why) {
    for (Flusher& flusher : flushers_) fail_flushes(flusher, why);
  }
  // The same for the NICs that have reported a fatal error, whose reads can be repeated elsewhere.
  void interrupt_flushes_on_failed_nics();

 private:
  // One rail's loopback QP, and the operations whose flush read has yet to be posted on it.
  struct Flusher {
    RcQp* qp = nullptr;
    std::list<ZcopyOp*> waiting;
  };

  void completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) override;
  void flush_waiting(Flusher& flusher);
  void fail_flushes(Flusher& flusher, const Error& why);
  void finish(ZcopyOp& op);

  std::list<ZcopyOp> active_;
  std::array<Flusher, kMaxRails> flushers_;
  unsigned failures_in_a_row_ = 0;
  // Declared last, so that the QPs are destroyed before the MRs that they read.
  std::deque<RcQp> loopback_qps_;
};

}  // namespace xe::ib
