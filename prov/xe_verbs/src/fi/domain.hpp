// A domain: the unit of locking and of progress. Any call that polls moves all of its endpoints.
#pragma once

#include <rdma/fi_domain.h>

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "fi/fabric.hpp"
#include "fi/names.hpp"
#include "fi/wait_object.hpp"
#include "rdm/engine.hpp"

namespace xe::fi {

class Domain : public fid_domain, public Depended {
 public:
  using Handle = fid_domain;

  // Under FI_THREAD_DOMAIN with manual progress it locks nothing.
  class Lock {
   public:
    explicit Lock(Domain& domain) : mutex_(domain.mutex_.get()) {
      if (mutex_ != nullptr) mutex_->lock();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      if (mutex_ != nullptr) mutex_->unlock();
    }

   private:
    std::mutex* mutex_;
  };

  Domain(Fabric& fabric, const fi_domain_attr& attr, NameFormat format);
  ~Domain();
  Status start_progress_thread();

  bool is_locked() const { return mutex_ != nullptr; }
  uint32_t api_version() const { return fabric_->api_version; }

  // With the lock held. Returns whether anything happened, which sleepers then hear of too.
  bool progress() {
    bool worked = false;
    for (rdm::Engine* engine : engines) worked |= engine->progress();
    if (!worked) return false;
    idle_polls_ = 0;
    commons.wakeup.notify();
    return true;
  }

  // With the lock held, after a poll that gave the application nothing. If it says so, the caller
  // yields the core once it has let go of the lock: the peer it waits for may need that core.
  bool should_yield() { return ++idle_polls_ >= kPatience && has_waited(); }

  // With the lock held: readies `wait` to be slept on. False if sleeping would stall some work.
  bool prepare_to_sleep(WaitObject& wait);

  // Polls, then sleeps, until `is_ready`, which runs with the lock held. False at the deadline.
  bool wait_until(WaitObject& wait, int timeout, const std::function<bool()>& is_ready);

  const int mr_mode;
  const NameFormat names;
  rdm::Commons commons;
  std::vector<rdm::Engine*> engines;  // Of the enabled endpoints.

 private:
  static constexpr uint32_t kPatience = 1024;

  bool has_waited();

  Dependence<Fabric> fabric_;
  std::unique_ptr<std::mutex> mutex_;
  uint32_t idle_polls_ = 0;
  uint64_t sent_when_idle_ = 0;

  WaitObject thread_wait_{commons.wakeup};
  bool stopping_ = false;
  std::thread thread_;
};

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** out, void* context);

}  // namespace xe::fi
