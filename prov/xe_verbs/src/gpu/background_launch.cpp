#include "gpu/background_launch.hpp"

#include <future>
#include <string>
#include <vector>

#include "common/thread.hpp"
#include "gpu/kernel.hpp"

namespace xe::gpu {
namespace {

class BackgroundLaunch final : public Work {
 public:
  using Started = Result<std::unique_ptr<Work>>;

  BackgroundLaunch(Device& device, fi_xe_verbs_launch launch) : name_(launch.kernel) {
    values_.reserve(launch.arg_count);
    for (const auto& argument : std::span(launch.args, launch.arg_count)) {
      // An argument with no value asks for local memory.
      const auto* first = static_cast<const std::byte*>(argument.value);
      const auto& value =
          values_.emplace_back(first, first != nullptr ? first + argument.size : first);
      arguments_.push_back({first != nullptr ? value.data() : nullptr, argument.size});
    }
    launch.kernel = name_.c_str();
    launch.args = arguments_.data();
    std::packaged_task task([&device, launch] { return start_kernel(device, launch); });
    future_ = task.get_future().share();
    thread_ = start_thread("xe_verbs_launch", std::move(task));
  }
  ~BackgroundLaunch() override { thread_.join(); }

  Result<bool> done() override {
    if (future_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    const Started& started = future_.get();
    return started ? (*started)->done() : fail(started);
  }

  Status wait() override {
    const Started& started = future_.get();
    return started ? (*started)->wait() : fail(started);
  }

 private:
  std::string name_;
  std::vector<std::vector<std::byte>> values_;
  std::vector<fi_xe_verbs_kernel_arg> arguments_;
  std::shared_future<Started> future_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Work> start_kernel_in_background(Device& device, const fi_xe_verbs_launch& launch) {
  return std::make_unique<BackgroundLaunch>(device, launch);
}

}  // namespace xe::gpu
