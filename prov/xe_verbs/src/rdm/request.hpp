// Requests, which are the protocol exchanges that outlast one call, and the scheduler that owns and
// runs them.
#pragma once

#include <boost/intrusive/list.hpp>
#include <memory>
#include <vector>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "wire/header.hpp"

namespace xe::rdm {

class Peer;
class Scheduler;
struct Region;

template <class Which>
using ListHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Which>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <class Node, class Which>
using List = boost::intrusive::list<Node, boost::intrusive::base_hook<ListHook<Which>>,
                                    boost::intrusive::constant_time_size<false>>;

// These name a request's two list hooks. The first links it into the run queue, a wait for a bounce
// credit, or the list of retired requests. The second links it into its peer's list.
struct RunQueueTag;
struct PeerListTag;

// The outcome of trying one step of a request.
enum class Progress {
  done,     // The step was taken.
  blocked,  // The step must be tried again later.
};

// One side of one exchange with one peer. A request ends by calling retire(). The scheduler
// destroys it during a later run, so the code that retired it may still use it.
class Request : public ListHook<RunQueueTag>, public ListHook<PeerListTag> {
 public:
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  virtual ~Request() = default;

  // Does whatever work is possible now. The scheduler calls it once after each schedule().
  virtual void advance() = 0;
  // Handles a validated packet that bears this request's id. Returns false if the packet is not
  // allowed in the current state, and the peer is then disconnected.
  virtual bool on_packet(const wire::Header& header, Bytes payload) = 0;
  // Handles the loss of the peer. The request ends as soon as none of its reads or copies touches
  // memory.
  virtual void on_lost(const Error& why) = 0;
  // Tells the request that the application is closing a region. A request that uses the region must
  // release it.
  virtual void on_region_closed(const Region& /*region*/) {}

  Peer& peer() const { return peer_; }
  uint32_t id() const { return id_; }
  bool is_retired() const { return id_ == 0; }
  void schedule();

 protected:
  explicit Request(Peer& peer) : peer_(peer) {}
  void retire();

 private:
  friend class Scheduler;

  Peer& peer_;
  uint32_t id_ = 0;
};

// Limits how many bounce buffers one direction of one peer may hold. Requests that find no credit
// wait in a list outside the run queue, so they cost a poll nothing.
class BounceCredits {
  struct Release {
    void operator()(BounceCredits* credits) const {
      ++credits->left_;
      credits->wake();
    }
  };

 public:
  using Credit = std::unique_ptr<BounceCredits, Release>;

  explicit BounceCredits(size_t size) : left_(size) {}

  // Takes a credit, which returns itself when it is destroyed. If none is left, it returns null and
  // schedules `request` when one may be free.
  Credit take(Request& request);
  // Schedules the first waiting request if a credit is free.
  void wake() {
    if (left_ != 0 && !waiting_.empty()) waiting_.front().schedule();
  }

 private:
  size_t left_;
  List<Request, RunQueueTag> waiting_;
};

// Owns an endpoint's requests, runs those that are scheduled, and finds them by the ids that travel
// in packets.
class Scheduler {
 public:
  // An id is a slot number and that slot's generation, so a late packet does not find a newer
  // request in the same slot.
  static constexpr uint32_t kSlotBits = 22;
  static constexpr size_t kMaxRequests = (size_t{1} << kSlotBits) - 1;

  Scheduler() = default;
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  template <class T, class... Args>
  T& create(Args&&... args) {
    reserve_slot();
    T* request = new T(std::forward<Args>(args)...);
    insert(*request);
    return *request;
  }

  Request* find(uint32_t id) const {
    const uint32_t slot = id & kMaxRequests;
    return slot < slots_.size() && slots_[slot].id == id ? slots_[slot].request : nullptr;
  }

  size_t size() const { return live_; }
  bool has_work() const { return !runnable_.empty() || !retired_.empty(); }
  bool has_runnable() const { return !runnable_.empty(); }

  // Advances each scheduled request once, and destroys the retired ones. Returns whether any had
  // retired.
  bool run();

 private:
  friend class Request;

  struct Slot {
    Request* request = nullptr;
    uint32_t id = 0;
    uint32_t next_free = 0;
  };

  void reserve_slot();
  void insert(Request& request);
  void retire(Request& request);
  void destroy_retired();

  // Slot zero is never used, so that an id of zero can mean "no request".
  std::vector<Slot> slots_{1};
  // Free slots are reused oldest first, so that a slot's generation wraps as late as possible.
  uint32_t first_free_ = 0;
  uint32_t last_free_ = 0;
  size_t live_ = 0;
  List<Request, RunQueueTag> runnable_;
  List<Request, RunQueueTag> retired_;
};

}  // namespace xe::rdm
