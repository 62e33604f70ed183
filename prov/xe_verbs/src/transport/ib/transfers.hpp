// The reads and in-place sends that an endpoint has under way.
#pragma once

#include <deque>
#include <list>

#include "transport/ib/lane.hpp"
#include "transport/transport.hpp"

namespace xe::ib {

struct Transfer {
  enum class Kind : uint8_t { send, read_to_host, read_to_device };

  Kind kind = Kind::send;
  transport::Completion* completion = nullptr;
  uint32_t size = 0;
  uint32_t piece_size = 0;
  uint64_t local_address = 0;
  uint64_t remote_address = 0;
  size_t rails = 0;  // How many have both a region and a remote key.
  std::array<mr::Region, kMaxRails> regions;
  std::array<uint32_t, kMaxRails> remote_keys{};

  uint32_t unsettled = 0;                   // Bytes, and afterwards flushes.
  std::array<bool, kMaxRails> unflushed{};  // The rails that have written to it.
  Status status;
  std::list<Transfer>::iterator place;
};

// A NIC's completion goes to host memory and can overtake its data on the way to the GPU. A read
// cannot: so a transfer into device memory ends only after each NIC that wrote to it has read a
// byte back, over a queue pair joined to itself.
class Transfers final : private LaneOwner {
 public:
  bool empty() const { return active_.empty(); }

  // Comes before any read into device memory on that rail.
  Status prepare_flushes(Rail& rail, size_t rail_index);

  Transfer& add(Transfer transfer);
  // For one that never started: its completion does not hear.
  void remove(Transfer& transfer) { active_.erase(transfer.place); }

  // The NIC has done with the piece. The last one ends the transfer, so only from inside poll.
  void settle(const Piece& piece, const Status& status);

  // For a NIC on which nothing will complete. Only from inside poll.
  void give_up_flushes(const Error& why) {
    for (Flusher& flusher : flushers_) fail_flushes(flusher, why);
  }

 private:
  struct Flusher {
    Lane* lane = nullptr;
    std::list<Transfer*> waiting;
  };

  void completed(Lane& lane, const Load& load, ibv_wc_status status) override;
  void flush_waiting(Flusher& flusher);
  void fail_flushes(Flusher& flusher, const Error& why);
  void finish(Transfer& transfer);

  std::list<Transfer> active_;
  std::array<Flusher, kMaxRails> flushers_;
  std::deque<Lane> lanes_;  // Last, so that the NIC stops before any memory is let go.
};

}  // namespace xe::ib
