#include "request/deferred.hpp"

#include <algorithm>

#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

// A file has at most one at a time.
struct Deferred {
  std::mutex mutex;
  std::vector<std::shared_ptr<Operation>> operations;
};

std::shared_ptr<Operation> take_deferred(const Owner& file) {
  auto& [mutex, operations] = process_wide<Deferred>();
  const std::lock_guard lock(mutex);
  const auto found = std::ranges::find_if(
      operations, [&](const auto& operation) { return operation->site.owner == file; });
  if (found == operations.end()) return nullptr;
  auto taken = std::move(*found);
  operations.erase(found);
  --deferred_count;
  return taken;
}

}  // namespace

void defer(Call& call) {
  if (!call.has_steps()) return;
  call.operation().outlives_call = true;
  call.operation().posted = [](Operation& operation) {
    auto& [mutex, operations] = process_wide<Deferred>();
    const std::lock_guard lock(mutex);
    operations.push_back(operation.shared_from_this());
    ++deferred_count;
  };
}

void conclude_deferred(Call& call) {
  call.after([file = call.site().owner](auto&) {
    if (const auto operation = take_deferred(file)) require(operation->conclude());
  });
}

}  // namespace xe::glue
