#include "gpu/background_launch.hpp"

#include <future>
#include <string>
#include <vector>

#include "gpu/command_queues.hpp"
#include "gpu/kernel.hpp"

namespace xe::gpu {
namespace {

class BackgroundLaunch final : public Work {
 public:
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
    const auto tried = std::make_shared<std::promise<void>>();
    tried_ = tried->get_future();
    // If the launch throws, the end of the job destroys the promise, which also ends the waits.
    device.queues().launcher().add_or_drop([this, &device, launch, tried] {
      started_ = start_kernel(device, launch);
      tried->set_value();
    });
  }
  ~BackgroundLaunch() override { tried_.wait(); }

  Result<bool> done() override {
    if (tried_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    return started_ ? (*started_)->done() : fail(started_);
  }

  Status wait() override {
    tried_.wait();
    return finish(started_);
  }

 private:
  std::string name_;
  std::vector<std::vector<std::byte>> values_;
  std::vector<fi_xe_verbs_kernel_arg> arguments_;
  Result<std::unique_ptr<Work>> started_ = fail(FI_ENOMEM, "out of memory in a kernel's launch");
  std::future<void> tried_;
};

}  // namespace

std::unique_ptr<Work> start_kernel_in_background(Device& device, const fi_xe_verbs_launch& launch) {
  return std::make_unique<BackgroundLaunch>(device, launch);
}

}  // namespace xe::gpu
