// The service thread's side of a domain's lock.
#include "fi/domain_mutex.hpp"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace xe::fi {
namespace {

long membarrier(int command) { return ::syscall(SYS_membarrier, command, 0, 0); }

bool has_membarrier() {
  const long commands = membarrier(MEMBARRIER_CMD_QUERY);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

}  // namespace

DomainMutex::DomainMutex(bool shared) : biased_(!shared && has_membarrier()) {}

bool DomainMutex::try_lock_for_service() {
  if (!biased_) return mutex_.try_lock();
  if (in_call_.load(std::memory_order_relaxed)) return false;
  // Registering can take milliseconds, so only a process that needs the service does it.
  if (!registered_) registered_ = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0;
  in_service_ = true;
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0 && !in_call_) return true;
  in_service_ = false;
  return false;
}

void DomainMutex::unlock_for_service() {
  if (!biased_) return mutex_.unlock();
  in_service_ = false;
}

void DomainMutex::wait_for_service() const {
  while (in_service_.load(std::memory_order_acquire)) ::sched_yield();
}

}  // namespace xe::fi
