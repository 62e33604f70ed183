// The copies and kernels that one collective call has in flight, and its first failure.
//
// After a failure nothing more is started, but the rank goes on through the algorithm's steps and
// tells its peers in each. So they fail too instead of waiting, and all stay in step.
#pragma once

#include <boost/container/small_vector.hpp>
#include <optional>

#include "collective/task.hpp"

namespace xe::glue::collective {

using Inputs = boost::container::small_vector<const void*, kernels::kMaxInputs>;
using Outputs = boost::container::small_vector<void*, kernels::kMaxInputs>;

class Batch {
 public:
  Batch() = default;
  Batch(const Batch&) = delete;
  ~Batch() { wait(); }

  void copy(Buffer to, Buffer from, size_t size) {
    if (error_ || size == 0 || to.data == from.data) return;
    if (to.device == nullptr && from.device == nullptr)
      std::memmove(to.data, from.data, size);
    else
      start_copy(to, from, size);
  }

  // Runs where `result` lies, which must be able to reach the inputs. With more inputs than one
  // kernel takes, only the first kernel's may be `result` itself.
  void reduce(kernels::Reduction reduction, const Inputs& inputs, Buffer result, size_t size);
  // The same with the result in several places, all of which `device` must be able to reach.
  void reduce(kernels::Reduction reduction, const Inputs& inputs, Device* device,
              const Outputs& results, size_t size);

  void wait() {
    if (!work_.empty()) wait_for_work();
  }

  // Keeps the failure, if it is the first. Returns whether `status` is a success.
  template <class T>
  bool check(const Result<T>& status) {
    if (!status && !error_) error_ = status.error();
    return status.has_value();
  }

  // Counts device data that is about to go through host memory.
  void stage(size_t size, const char* reason);

  // Keeps a failure whose cause already names the rank that met it.
  void adopt(Error error);

  const std::optional<Error>& error() const { return error_; }
  bool error_is_adopted() const { return adopted_; }

 private:
  void start_copy(Buffer to, Buffer from, size_t size);
  void wait_for_work();

  boost::container::small_vector<kernels::Work*, 16> work_;
  std::optional<Error> error_;
  bool adopted_ = false;
};

}  // namespace xe::glue::collective
