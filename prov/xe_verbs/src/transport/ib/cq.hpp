// The completion queues (CQs) of one rail, and the completion channel that reports their events.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <string>

#include "transport/ib/nic.hpp"

namespace xe::ib {

// Runs a callback on the async thread when an armed CQ gets an entry.
class CompletionChannel {
 public:
  Status start(const Nic& nic, std::function<void()> callback);

  // Stops the callbacks. The owner must call this first, then destroy the CQs, and destroy this
  // object last.
  void stop() { handler_ = {}; }

  ibv_comp_channel* handle() const { return channel_.get(); }

 private:
  Owned<ibv_comp_channel> channel_;
  AsyncHandler handler_;
};

// Holds entries of a CQ for one QP, and returns them when it is destroyed.
class CqReservation {
 public:
  CqReservation() = default;
  // Takes `entries` from the CQ's count of `unreserved` ones, and adds itself to `reservations`.
  CqReservation(ibv_cq* cq, std::atomic<int>& unreserved, int entries,
                std::atomic<size_t>& reservations)
      : cq_(cq), entries_(&unreserved, Release{entries, &reservations}) {
    unreserved -= entries;
    ++reservations;
  }

  ibv_cq* cq() const { return cq_; }

 private:
  struct Release {
    int entries;
    std::atomic<size_t>* reservations;
    void operator()(std::atomic<int>* unreserved) const {
      *unreserved += entries;
      --*reservations;
    }
  };

  ibv_cq* cq_ = nullptr;
  std::unique_ptr<std::atomic<int>, Release> entries_{nullptr, Release{0, nullptr}};
};

// A CQ that overflows fails all its QPs, and not every NIC can resize one. So each QP reserves
// entries for all that it can have outstanding, and larger CQs are added as peers connect.
class CqPool {
 public:
  // Creates the first CQ. Every CQ sets `srq_size` entries aside, because the SRQ's receives can
  // complete on any of them. After arm(), the next entry runs `on_completion` on the async thread.
  Status start(const Nic& nic, std::string port_name, int srq_size,
               std::function<void()> on_completion);
  ~CqPool() { channel_.stop(); }

  // Reserves entries in the first CQ that has enough, adding a CQ if none has. Call it only on the
  // async thread or under with_async_blocked.
  Result<CqReservation> reserve(int entries);

  // The polling thread may call these while the async thread adds a CQ.
  size_t count() const { return count_.load(std::memory_order_acquire); }
  ibv_cq* at(size_t index) const { return cqs_[index].handle.get(); }
  Status arm() const;
  // Returns how many QPs hold a reservation.
  size_t reservations() const { return reservations_; }

 private:
  struct Cq {
    Owned<ibv_cq> handle;
    std::atomic<int> unreserved{0};
  };

  Status add_cq();

  const Nic* nic_ = nullptr;
  std::string port_name_;
  int srq_size_ = 0;
  CompletionChannel channel_;
  std::atomic<size_t> count_{0};
  std::atomic<size_t> reservations_{0};
  std::array<Cq, 32> cqs_;
};

}  // namespace xe::ib
