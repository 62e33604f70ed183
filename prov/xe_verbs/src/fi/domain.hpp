// fid_domain, the unit of locking and of progress. Any call that polls makes progress on all of the
// domain's endpoints.
#pragma once

#include <rdma/fi_domain.h>

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "fi/domain_mutex.hpp"
#include "fi/fabric.hpp"
#include "fi/names.hpp"
#include "fi/wait_object.hpp"
#include "rdm/endpoint.hpp"

namespace xe::fi {

class Domain : public fid_domain, public RefCounted {
 public:
  using Handle = fid_domain;

  class Lock {
   public:
    explicit Lock(Domain& domain) : guard_(domain.mutex_) {}

   private:
    std::lock_guard<DomainMutex> guard_;
  };

  Domain(Fabric& fabric, const fi_domain_attr& attr, NameFormat format);
  ~Domain();
  Status start_progress_thread();

  // Lets the service thread make progress from now on. The caller holds the lock.
  void enable_service() {
    if (!has_service_) start_service([this] { return take_turn(); });
  }
  // The same, for an owner that polls the domain under a lock of its own, inside `take_turn`.
  void start_service(std::function<ServiceThread::Turn()> take_turn);
  // Whether some work remains that only polling can finish. The caller holds the lock.
  bool needs_polling() const;

  // Whether another thread may be in the domain, so that no call may skip the lock.
  bool is_locked() const { return !mutex_.is_biased() || has_service_; }
  uint32_t api_version() const { return fabric_->api_version; }

  // Polls every endpoint, and wakes sleeping threads if anything happened. Returns whether it did.
  // The caller holds the lock.
  bool progress() {
    polled_.store(true, std::memory_order_relaxed);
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

  // Polls until no peer on this node is still accessing a region whose grant has been revoked. The
  // caller holds the lock.
  void wait_for_revocations();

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
  ServiceThread::Turn take_turn();

  rdm::DomainResources resources_;
  std::vector<rdm::RdmEndpoint*> endpoints_;
  Ref<Fabric> fabric_;
  DomainMutex mutex_;
  bool has_service_ = false;
  // Each poll sets it, so that the service thread can tell that it is not needed.
  std::atomic<bool> polled_{false};
  uint32_t idle_polls_ = 0;
  uint64_t sent_when_idle_ = 0;

  WaitObject thread_wait_{resources().wakeup()};
  bool stopping_ = false;
  std::thread thread_;
};

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** out, void* context);

}  // namespace xe::fi
