// Implements the table of requests, the run queue and bounce credits.
#include "rdm/request.hpp"

#include <stdexcept>

#include "rdm/peer.hpp"

namespace xe::rdm {

void Request::schedule() {
  if (is_retired()) return;
  ListHook<RunQueueTag>::unlink();
  peer_.ep().requests().runnable_.push_back(*this);
}

void Request::retire() { peer_.ep().requests().retire(*this); }

BounceCredits::Credit BounceCredits::take(Request& request) {
  if (left_ != 0) {
    --left_;
    return Credit(this);
  }
  if (!request.ListHook<RunQueueTag>::is_linked()) waiting_.push_back(request);
  return nullptr;
}

Scheduler::~Scheduler() {
  for (const Slot& slot : slots_) {
    if (slot.request != nullptr) retire(*slot.request);
  }
  destroy_retired();
}

// Makes sure that a slot is free. The table grows to kMinSlots before any slot is reused.
void Scheduler::reserve_slot() {
  constexpr size_t kMinSlots = 1024;
  if (first_free_ != 0 && slots_.size() >= kMinSlots) return;
  if (slots_.size() > kMaxRequests) throw std::length_error("more than 4,194,303 open transfers");
  const auto slot = static_cast<uint32_t>(slots_.size());
  slots_.push_back({nullptr, slot, first_free_});
  if (first_free_ == 0) last_free_ = slot;
  first_free_ = slot;
}

void Scheduler::insert(Request& request) {
  Slot& slot = slots_[first_free_];
  first_free_ = slot.next_free;
  slot.request = &request;
  request.id_ = slot.id;
  request.peer().add_request(request);
  ++live_;
}

void Scheduler::retire(Request& request) {
  const uint32_t index = std::exchange(request.id_, 0) & kMaxRequests;
  slots_[index] = {nullptr, slots_[index].id + (1U << kSlotBits), 0};
  (first_free_ == 0 ? first_free_ : slots_[last_free_].next_free) = index;
  last_free_ = index;
  --live_;
  request.ListHook<PeerListTag>::unlink();
  request.ListHook<RunQueueTag>::unlink();
  retired_.push_back(request);
  // The request may have been woken for a credit that it will now never take, so the next one is
  // woken.
  request.peer().tx_bounce_credits().wake();
  request.peer().rx_bounce_credits().wake();
  request.peer().rma_bounce_credits().wake();
}

void Scheduler::destroy_retired() { retired_.clear_and_dispose(std::default_delete<Request>()); }

bool Scheduler::run() {
  // A request that schedules itself again runs in the next call, not in this one.
  List<Request, RunQueueTag> batch;
  batch.swap(runnable_);
  while (!batch.empty()) {
    Request& request = batch.front();
    batch.pop_front();
    request.advance();
  }
  const bool any_retired = !retired_.empty();
  destroy_retired();
  return any_retired;
}

}  // namespace xe::rdm
