#include "fi/counter.hpp"

#include <sched.h>

namespace xe::fi {
namespace {

using rdm::Tally;

bool has_moved(EventCounter& counter) {
  const uint64_t sum = counter.tally.successes + counter.tally.failures;
  return std::exchange(counter.seen, sum) != sum;
}

template <uint64_t Tally::*Value>
uint64_t read(fid_cntr* handle) {
  auto& counter = static_cast<EventCounter&>(*handle);
  Domain& domain = *counter.domain;
  uint64_t value = 0;
  bool yields = false;
  {
    const Domain::Lock lock(domain);
    // There is no error to return; catch_to_errno() has said what went wrong.
    catch_to_errno([&] {
      domain.progress();
      return 0;
    });
    value = counter.tally.*Value;
    yields = !has_moved(counter) && domain.should_yield();
  }
  if (yields) ::sched_yield();
  return value;
}

template <uint64_t Tally::*Value, bool Adds>
int change(fid_cntr* handle, uint64_t amount) {
  auto& counter = static_cast<EventCounter&>(*handle);
  const Domain::Lock lock(*counter.domain);
  counter.tally.*Value = amount + (Adds ? counter.tally.*Value : 0);
  counter.domain->commons.wakeup.notify();
  return 0;
}

int wait(fid_cntr* handle, uint64_t threshold, int timeout) {
  auto& counter = static_cast<EventCounter&>(*handle);
  uint64_t failures = 0;
  {
    const Domain::Lock lock(*counter.domain);
    failures = counter.tally.failures;
  }
  int answer = -FI_ETIMEDOUT;
  counter.domain->wait_until(counter.wait, timeout, [&] {
    if (counter.tally.successes >= threshold) {
      answer = 0;
    } else if (counter.tally.failures != failures) {
      answer = -FI_EAVAIL;
    }
    return answer != -FI_ETIMEDOUT;
  });
  return answer;
}

int control(fid* handle, int command, void* argument) {
  return object_of<EventCounter>(handle).wait.control(command, argument);
}

constinit fi_ops object_ops{sizeof(fi_ops), kGuarded<close_object<EventCounter>>,
                            kUnsupported,   kGuarded<control>,
                            kUnsupported,   nullptr,
                            kUnsupported};

constinit fi_ops_cntr counter_ops{sizeof(fi_ops_cntr),
                                  kGuarded<read<&Tally::successes>>,
                                  kGuarded<read<&Tally::failures>>,
                                  kGuarded<change<&Tally::successes, true>>,
                                  kGuarded<change<&Tally::successes, false>>,
                                  kGuarded<wait>,
                                  kGuarded<change<&Tally::failures, true>>,
                                  kGuarded<change<&Tally::failures, false>>};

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
  return hand_over(std::move(counter), FI_CLASS_CNTR, object_ops, context, out);
}

}  // namespace xe::fi
