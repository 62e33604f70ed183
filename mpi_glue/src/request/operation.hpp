// An operation that outlasts its plan: a request of MPI's or a task of the engine's, with steps of
// the glue's before and after it.
//
// The steps are local: those before run when the operation starts, those after when its rank asks
// whether it is complete. No peer ever waits for either.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/task.hpp"
#include "runtime/errors.hpp"
#include "runtime/function_ref.hpp"

namespace xe::glue {

class Operation : public std::enable_shared_from_this<Operation> {
 public:
  using Step = std::function<void(Operation&)>;

  explicit Operation(const Site& where) : site(where) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  // Runs the steps before, and then starts the task or else calls `post`. Returns an MPI error
  // code.
  int start(LibraryStep post);
  // Tests MPI's requests, and concludes once the first is complete. True when all is done.
  bool poll();
  void wait();
  // False only if `poll` would be false too. This is far cheaper, and makes no progress.
  bool may_be_complete();
  // Runs the steps after, once for each start. Returns the operation's MPI error code.
  int conclude();
  int cancel();
  bool concluded() const { return concluded_; }

  // For the steps after.
  bool succeeded() const { return error == MPI_SUCCESS && !cancelled; }

  Site site;
  std::vector<Step> before;
  Step posted;
  std::vector<Step> after;  // These run whatever the outcome.
  std::vector<std::shared_ptr<const void>> kept;
  // Operations that poll each other share one.
  std::shared_ptr<std::recursive_mutex> shared_mutex;

  // Set for the request of an enqueue call. It puts the wait for it into its command list.
  std::function<void(MPI_Status*)> enqueue_wait;

  std::shared_ptr<Task> task;
  bool task_has_started = false;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Request send_request = MPI_REQUEST_NULL;  // The other half of a send and receive.
  MPI_Status status{};
  int error = MPI_SUCCESS;
  bool cancelled = false;
  bool persistent = false;
  bool active = false;  // Started, and not yet reported to the application.
  bool receives = false;
  bool buffered = false;       // It sends the copy that a buffered send made.
  bool outlives_call = false;  // A later call concludes it.

 private:
  std::recursive_mutex& mutex() { return shared_mutex ? *shared_mutex : own_mutex_; }
  bool test(MPI_Request& part, MPI_Status* result);
  bool test_task();

  std::recursive_mutex own_mutex_;
  bool tested_complete_ = false;
  std::atomic<bool> concluded_ = false;
  bool cancelling_ = false;
};

}  // namespace xe::glue
