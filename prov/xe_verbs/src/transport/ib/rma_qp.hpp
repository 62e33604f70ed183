// An RC QP that carries only an initiator's RDMA reads and writes on one rail.
//
// A request has ended when it, or a later one, has a completion. Most requests in a deep queue ask
// for none, and neither does a write whose ACK does not show that the bytes have arrived. A batch
// that ends with such a request is closed by a signalled read of one byte, which cannot pass them.
#pragma once

#include "transport/ib/zcopy_ops.hpp"
#include "transport/rma.hpp"

namespace xe::ib {

struct RemoteAddress {
  uint64_t address = 0;
  uint32_t rkey = 0;
};

// What one work request is to do.
struct RmaRequest {
  RemoteAddress remote;
  bool writes;
  bool needs_flush;  // It is a write that only a read of the same memory can confirm.
  bool ordered;      // It must not pass earlier reads.
};

class RmaQp {
 public:
  // Creates the QP in the INIT state. It may be called again after close().
  Status open(Rail& rail, size_t position, RcQpOwner& owner);
  RcQp& qp() { return qp_; }
  const RcQp& qp() const { return qp_; }

  uint32_t outstanding() const { return qp_.posted() - released_; }
  // Room is kept for a read on either side of the request.
  bool has_room() const { return outstanding() + 3 <= qp_.capacity() && batched_ + 3 <= kMaxBatch; }

  bool has_short_read() const { return !qp_.has_finished(short_read_); }

  // These add a request to the batch. The caller has checked has_room().
  void add_small(const RmaRequest& request, std::byte* local, uint32_t size,
                 transport::Completion& completion);
  // A `striped` slice asks for a completion where it can, so that the next goes to the rail that is
  // free first.
  void add_slice(const RmaRequest& request, ibv_sge local, const Slice& slice, bool striped);

  // Called after a post. Works out how many unsignalled inline writes to host memory may follow it
  // with no further test. Any other request, or a completion, ends the run.
  void allow_injects() {
    if (qp_.inline_size() < kFewBytes || read_rkey_ != kNoRead || !has_room()) return;
    injects_left_ = std::min(qp_.capacity() - 2 - outstanding(), -qp_.posted() % kSignalInterval);
    batch_.front().request.opcode = IBV_WR_RDMA_WRITE;
    batch_.front().request.send_flags = IBV_SEND_INLINE;
    batch_.front().request.next = nullptr;
  }
  bool can_inject() const { return injects_left_ != 0; }
  // Posts such a write, and returns the result of ibv_post_send. See RemoteRegion::try_inject.
  int inject(RemoteAddress remote, const void* bytes, uint32_t size, uint64_t address,
             uint64_t key) {
    --injects_left_;
    Unposted& only = batch_.front();
    Injected& injected = injected_[qp_.number(only.request) % kDepth];
    injected.size = size;
    injected.address = address;
    injected.key = key;
    copy_few_bytes(injected.bytes.data(), bytes, size);
    only.local.addr = reinterpret_cast<uintptr_t>(bytes);
    only.local.length = size;
    only.request.wr.rdma = {remote.address, remote.rkey};
    return ibv_post_send(qp_.handle(), &only.request, &bad_wr_);
  }
  void set_inject_handler(transport::InjectHandler& handler) { inject_handler_ = &handler; }

  // Posts the batch with one call, and returns the result of ibv_post_send.
  int post() {
    if (batched_ == 0 || !qp_.is_open()) return 0;
    batch_[std::exchange(batched_, 0) - 1].request.next = nullptr;
    return ibv_post_send(qp_.handle(), &batch_[0].request, &bad_wr_);
  }

  // Whether some request would never end without close_batch().
  bool has_open_batch() const { return batched_ != 0 || has_unsignalled_tail(); }
  bool has_unsignalled_tail() const { return signalled_ != qp_.posted(); }
  // Posts the batch, with a closing read if it needs one. While an earlier closing read is
  // outstanding the new one is put off, so that a stream of writes costs one for each round trip.
  int close_batch();

  // Reports the requests that the QP's last completion covers, which was a success.
  void release_finished(ZcopyOps& ops) { release(qp_.finished(), {}, ops); }
  // Moves the QP to the error state, and posts a marker. The first failed completion then shows
  // which requests had been acknowledged.
  void move_to_error();
  // Destroys the QP. The first `executed` outstanding requests are reported as successes, and the
  // rest fail with `why`.
  void close(uint32_t executed, const Error& why, ZcopyOps& ops);
  // The same for a QP whose path has failed. A write among the rest may have happened, with only
  // its ACK lost, so if there is one they all stay outstanding until settle().
  void abandon(uint32_t executed, const Error& why, ZcopyOps& ops);
  // Given the PSN that the responder expected next, reports the writes before it as successes, and
  // fails the rest. Returns false, having done nothing, if the PSN cannot be right.
  bool settle(uint32_t responders_psn, const Error& why, ZcopyOps& ops);
  // After a failed completion, returns how many outstanding requests came before the failed one.
  uint32_t executed_before_failure() const { return qp_.finished() - released_ - 1; }

 private:
  static constexpr uint64_t kNoRead = UINT64_MAX;
  static constexpr uint64_t kSeveralRkeys = kNoRead - 1;
  static constexpr uint32_t kDepth = 128;
  static constexpr uint32_t kSignalInterval = 64;
  static constexpr uint32_t kMaxBatch = 66;  // This leaves 64 for accesses.

  // What to report when a request has ended. A closing read has neither completion nor slice.
  struct Entry {
    transport::Completion* completion;
    std::byte* destination;  // Where a small read's slot is copied to.
    Slice slice;             // Of a small read, only the size is set.
  };

  // What an inject is repeated from. It stands in for the request's Entry unless `size` is zero.
  struct alignas(kCacheLine) Injected {
    size_t size;
    uint64_t address;
    uint64_t key;
    std::array<std::byte, kFewBytes> bytes;
  };

  struct Unposted {
    ibv_send_wr request;
    ibv_sge local;
  };

  Entry& add(const RmaRequest& request, ibv_sge local, unsigned flags);
  Entry& append(ibv_wr_opcode opcode, RemoteAddress remote, ibv_sge local, unsigned flags);
  void add_closing_read();
  // Records that the next request is a read.
  void note_read(uint32_t rkey) {
    const bool alone = read_rkey_ == kNoRead || qp_.has_finished(unfenced_read_);
    read_rkey_ = alone || read_rkey_ == rkey ? rkey : kSeveralRkeys;
    unfenced_read_ = qp_.posted() + 1;
  }
  bool is_write(uint32_t number) const;
  uint32_t psns_of(uint32_t number) const;
  void release_injects(uint32_t last);
  void release(uint32_t last, const Status& status, ZcopyOps& ops);
  ibv_sge slot_of(uint32_t number, uint32_t size) const {
    return slots_.part(number % kDepth * transport::kMaxSmallAccess, size);
  }

  // Registered room for each request's small payload. It outlives the QP.
  PinnedMemory slots_;
  RcQp qp_;
  // These are the numbers of the last request that was reported, that is signalled, that is a
  // read, and that is a short read.
  uint32_t released_ = 0;
  uint32_t signalled_ = 0;
  uint32_t unfenced_read_ = 0;
  uint32_t short_read_ = 0;
  uint64_t read_rkey_ = kNoRead;  // That of the reads which no later write waits for.
  uint32_t closing_reads_ = 0;    // How many are outstanding.
  uint32_t batched_ = 0;
  uint32_t injects_left_ = 0;
  ibv_send_wr* bad_wr_ = nullptr;  // A local variable would prevent a tail call.
  // Request n starts at PSN n + this, if it is the first that has not been reported.
  uint32_t psn_offset_ = 0;
  // The last byte written that still needs a flush. Its address is zero if there is none.
  RemoteAddress unflushed_;
  std::array<Entry, kDepth> entries_{};
  std::array<Injected, kDepth> injected_{};
  transport::InjectHandler* inject_handler_ = nullptr;
  std::array<Unposted, kMaxBatch> batch_{};
};

[[gnu::always_inline]] inline RmaQp::Entry& RmaQp::append(ibv_wr_opcode opcode,
                                                          RemoteAddress remote, ibv_sge local,
                                                          unsigned flags) {
  injects_left_ = 0;
  Unposted& next = batch_[batched_++];
  next.local = local;
  next.request.next = &(&next + 1)->request;
  next.request.opcode = opcode;
  next.request.send_flags = flags;
  next.request.wr.rdma = {remote.address, remote.rkey};
  const uint32_t number = qp_.number(next.request);
  if (flags & IBV_SEND_SIGNALED) signalled_ = number;
  return entries_[number % kDepth];
}

[[gnu::always_inline]] inline RmaQp::Entry& RmaQp::add(const RmaRequest& request, ibv_sge local,
                                                       unsigned flags) {
  constexpr uint32_t kShallow = 4;
  if (request.needs_flush) {
    // Another region may be on another GPU, which a read of this one would not flush.
    if (unflushed_.address != 0 && unflushed_.rkey != request.remote.rkey) add_closing_read();
    unflushed_ = {request.remote.address + local.length - 1, request.remote.rkey};
  } else if (unflushed_.address == 0 &&
             (outstanding() < kShallow || qp_.posted() % kSignalInterval == 0)) {
    flags |= IBV_SEND_SIGNALED;
  }
  if (!request.writes) {
    note_read(request.remote.rkey);
    if (local.length <= wire::kEagerLimit) short_read_ = unfenced_read_;
  } else if (read_rkey_ != kNoRead && (request.ordered || read_rkey_ != request.remote.rkey)) {
    // A write can pass a read at the responder. If that read then failed, the write would be
    // flushed although it had happened, and would be repeated.
    if (!qp_.has_finished(unfenced_read_)) flags |= IBV_SEND_FENCE;
    read_rkey_ = kNoRead;
  }
  return append(request.writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, request.remote, local,
                flags);
}

[[gnu::always_inline]] inline void RmaQp::add_small(const RmaRequest& request, std::byte* local,
                                                    uint32_t size,
                                                    transport::Completion& completion) {
  const bool is_inline = request.writes && size <= qp_.inline_size();
  add(request, {reinterpret_cast<uintptr_t>(local), size, 0}, is_inline ? IBV_SEND_INLINE : 0) = {
      &completion, request.writes ? nullptr : local, {nullptr, 0, size}};
  if (is_inline) return;
  const ibv_sge slot = batch_[batched_ - 1].local = slot_of(qp_.posted(), size);
  if (request.writes) std::memcpy(reinterpret_cast<void*>(slot.addr), local, size);
}

}  // namespace xe::ib
