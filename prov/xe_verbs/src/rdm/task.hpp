// Exchanges that outlast one call, and their scheduling.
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

struct InTurn;  // Runnable, waiting for a quota, or retired.
struct OfPeer;

// One side of one exchange with one peer. It ends by retiring, and is destroyed soon after.
class Task : public ListHook<InTurn>, public ListHook<OfPeer> {
 public:
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  // Runs once for each schedule().
  virtual void advance() = 0;
  // A validated packet from the peer. False if it makes no sense here.
  virtual bool on_packet(const wire::Header& header, Bytes payload) = 0;
  // The peer is gone. The task ends as soon as nothing of its own touches memory.
  virtual void on_lost(const Error& why) = 0;
  // The application is closing a region: a task that uses it must let go of it.
  virtual void on_closed(const Region& /*region*/) {}

  Peer& peer() const { return peer_; }
  uint32_t id() const { return id_; }
  bool is_retired() const { return id_ == 0; }
  void schedule();

 protected:
  explicit Task(Peer& peer) : peer_(peer) {}
  void retire();

 private:
  friend class Scheduler;

  Peer& peer_;
  uint32_t id_ = 0;
};

// Bounds how many chunks are in use. Tasks that find none left wait in line, at no cost to a poll.
class Quota {
  struct Release {
    void operator()(Quota* quota) const {
      ++quota->left_;
      quota->wake();
    }
  };

 public:
  using Share = std::unique_ptr<Quota, Release>;

  explicit Quota(size_t size) : left_(size) {}

  // Null if none is left; the task is then scheduled when one may be.
  Share take(Task& task);
  void wake() {
    if (left_ != 0 && !waiting_.empty()) waiting_.front().schedule();
  }

 private:
  size_t left_;
  List<Task, InTurn> waiting_;
};

// Owns an endpoint's tasks and finds them by the ids that travel in packets.
class Scheduler {
 public:
  // An id is a slot and that slot's generation, so that a late packet finds no later task.
  static constexpr uint32_t kSlotBits = 22;
  static constexpr size_t kMaxTasks = (size_t{1} << kSlotBits) - 1;

  Scheduler() = default;
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  template <class T, class... Args>
  T& create(Args&&... args) {
    reserve_slot();
    T* task = new T(std::forward<Args>(args)...);
    enrol(*task);
    return *task;
  }

  Task* find(uint32_t id) const {
    const uint32_t slot = id & kMaxTasks;
    return slot < slots_.size() && slots_[slot].id == id ? slots_[slot].task : nullptr;
  }

  size_t size() const { return live_; }
  bool has_work() const { return !runnable_.empty() || !retired_.empty(); }
  bool has_runnable() const { return !runnable_.empty(); }

  // Advances each runnable task once, and destroys the retired. Returns whether any had retired.
  bool run();

 private:
  friend class Task;

  struct Slot {
    Task* task = nullptr;
    uint32_t id = 0;
    uint32_t next_free = 0;
  };

  void reserve_slot();
  void enrol(Task& task);
  void retire(Task& task);
  void destroy_retired();

  std::vector<Slot> slots_{1};  // Slot zero is never used.
  // Free slots are reused oldest first, which makes the generations last.
  uint32_t first_free_ = 0;
  uint32_t last_free_ = 0;
  size_t live_ = 0;
  List<Task, InTurn> runnable_;
  List<Task, InTurn> retired_;
};

}  // namespace xe::rdm
