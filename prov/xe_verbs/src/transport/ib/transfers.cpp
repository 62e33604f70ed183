#include "transport/ib/transfers.hpp"

#include "util/counters.hpp"

namespace xe::ib {

Status Transfers::prepare_flushes(Rail& rail, size_t rail_index) {
  Flusher& flusher = flushers_[rail_index];
  if (flusher.lane != nullptr) return {};
  Lane& lane = lanes_.emplace_back();
  Status status;
  with_async_blocked([&] { status = lane.open(rail, rail_index, {.sends = 31}, *this); });
  if (status) status = lane.join(lane.offer(), 0, 0);
  if (status) {
    flusher.lane = &lane;
  } else {
    lanes_.pop_back();
  }
  return status;
}

Transfer& Transfers::add(Transfer transfer) {
  const auto place = active_.insert(active_.end(), std::move(transfer));
  place->place = place;
  place->unsettled = place->size;
  return *place;
}

void Transfers::settle(const Piece& piece, const Status& status) {
  Transfer& transfer = *piece.transfer;
  if (!status && transfer.status) transfer.status = status;
  transfer.unsettled -= piece.size;
  if (transfer.unsettled > 0) return;
  const auto unflushed = std::exchange(transfer.unflushed, {});
  if (transfer.status && transfer.kind == Transfer::Kind::read_to_device) {
    for (size_t rail = 0; rail < kMaxRails; ++rail) {
      if (!unflushed[rail]) continue;
      flushers_[rail].waiting.push_back(&transfer);
      ++transfer.unsettled;
    }
  }
  if (transfer.unsettled == 0) return finish(transfer);
  for (Flusher& flusher : flushers_) flush_waiting(flusher);
}

void Transfers::finish(Transfer& transfer) {
  if (transfer.status && transfer.kind != Transfer::Kind::send) {
    count(Counter::rdma_bytes, transfer.size);
    if (transfer.kind == Transfer::Kind::read_to_device) {
      count(Counter::device_rdma_bytes, transfer.size);
    }
  }
  transport::Completion& completion = *transfer.completion;
  const Status status = std::move(transfer.status);
  remove(transfer);
  completion.finished(status);
}

void Transfers::flush_waiting(Flusher& flusher) {
  if (flusher.waiting.empty()) return;
  if (flusher.lane == nullptr) {
    return fail_flushes(flusher, {FI_EIO, "the NIC's writes to the GPU could not be flushed"});
  }
  Lane& lane = *flusher.lane;
  while (!flusher.waiting.empty() && lane.has_room()) {
    Transfer& transfer = *flusher.waiting.front();
    const Status posted =
        called("ibv_post_send",
               lane.read(lane.rail().nic().sink(), transfer.local_address + transfer.size - 1,
                         transfer.regions[lane.rail_index()]->remote, {&transfer, 0, 1}));
    if (!posted) return fail_flushes(flusher, posted.error());
    flusher.waiting.pop_front();
  }
}

// The next read into device memory makes a new lane.
void Transfers::fail_flushes(Flusher& flusher, const Error& why) {
  Flusher broken = std::exchange(flusher, {});
  if (broken.lane != nullptr) {
    for (const Load& load : broken.lane->close()) broken.waiting.push_back(load.piece.transfer);
  }
  for (Transfer* transfer : broken.waiting) settle({transfer, 0, 1}, Failure(why));
}

void Transfers::completed(Lane& lane, const Load& load, ibv_wc_status status) {
  Flusher& flusher = flushers_[lane.rail_index()];
  if (status != IBV_WC_SUCCESS) {
    flusher.waiting.push_front(load.piece.transfer);
    return fail_flushes(flusher, {FI_EIO, fmt::format("flushing the NIC's writes to the GPU: {}",
                                                      ibv_wc_status_str(status))});
  }
  flush_waiting(flusher);
  settle(load.piece, {});
}

}  // namespace xe::ib
