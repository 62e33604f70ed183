// One planned MPI call. A strategy changes its arguments and adds steps; `run` does the rest, in
// the same way for the blocking, nonblocking and persistent forms. Strategies throw their failures.
#pragma once

#include "request/operation.hpp"

namespace xe::glue {

// Points at the call's own parameters, which `run` redirects.
struct Form {
  MPI_Status** status = nullptr;
  MPI_Request** request = nullptr;
  bool persistent = false;
};

inline Form blocking() { return {}; }
inline Form blocking(MPI_Status*& status) { return {&status, nullptr, false}; }
inline Form nonblocking(MPI_Request*& request) { return {nullptr, &request, false}; }
inline Form persistent(MPI_Request*& request) { return {nullptr, &request, true}; }

class Call {
 public:
  Call(const Site& site, Form form, LibraryStep library)
      : site_(site), form_(form), library_(library) {}

  const Site& site() const { return site_; }
  bool is_blocking() const { return form_.request == nullptr; }
  bool has_steps() const { return operation_ != nullptr; }

  // Made on first use. A call without one costs nothing more.
  Operation& operation();
  void before(std::function<void()> step);
  // Runs only if the operation succeeds.
  void after(std::function<void(const MPI_Status&)> step);
  void keep(std::shared_ptr<const void> resource) {
    operation().kept.push_back(std::move(resource));
  }

  // Posts the operation's requests in place of MPI's own call.
  void post_instead(Operation::Step post) { post_ = std::move(post); }

  // Has `driver` make MPI's own call, as often as it needs, in a blocking form.
  void call_through(std::function<void(LibraryStep)> driver) {
    operation();
    driver_ = std::move(driver);
  }

  // Says that the plan has done all of a blocking call, so that MPI's own is not made.
  void set_done() { done_ = true; }

  // Makes MPI's own call at once, which then is all of the call.
  void call_library_now();
  // After that, has a nonblocking form's request stand for a task that has started.
  void complete_with(std::shared_ptr<Task> task);

  int execute();

 private:
  int execute_blocking(LibraryStep post);

  const Site& site_;
  Form form_;
  LibraryStep library_;
  std::shared_ptr<Operation> operation_;
  Operation::Step post_;
  std::function<void(LibraryStep)> driver_;
  bool done_ = false;
};

int run(const Site& site, Form form, FunctionRef<void(Call&)> plan, LibraryStep library);

}  // namespace xe::glue
