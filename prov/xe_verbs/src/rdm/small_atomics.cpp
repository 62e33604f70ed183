// Sends small atomics, and reports their replies.
#include "rdm/small_atomics.hpp"

#include "rdm/peer.hpp"

namespace xe::rdm {
namespace {

using Record = SmallAtomics::Record;

bool fetches(const Record& record) { return record.result_size != 0; }

const CompletionBinding& binding_of(const Record& record) {
  const CompletionBindings& bindings = record.peer->ep().bindings();
  return fetches(record) ? bindings.read : bindings.write;
}

Cqe entry_of(const Record& record) {
  const uint64_t kind = FI_ATOMIC | (fetches(record) ? FI_READ : FI_WRITE);
  return {{record.context, kind, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL};
}

}  // namespace

[[gnu::noinline]] bool SmallAtomics::grow() {
  if (records_.size() == kMaxRecords) return false;
  free_.reserve(kMaxRecords);
  records_.emplace_back();
  free_.push_back(static_cast<uint32_t>(records_.size() - 1));
  return true;
}

bool SmallAtomics::try_start(const Record& record, const wire::AtomicRequest& request,
                             Bytes arguments) {
  Peer& peer = *record.peer;
  if (!peer.can_send_fast(FI_SEND) || !peer.may_use_software(fetches(record)) ||
      (free_.empty() && !grow())) {
    return false;
  }
  const uint32_t index = free_.back();
  const wire::Header header{.type = wire::Type::atomic, .id = (index + 1) << Scheduler::kSlotBits};
  if (!peer.channel()->send(header, bytes_of(request), arguments)) return false;
  free_.pop_back();
  records_[index] = record;
  peer.awaited().add_wait();
  peer.add_rma(RmaPath::software, fetches(record), true);
  peer.ep().count_sent();
  return true;
}

[[gnu::always_inline]] inline Record SmallAtomics::release(uint32_t index) {
  const Record record = records_[index];
  records_[index].peer = nullptr;
  free_.push_back(index);
  record.peer->awaited().remove_wait();
  record.peer->remove_rma(RmaPath::software, fetches(record), true);
  return record;
}

[[gnu::cold]] void SmallAtomics::end_with_error(uint32_t index, const Error& why) {
  const Record record = release(index);
  binding_of(record).fail(entry_of(record), record.peer->with_peer_name(why));
}

bool SmallAtomics::on_packet(Peer& peer, const wire::Header& header, Bytes payload) {
  const uint32_t index = (header.id >> Scheduler::kSlotBits) - 1;
  if (index >= records_.size() || records_[index].peer != &peer) return false;
  if (header.type == wire::Type::fin) [[unlikely]] {
    end_with_error(index, wire::carried_error(header, payload));
    return true;
  }
  if (header.type != wire::Type::reply || (header.flags & wire::kRts) ||
      payload.size() != records_[index].result_size) {
    return false;
  }
  const Record record = release(index);
  copy_few_bytes(record.result, payload.data(), payload.size());
  binding_of(record).succeed(entry_of(record), record.wants_entry);
  return true;
}

void SmallAtomics::on_lost(Peer& peer, const Error& why) {
  for (uint32_t index = 0; index < records_.size(); ++index) {
    if (records_[index].peer == &peer) end_with_error(index, why);
  }
}

}  // namespace xe::rdm
