#include "request/operation.hpp"

namespace xe::glue {

Operation::~Operation() {
  if (persistent && request != MPI_REQUEST_NULL) PMPI_Request_free(&request);
}

int Operation::start(LibraryStep post) {
  status = {};
  status.MPI_SOURCE = MPI_ANY_SOURCE;
  status.MPI_TAG = MPI_ANY_TAG;
  cancelled = cancelling_ = tested_complete_ = false;
  concluded_ = false;
  error = MPI_SUCCESS;
  active = true;
  // Once it is posted, other threads may poll it.
  const int code = guarded(site, [&] {
    for (const Step& step : before) step(*this);
    if (!task_has_started) task ? task->start() : require(post());
    if (posted) posted(*this);
    return MPI_SUCCESS;
  });
  if (code == MPI_SUCCESS) return code;
  error = code;
  active = false;
  return conclude();
}

bool Operation::test(MPI_Request& part, MPI_Status* result) {
  int done = 0;
  const int code = PMPI_Test(&part, &done, result);
  if (error == MPI_SUCCESS) error = code;
  return done != 0 || code != MPI_SUCCESS;
}

bool Operation::test_task() {
  if (!task->test()) return false;
  if (!task->result()) error = raise(site, task->result().error());
  return true;
}

bool Operation::poll() {
  const std::lock_guard lock(mutex());
  if (!tested_complete_) {
    if (!(task ? test_task() : test(request, &status))) return false;
    tested_complete_ = true;
    int was_cancelled = 0;
    if (cancelling_) PMPI_Test_cancelled(&status, &was_cancelled);
    cancelled = was_cancelled != 0;
    conclude();
  }
  return send_request == MPI_REQUEST_NULL || test(send_request, MPI_STATUS_IGNORE);
}

void Operation::wait() {
  if (task) task->wait();
  while (!poll()) {
  }
}

bool Operation::may_be_complete() {
  if (task) return task->is_done();
#if XE_MPICH_4_3
  const std::lock_guard lock(mutex());
  // A file operation moves only when it is tested.
  return tested_complete_ || site.owner.is_file() || PMPIX_Request_is_complete(request) != 0;
#else
  return true;
#endif
}

int Operation::conclude() {
  const std::lock_guard lock(mutex());
  if (concluded_) return error;
  for (const Step& step : after) {
    const Status result = attempt([&] { step(*this); });
    if (!result && error == MPI_SUCCESS) error = raise(site, result.error());
  }
  concluded_ = true;
  return error;
}

int Operation::cancel() {
  const std::lock_guard lock(mutex());
  // Cancelling may always fail to take effect, and half of an exchange must not.
  if (tested_complete_ || task || send_request != MPI_REQUEST_NULL) return MPI_SUCCESS;
  cancelling_ = true;
  return PMPI_Cancel(&request);
}

}  // namespace xe::glue
