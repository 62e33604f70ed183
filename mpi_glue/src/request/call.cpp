#include "request/call.hpp"

#include "request/tracker.hpp"

namespace xe::glue {

Operation& Call::operation() {
  if (!operation_) operation_ = std::make_shared<Operation>(site_);
  return *operation_;
}

void Call::before(std::function<void()> step) {
  operation().before.emplace_back([step = std::move(step)](Operation&) { step(); });
}

void Call::after(std::function<void(const MPI_Status&)> step) {
  operation().after.emplace_back([step = std::move(step)](Operation& finished) {
    if (finished.succeeded()) step(finished.status);
  });
}

void Call::call_library_now() {
  require(library_());
  done_ = true;
}

void Call::complete_with(std::shared_ptr<Task> task) {
  if (is_blocking()) return;
  require(PMPI_Wait(*form_.request, MPI_STATUS_IGNORE));
  operation().task = std::move(task);
  operation().task_has_started = true;
  done_ = false;
}

int Call::execute() {
  const LibraryStep library = library_;
  if (done_) return MPI_SUCCESS;
  if (!operation_) return library();
  Operation& operation = *operation_;
  const auto post = [&] {
    if (!post_ && !driver_) return library();
    post_ ? post_(operation) : driver_(library);
    return MPI_SUCCESS;
  };
  if (is_blocking()) return execute_blocking(post);

  MPI_Request* handle = std::exchange(*form_.request, &operation.request);
  operation.persistent = form_.persistent;
  int code = MPI_SUCCESS;
  if (!form_.persistent) {
    code = operation.start(post);
  } else if (!operation.task) {
    code = library();
  }
  if (code == MPI_SUCCESS) *handle = track(operation_);
  return code;
}

int Call::execute_blocking(LibraryStep post) {
  Operation& operation = *operation_;
  MPI_Status* status = MPI_STATUS_IGNORE;
  if (form_.status != nullptr) status = std::exchange(*form_.status, &operation.status);

  int code = operation.start(post);
  if (code == MPI_SUCCESS && !operation.outlives_call) {
    if (post_) operation.wait();
    code = operation.conclude();
  }
  if (status != MPI_STATUS_IGNORE) {
    operation.status.MPI_ERROR = status->MPI_ERROR;
    *status = operation.status;
  }
  return code;
}

int run(const Site& site, Form form, FunctionRef<void(Call&)> plan, LibraryStep library) {
  // MPI refuses these before it looks at a buffer.
  if (form.request != nullptr && *form.request == nullptr) return library();
  if (form.status != nullptr && *form.status == nullptr && MPI_STATUS_IGNORE != nullptr) {
    return library();
  }
  const int code = guarded(site, [&] {
    Call call(site, form, library);
    plan(call);
    return call.execute();
  });
  poll_detached();
  return code;
}

}  // namespace xe::glue
