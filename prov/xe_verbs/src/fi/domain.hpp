// fid_domain, the unit of locking and of progress. Any call that polls makes progress on all of the
// domain's endpoints.
#pragma once

#include <rdma/fi_domain.h>

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "fi/fabric.hpp"
#include "fi/names.hpp"
#include "fi/wait_object.hpp"
#include "rdm/endpoint.hpp"

namespace xe::fi {

class Domain : public fid_domain, public RefCounted {
 public:
  using Handle = fid_domain;

  // Holds the domain's mutex. Under FI_THREAD_DOMAIN with manual progress there is none, and it
  // does nothing.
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

  // Polls every endpoint, and wakes sleeping threads if anything happened. Returns whether it did.
  // The caller holds the lock.
  bool progress() {
    bool worked = false;
    for (rdm::RdmEndpoint* endpoint : endpoints_) worked |= endpoint->progress();
    if (!worked) return false;
    idle_polls_ = 0;
    resources().wakeup().notify();
    return true;
  }

  // Called with the lock held after a poll that gave the application nothing. If it returns true,
  // the caller releases the lock and yields the core, which the awaited peer may need.
  bool should_yield() { return ++idle_polls_ >= kIdlePollsBeforeYield && has_waited(); }

  // Arms `wait` and polls once more. Returns false if sleeping now would stall some work. The
  // caller holds the lock.
  bool prepare_to_sleep(WaitObject& wait);

  // Polls, and later sleeps, until `is_ready` returns true; it runs with the lock held. Returns
  // false if the timeout passes first.
  bool wait_until(WaitObject& wait, int timeout, const std::function<bool()>& is_ready);

  rdm::DomainResources& resources() { return resources_; }

  // These keep the list of enabled endpoints, which progress() polls. The caller holds the lock.
  void add_endpoint(rdm::RdmEndpoint& endpoint) { endpoints_.push_back(&endpoint); }
  void remove_endpoint(rdm::RdmEndpoint& endpoint) { std::erase(endpoints_, &endpoint); }
  const std::vector<rdm::RdmEndpoint*>& endpoints() const { return endpoints_; }

  const int mr_mode;
  const NameFormat names;

 private:
  static constexpr uint32_t kIdlePollsBeforeYield = 1024;

  bool has_waited();

  rdm::DomainResources resources_;
  std::vector<rdm::RdmEndpoint*> endpoints_;
  Ref<Fabric> fabric_;
  std::unique_ptr<std::mutex> mutex_;
  uint32_t idle_polls_ = 0;
  uint64_t sent_when_idle_ = 0;

  WaitObject thread_wait_{resources().wakeup()};
  bool stopping_ = false;
  std::thread thread_;
};

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** out, void* context);

}  // namespace xe::fi
