// Tracks zero-copy operations to their end, and posts the flush reads that follow a read into
// device memory.
#include "transport/ib/zcopy_ops.hpp"

#include "util/counters.hpp"

namespace xe::ib {

Status ZcopyOps::prepare_flushes(Rail& rail) {
  Flusher& flusher = flushers_[rail.index()];
  if (flusher.qp != nullptr) return {};
  RcQp& qp = loopback_qps_.emplace_back();
  Status status;
  with_async_blocked([&] { status = qp.open(rail, 0, {.sends = 31}, *this); });
  if (status) status = qp.connect_to_itself();
  if (status) {
    flusher.qp = &qp;
  } else {
    loopback_qps_.pop_back();
  }
  return status;
}

ZcopyOp& ZcopyOps::add(ZcopyOp op) {
  const auto position = active_.insert(active_.end(), std::move(op));
  position->position_ = position;
  position->remaining_ = position->size;
  return *position;
}

void ZcopyOps::complete_slice(const Slice& slice, const Status& status) {
  ZcopyOp& op = *slice.op;
  if (!status && op.status_) op.status_ = status;
  op.remaining_ -= slice.size;
  if (op.remaining_ > 0) return;
  // All the data has arrived, or all the flush reads have completed. In the first case each rail
  // that wrote to device memory now gets a flush read, which counts as a slice of one byte.
  const auto unflushed = std::exchange(op.unflushed_, {});
  if (op.status_ && op.kind == ZcopyOp::Kind::read_to_device) {
    for (size_t rail = 0; rail < kMaxRails; ++rail) {
      if (!unflushed[rail]) continue;
      flushers_[rail].waiting.push_back(&op);
      ++op.remaining_;
    }
  }
  if (op.remaining_ == 0) return finish(op);
  for (Flusher& flusher : flushers_) flush_waiting(flusher);
}

void ZcopyOps::finish(ZcopyOp& op) {
  if (op.status_ && op.kind != ZcopyOp::Kind::send) {
    count(Counter::rdma_bytes, op.size);
    if (op.kind == ZcopyOp::Kind::read_to_device || op.kind == ZcopyOp::Kind::write_to_device) {
      count(Counter::device_rdma_bytes, op.size);
    }
  }
  transport::Completion& completion = *op.completion;
  const Status status = std::move(op.status_);
  remove(op);
  completion.finished(status);
}

// Posts flush reads for the waiting operations, as far as the loopback QP has room.
void ZcopyOps::flush_waiting(Flusher& flusher) {
  if (flusher.waiting.empty()) return;
  if (flusher.qp == nullptr) {
    return fail_flushes(
        flusher, {transport::kInterrupted, "the NIC's writes to the GPU could not be flushed"});
  }
  RcQp& qp = *flusher.qp;
  while (!flusher.waiting.empty() && qp.has_room()) {
    ZcopyOp& op = *flusher.waiting.front();
    const Status posted = check_verb(
        "ibv_post_send", qp.read(qp.rail().nic().discard_sge(), op.local_address + op.size - 1,
                                 op.mrs[qp.rail().index()]->rkey, {&op, 0, 1}));
    if (!posted) return fail_flushes(flusher, posted.error());
    flusher.waiting.pop_front();
  }
}

// Closes the rail's loopback QP, and fails every operation that waits for a flush on it. The next
// read into device memory creates a new QP.
void ZcopyOps::fail_flushes(Flusher& flusher, const Error& why) {
  Flusher broken = std::exchange(flusher, {});
  if (broken.qp != nullptr) {
    for (const WrResources& resources : broken.qp->close()) {
      broken.waiting.push_back(resources.slice.op);
    }
  }
  for (ZcopyOp* op : broken.waiting) complete_slice({op, 0, 1}, Failure(why));
}

void ZcopyOps::interrupt_flushes_on_failed_nics() {
  for (Flusher& flusher : flushers_) {
    if (flusher.qp == nullptr || !flusher.qp->rail().nic().failed()) continue;
    fail_flushes(flusher, {transport::kInterrupted, "the NIC has failed"});
  }
}

void ZcopyOps::completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) {
  Flusher& flusher = flushers_[qp.rail().index()];
  if (status != IBV_WC_SUCCESS) {
    flusher.waiting.push_front(resources.slice.op);
    // A loopback QP can fail with its port. The read is then repeated once a connection works.
    constexpr unsigned kMaxFailures = 16;
    const bool repeats = is_path_failure(status) && ++failures_in_a_row_ < kMaxFailures;
    return fail_flushes(flusher, {repeats ? transport::kInterrupted : FI_EIO,
                                  fmt::format("flushing the NIC's writes to the GPU: {}",
                                              ibv_wc_status_str(status))});
  }
  failures_in_a_row_ = 0;
  flush_waiting(flusher);
  complete_slice(resources.slice, {});
}

}  // namespace xe::ib
