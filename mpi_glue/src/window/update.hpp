// Atomic updates of a window's host memory. Failures are thrown.
#pragma once

#include <pthread.h>

#include "data/data.hpp"
#include "window/request.hpp"

namespace xe::glue {

// Makes the updates of one rank's part atomic. It may lie in memory that the node's ranks share.
// Once a rank has died holding it, locking it fails.
class alignas(64) UpdateMutex {
 public:
  UpdateMutex();

  void lock() { check(pthread_mutex_lock(&mutex_)); }
  bool try_lock() { return check(pthread_mutex_trylock(&mutex_)); }
  void unlock() { pthread_mutex_unlock(&mutex_); }

 private:
  bool check(int code);

  pthread_mutex_t mutex_{};
};

// All three are in host memory. `old` has room for the whole target if the update fetches, and is
// otherwise empty. It does not call MPI.
void update_on_host(const Data& target, const Update& update, const Span& payload, const Span& old);

}  // namespace xe::glue
