// Opens and closes an RMA QP, closes its batches, and reports its requests.
#include "transport/ib/rma_qp.hpp"

namespace xe::ib {

Status RmaQp::open(Rail& rail, size_t position, RcQpOwner& owner) {
  Status status;
  if (position == 0 && (!slots_.mr || slots_.mr->pd != rail.nic().pd())) {
    status = store(slots_, rail.nic().allocate(kDepth * transport::kMaxSmallAccess));
  }
  if (!status) return status;
  const RcQpConfig config{.sends = kDepth - 1,
                          .inline_size = position == 0 ? rail.packets().inline_size : 0,
                          .remote_access = 0};
  with_async_blocked([&] { status = qp_.open(rail, position, config, owner); });
  released_ = signalled_ = unfenced_read_ = short_read_ = qp_.posted();
  psn_offset_ = qp_.id().first_psn - (released_ + 1);
  for (Unposted& unposted : batch_) {
    unposted.request.sg_list = &unposted.local;
    unposted.request.num_sge = 1;
  }
  return status;
}

void RmaQp::add_slice(const RmaRequest& request, ibv_sge local, const Slice& slice, bool striped) {
  const bool signalled = striped && !request.needs_flush && unflushed_.address == 0;
  add(request, local, signalled ? IBV_SEND_SIGNALED : 0) = {nullptr, nullptr, slice};
}

void RmaQp::add_closing_read() {
  if (unflushed_.address != 0) note_read(unflushed_.rkey);
  const RemoteAddress byte = unflushed_.address != 0
                                 ? std::exchange(unflushed_, {})
                                 : RemoteAddress{kKeepaliveAddress, qp_.keepalive_rkey()};
  append(IBV_WR_RDMA_READ, byte, qp_.rail().nic().discard_sge(), IBV_SEND_SIGNALED) = {};
  ++closing_reads_;
}

int RmaQp::close_batch() {
  if (has_unsignalled_tail() && closing_reads_ == 0) add_closing_read();
  return post();
}

// Reports the injects that come next as done, all at once, as far as the end of the ring.
void RmaQp::release_injects(uint32_t last) {
  const uint32_t first = (released_ + 1) % kDepth;
  uint32_t count = 0;
  size_t bytes = 0;
#pragma GCC unroll 4
  for (Injected& injected :
       std::span(injected_).subspan(first, std::min(last - released_, kDepth - first))) {
    if (injected.size == 0) break;
    bytes += std::exchange(injected.size, 0);
    ++count;
  }
  released_ += count;
  inject_handler_->injects_done(count, bytes);
}

// A callback may add requests, so each entry is freed before it is reported.
void RmaQp::release(uint32_t last, const Status& status, ZcopyOps& ops) {
  injects_left_ = 0;
  while (released_ != last) {
    if (injected_[(released_ + 1) % kDepth].size != 0 && status) {
      release_injects(last);
      continue;
    }
    const Entry entry = entries_[++released_ % kDepth];
    if (Injected& injected = injected_[released_ % kDepth]; injected.size != 0) [[unlikely]] {
      const Bytes payload = Bytes(injected.bytes).first(std::exchange(injected.size, 0));
      inject_handler_->inject_failed(injected.address, injected.key, payload, status.error());
    } else if (entry.completion != nullptr) {
      if (entry.destination != nullptr && status) {
        const auto* slot = reinterpret_cast<const void*>(slot_of(released_, 0).addr);
        std::memcpy(entry.destination, slot, entry.slice.size);
      }
      entry.completion->finished(status);
    } else if (entry.slice.op != nullptr) {
      psn_offset_ += qp_.psns_of(entry.slice.size) - 1;
      entry.slice.op->mark_written_by(qp_.rail().index());
      ops.complete_slice(entry.slice, status);
    } else {
      --closing_reads_;
    }
  }
}

void RmaQp::move_to_error() {
  if (outstanding() == 0 || !qp_.is_open() || !qp_.move_to_error()) return;
  add_closing_read();
  post();
}

void RmaQp::close(uint32_t executed, const Error& why, ZcopyOps& ops) {
  abandon(executed, why, ops);
  release(qp_.posted(), Failure(why), ops);
}

void RmaQp::abandon(uint32_t executed, const Error& why, ZcopyOps& ops) {
  qp_.close();
  batched_ = 0;
  unflushed_ = {};
  signalled_ = qp_.posted();
  release(released_ + executed, {}, ops);
  for (uint32_t number = released_; number != qp_.posted();) {
    if (is_write(++number)) return;
  }
  release(qp_.posted(), Failure(why), ops);
}

bool RmaQp::is_write(uint32_t number) const {
  if (injected_[number % kDepth].size != 0) return true;
  const Entry& entry = entries_[number % kDepth];
  if (entry.completion != nullptr) return entry.destination == nullptr;
  return entry.slice.op != nullptr && !entry.slice.op->is_read();
}

uint32_t RmaQp::psns_of(uint32_t number) const {
  return injected_[number % kDepth].size != 0 ? 1
                                              : qp_.psns_of(entries_[number % kDepth].slice.size);
}

bool RmaQp::settle(uint32_t responders_psn, const Error& why, ZcopyOps& ops) {
  if (outstanding() == 0) return true;
  const uint32_t executed = (responders_psn - (released_ + 1 + psn_offset_)) & kMax24Bit;
  uint32_t psns = 0;
  for (uint32_t number = released_; number != qp_.posted();) psns += psns_of(++number);
  if (responders_psn > kMax24Bit || executed > psns) return false;
  for (psns = 0; outstanding() != 0;) {
    const uint32_t number = released_ + 1;
    psns += psns_of(number);
    release(number, is_write(number) && psns <= executed ? Status() : Failure(why), ops);
  }
  return true;
}

}  // namespace xe::ib
