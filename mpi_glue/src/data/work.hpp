// Copies and kernels in flight.
#pragma once

#include <boost/container/small_vector.hpp>

#include "common/error.hpp"
#include "data/span.hpp"

namespace xe::glue {

class Work {
 public:
  Work() = default;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  // Waits, since the memory that the work uses may be freed next.
  ~Work();

  // Takes over a kernel that the provider has started; null is something that is done.
  void add(fi_xe_verbs_work* started);
  // Copies `from` to the start of `to`. Throws if it cannot begin.
  void copy(const Span& to, const Span& from);

  bool empty() const { return copies_.empty() && kernels_.empty(); }
  // Returns whether all of it has ended. It never calls MPI.
  bool poll();
  // The first failure since the last call.
  Status take_result() { return std::exchange(result_, {}); }
  // Waits, keeping MPI going, and throws the first failure.
  void finish();

 private:
  using Running = boost::container::small_vector<fi_xe_verbs_work*, 2>;

  void remove_ended(Running& running);

  Running copies_;
  Running kernels_;
  Status result_;
};

}  // namespace xe::glue
