// Implements fid_cntr: reading, changing and waiting for a counter.
#include "fi/counter.hpp"

#include <sched.h>

namespace xe::fi {
namespace {

using rdm::Cntr;

bool has_moved(EventCounter& counter) {
  const uint64_t sum = counter.cntr.successes + counter.cntr.failures;
  return std::exchange(counter.seen, sum) != sum;
}

template <uint64_t Cntr::*Value>
uint64_t read(fid_cntr* handle) {
  auto& counter = static_cast<EventCounter&>(*handle);
  Domain& domain = *counter.domain;
  uint64_t value = 0;
  bool yields = false;
  {
    const Domain::Lock lock(domain);
    // fi_cntr_read cannot return an error, so a failure is only logged.
    catch_to_errno([&] {
      domain.progress();
      return 0;
    });
    value = counter.cntr.*Value;
    yields = !has_moved(counter) && domain.should_yield();
  }
  if (yields) ::sched_yield();
  return value;
}

template <uint64_t Cntr::*Value, bool Adds>
int change(fid_cntr* handle, uint64_t amount) {
  auto& counter = static_cast<EventCounter&>(*handle);
  const Domain::Lock lock(*counter.domain);
  counter.cntr.*Value = amount + (Adds ? counter.cntr.*Value : 0);
  counter.domain->resources().wakeup().notify();
  return 0;
}

int wait(fid_cntr* handle, uint64_t threshold, int timeout) {
  auto& counter = static_cast<EventCounter&>(*handle);
  uint64_t failures = 0;
  {
    const Domain::Lock lock(*counter.domain);
    failures = counter.cntr.failures;
  }
  int result = -FI_ETIMEDOUT;
  counter.domain->wait_until(counter.wait, timeout, [&] {
    if (counter.cntr.successes >= threshold) {
      result = 0;
    } else if (counter.cntr.failures != failures) {
      result = -FI_EAVAIL;
    }
    return result != -FI_ETIMEDOUT;
  });
  return result;
}

int control(fid* handle, int command, void* argument) {
  return object_of<EventCounter>(handle).wait.control(command, argument);
}

constinit fi_ops object_ops{sizeof(fi_ops), kNoThrow<close_object<EventCounter>>,
                            kUnsupported,   kNoThrow<control>,
                            kUnsupported,   nullptr,
                            kUnsupported};

constinit fi_ops_cntr counter_ops{sizeof(fi_ops_cntr),
                                  kNoThrow<read<&Cntr::successes>>,
                                  kNoThrow<read<&Cntr::failures>>,
                                  kNoThrow<change<&Cntr::successes, true>>,
                                  kNoThrow<change<&Cntr::successes, false>>,
                                  kNoThrow<wait>,
                                  kNoThrow<change<&Cntr::failures, true>>,
                                  kNoThrow<change<&Cntr::failures, false>>};

}  // namespace

int EventCounter::try_wait() {
  const Domain::Lock lock(*domain);
  const bool calm = domain->prepare_to_sleep(wait);
  return !has_moved(*this) && calm ? 0 : -FI_EAGAIN;
}

int open_counter(fid_domain* domain, fi_cntr_attr* attr, fid_cntr** out, void* context) {
  const fi_cntr_attr wanted = attr != nullptr ? *attr : fi_cntr_attr{};
  if (wanted.events != FI_CNTR_EVENTS_COMP) return -FI_ENOSYS;
  if (wanted.flags != 0) return -FI_EBADFLAGS;
  auto counter = std::make_unique<EventCounter>(static_cast<Domain&>(*domain));
  if (const auto opened = counter->wait.open(wanted.wait_obj); !opened)
    return log_and_return(opened.error());
  counter->ops = &counter_ops;
  return release_to_caller(std::move(counter), FI_CLASS_CNTR, object_ops, context, out);
}

}  // namespace xe::fi
