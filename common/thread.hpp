// Starts the threads of the provider and the glue.
#pragma once

#include <pthread.h>

#include <csignal>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

namespace xe {

// Starts a named thread with signals blocked, so that the application's handlers do not run on it.
// Faults are the exception: the GPU driver's handler migrates shared USM when the CPU touches it.
// A new thread inherits its creator's mask, so the caller's is changed for the moment.
template <class Body>
std::thread start_thread(const char* name, Body&& body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restorer(&before, restore);
  try {
    std::thread thread(std::forward<Body>(body));
    pthread_setname_np(thread.native_handle(), name);
    return thread;
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "a thread could not be started (see ulimit -u)");
  }
}

}  // namespace xe
