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
    if (service_need_ != ServiceNeed::always) need_service(ServiceNeed::always);
  }
  // Has the service thread send the queued injects, in case the application stops polling. The
  // caller holds the lock.
  void serve_queued_injects();
  // Returns to the fast path once they have gone. The caller holds the lock.
  void check_queued_injects() {
    if (service_need_ == ServiceNeed::for_injects) [[unlikely]]
      end_service_for_injects();
  }
  // Enables the service for an owner that polls the domain under a lock of its own, inside
  // `take_turn`.
  void start_service(std::function<ServiceThread::Turn()> take_turn);
  // Whether some work remains that only polling can finish. The caller holds the lock.
  bool needs_polling() const;

  // Whether sends and receives may skip the lock, and ignore descriptors.
  bool has_fast_path() const { return has_fast_path_; }
  // Call it, with the lock held, when a dma-buf has been registered.
  void update_fast_path();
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
  // The one NIC that its endpoints use. It is empty in the default domain, which chooses.
  const std::string nic;

 private:
  static constexpr uint32_t kIdlePollsBeforeYield = 1024;

  enum class ServiceNeed : uint8_t { none, for_injects, always };

  void need_service(ServiceNeed need);
  void end_service_for_injects();
  bool has_waited();
  ServiceThread::Turn take_turn();

  rdm::DomainResources resources_;
  std::vector<rdm::RdmEndpoint*> endpoints_;
  Ref<Fabric> fabric_;
  DomainMutex mutex_;
  bool has_fast_path_ = false;
  bool has_service_ = false;
  ServiceNeed service_need_ = ServiceNeed::none;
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
