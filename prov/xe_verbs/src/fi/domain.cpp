// Implements fid_domain: its operations, its waiting, and its threads.
#include "fi/domain.hpp"

#include <rdma/fi_ext_xe_verbs.h>
#include <sched.h>

#include <algorithm>
#include <string_view>

#include "common/thread.hpp"
#include "fi/address_vector.hpp"
#include "fi/capabilities.hpp"
#include "fi/completion_queue.hpp"
#include "fi/counter.hpp"
#include "fi/endpoint.hpp"
#include "fi/info.hpp"
#include "fi/memory_region.hpp"
#include "util/settings.hpp"

namespace xe::fi {
namespace {

// The provider raises no events, so binding an event queue has no effect.
int bind(fid* /*domain*/, fid* other, uint64_t flags) {
  if (other->fclass != FI_CLASS_EQ) return -FI_EINVAL;
  return (flags & FI_REG_MR) ? -FI_EBADFLAGS : 0;
}

int open_ops(fid* /*domain*/, const char* name, uint64_t /*flags*/, void** ops, void* /*context*/) {
  if (std::string_view(name) != FI_XE_VERBS_PROCESS_OPS) return -FI_ENOSYS;
  *ops = const_cast<fi_xe_verbs_process_ops*>(fi_xe_verbs_get_process_ops());
  return 0;
}

int open_endpoint_with_flags(fid_domain* domain, fi_info* info, fid_ep** out, uint64_t flags,
                             void* context) {
  return flags == 0 ? open_endpoint(domain, info, out, context) : -FI_EBADFLAGS;
}

constinit fi_ops object_ops{sizeof(fi_ops),     kNoThrow<close_object<Domain>>,
                            kNoThrow<bind>,     kUnsupported,
                            kNoThrow<open_ops>, nullptr,
                            kUnsupported};

constinit fi_ops_domain domain_ops{sizeof(fi_ops_domain),
                                   kNoThrow<open_address_vector>,
                                   kNoThrow<open_completion_queue>,
                                   kNoThrow<open_endpoint>,
                                   kUnsupported,
                                   kNoThrow<open_counter>,
                                   kUnsupported,
                                   kUnsupported,
                                   kUnsupported,
                                   kNoThrow<query_atomic>,
                                   kUnsupported,
                                   kNoThrow<open_endpoint_with_flags>};

}  // namespace

Domain::Domain(Fabric& fabric, const fi_domain_attr& attr, NameFormat format)
    : mr_mode(attr.mr_mode == FI_MR_BASIC ? kPreferredMrMode : attr.mr_mode),
      names(format),
      nic(names_another(attr.name) ? attr.name : ""),
      fabric_(fabric),
      mutex_(attr.threading != FI_THREAD_DOMAIN || attr.data_progress == FI_PROGRESS_AUTO) {
  if (mr_mode & FI_MR_ALLOCATED) resources_.regions().set_backed();
  has_fast_path_ = mutex_.is_biased();
}

Domain::~Domain() {
  resources_.wakeup().service().stop();
  if (!thread_.joinable()) return;
  {
    const Lock lock(*this);
    stopping_ = true;
  }
  thread_wait_.wake();
  thread_.join();
}

Status Domain::start_progress_thread() {
  return thread_wait_.open(FI_WAIT_FD).map([this] {
    thread_ = start_thread("xe_verbs_auto", [this] {
      while (catch_to_errno([this] {
               return int{wait_until(thread_wait_, -1, [this] { return stopping_; })};
             }) < 0) {
      }
    });
  });
}

// A domain that threads share never has the fast path, and they read the flag with no lock.
void Domain::update_fast_path() {
  if (!mutex_.is_biased()) return;
  has_fast_path_ = service_need_ == ServiceNeed::none && !resources_.regions().has_dmabufs();
}

void Domain::need_service(ServiceNeed need) {
  if (!has_service_) start_service([this] { return take_turn(); });
  service_need_ = need;
  update_fast_path();
}

void Domain::serve_queued_injects() {
  if (service_need_ == ServiceNeed::none) need_service(ServiceNeed::for_injects);
  resources_.wakeup().service().keep_awake();
}

void Domain::end_service_for_injects() {
  const auto waits = [](rdm::RdmEndpoint* endpoint) {
    return endpoint->ep().has_queued_messages();
  };
  if (std::ranges::none_of(endpoints_, waits)) need_service(ServiceNeed::none);
}

void Domain::start_service(std::function<ServiceThread::Turn()> take_turn) {
  has_service_ = true;
  resources_.wakeup().service().enable([this, take_turn = std::move(take_turn)](bool is_last) {
    if (polled_.exchange(false) && !is_last) return ServiceThread::Turn::skipped;
    const ServiceThread::Turn turn = take_turn();
    polled_ = false;
    return turn;
  });
}

ServiceThread::Turn Domain::take_turn() {
  using Turn = ServiceThread::Turn;
  if (!mutex_.try_lock_for_service()) return Turn::skipped;
  const auto unlock = [](DomainMutex* mutex) { mutex->unlock_for_service(); };
  const std::unique_ptr<DomainMutex, decltype(unlock)> lock(&mutex_, unlock);
  // The application may be in the fast path, which the lock does not show.
  if (service_need_ == ServiceNeed::none) return Turn::idle;
  if (progress()) return Turn::worked;
  return needs_polling() ? Turn::waiting : Turn::idle;
}

bool Domain::needs_polling() const {
  return !std::ranges::all_of(endpoints_, &rdm::RdmEndpoint::can_sleep);
}

// Returns whether the idle polls mean that the program is waiting for a peer. A program that only
// injects also polls without result, but it keeps sending, and must not be slowed by yields.
bool Domain::has_waited() {
  uint64_t sent = 0;
  for (rdm::RdmEndpoint* endpoint : endpoints_) sent += endpoint->ep().sent();
  const bool waiting = std::exchange(sent_when_idle_, sent) == sent && settings().yield;
  constexpr uint32_t kPollsBetweenYields = 32;
  idle_polls_ = waiting ? kIdlePollsBeforeYield - kPollsBetweenYields : kIdlePollsBeforeYield / 2;
  return waiting;
}

void Domain::wait_for_revocations() {
  for (rdm::RdmEndpoint* endpoint : endpoints_) {
    while (!endpoint->grantor().is_settled()) {
      if (!progress()) ::sched_yield();
    }
  }
}

bool Domain::prepare_to_sleep(WaitObject& wait) {
  const bool listens = wait.listen();
  if (listens)
    std::for_each(endpoints_.begin(), endpoints_.end(), std::mem_fn(&rdm::RdmEndpoint::arm));
  return !progress() && listens && !needs_polling();
}

bool Domain::wait_until(WaitObject& wait, int timeout, const std::function<bool()>& is_ready) {
  constexpr unsigned kPollsBeforeSleep = 256;
  const Deadline deadline(timeout);
  for (unsigned polls = 0;; ++polls) {
    bool may_sleep = false;
    {
      const Lock lock(*this);
      if (polls < kPollsBeforeSleep) {
        progress();
      } else {
        may_sleep = prepare_to_sleep(wait);
      }
      if (is_ready()) return true;
    }
    if (deadline.has_passed()) return false;
    if (may_sleep) {
      wait.sleep(deadline);
    } else if (polls >= kPollsBeforeSleep) {
      ::sched_yield();
    }
  }
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** out, void* context) {
  if (info == nullptr || info->domain_attr == nullptr) return -FI_EINVAL;
  fi_domain_attr attr = *info->domain_attr;
  if (settings().progress) attr.data_progress = FI_PROGRESS_AUTO;
  auto domain =
      std::make_unique<Domain>(static_cast<Fabric&>(*fabric), attr, NameFormat(info->addr_format));
  domain->ops = &domain_ops;
  domain->mr = &registration_ops;
  if (attr.data_progress == FI_PROGRESS_AUTO) {
    if (const auto started = domain->start_progress_thread(); !started)
      return log_and_return(started.error());
  }
  return release_to_caller(std::move(domain), FI_CLASS_DOMAIN, object_ops, context, out);
}

}  // namespace xe::fi
