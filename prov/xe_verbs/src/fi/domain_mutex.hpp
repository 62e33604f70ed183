// The lock of a domain.
//
// Under FI_THREAD_DOMAIN the application serialises its own calls, and only the service thread has
// to be kept out. The lock is then biased: a call only sets and clears a flag, and the service
// thread pays for the memory barrier of both sides, with membarrier(2).
#pragma once

#include <atomic>
#include <mutex>

namespace xe::fi {

class DomainMutex {
 public:
  // `shared` says that several of the application's or the provider's threads may call at once.
  explicit DomainMutex(bool shared);

  bool is_biased() const { return biased_; }

  void lock() {
    if (!biased_) return mutex_.lock();
    in_call_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (in_service_.load(std::memory_order_acquire)) [[unlikely]]
      wait_for_service();
  }
  void unlock() {
    if (!biased_) return mutex_.unlock();
    in_call_.store(false, std::memory_order_release);
  }

  // Only the service thread calls these two.
  bool try_lock_for_service();
  void unlock_for_service();

 private:
  void wait_for_service() const;

  const bool biased_;
  std::atomic<bool> in_call_{false};
  std::atomic<bool> in_service_{false};
  bool registered_ = false;  // The process has been registered for membarrier.
  std::mutex mutex_;
};

}  // namespace xe::fi
