// The initiator's fast path for atomics: a few bytes of host memory, to a connected peer. Such an
// atomic needs no request, only a record of where its reply goes.
#pragma once

#include <vector>

#include "rdm/request.hpp"
#include "wire/packets.hpp"

namespace xe::rdm {

// The most bytes that an atomic on the fast paths may address.
constexpr size_t kMaxSmallAtomic = 16;

// One endpoint's small atomics that have been sent and not answered.
class SmallAtomics {
 public:
  struct Record {
    Peer* peer = nullptr;  // It is null while the record is free.
    void* context = nullptr;
    void* result = nullptr;
    uint8_t result_size = 0;  // It is zero unless the atomic fetches.
    bool wants_entry = false;
  };

  // Their ids lie in the Scheduler's slot zero, which no request has.
  static bool owns(uint32_t id) { return (id & Scheduler::kMaxRequests) == 0; }

  // Sends an atomic. Returns false, having done nothing, if the atomic has to
  // wait.
  bool try_start(const Record& record, const wire::AtomicRequest& request, Bytes arguments);
  // Handles a reply or a FIN with such an id. Returns false if it answers nothing that was sent.
  bool on_packet(Peer& peer, const wire::Header& header, Bytes payload);
  void on_lost(Peer& peer, const Error& why);

  size_t size() const { return records_.size() - free_.size(); }

 private:
  static constexpr size_t kMaxRecords = UINT32_MAX >> Scheduler::kSlotBits;

  bool grow();
  Record release(uint32_t index);
  void end_with_error(uint32_t index, const Error& why);

  std::vector<Record> records_;
  std::vector<uint32_t> free_;  // It has the capacity for every record.
};

}  // namespace xe::rdm
