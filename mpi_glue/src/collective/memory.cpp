#include "collective/memory.hpp"

namespace xe::glue::collective {

Buffer Workspace::get(Batch& batch, Device* device, size_t size) {
  if (batch.error() || (device == buffer_.device && size <= size_)) return buffer_;
  *this = {};
  if (!batch.check(attempt([&] { memory_ = scratch_on(device, size); }))) return {};
  size_ = size;
  return buffer_ = {reinterpret_cast<char*>(memory_.get()), device};
}

Status Loans::share(Buffer buffer, size_t size, fi_xe_verbs_handle& handle) {
  Hold& kept = holds_.emplace_back();
  fi_xe_verbs_hold* hold = nullptr;
  Status shared = checked(ops().share(buffer.data, size, &handle, &hold));
  if (shared) kept.reset(hold);
  return shared;
}

Result<Buffer> Loans::open(const fi_xe_verbs_handle& handle, size_t size, Device* device) {
  Hold& kept = holds_.emplace_back();
  fi_xe_verbs_hold* hold = nullptr;
  void* address = nullptr;
  const Status opened =
      when_descriptor_arrives([&] { return ops().open(&handle, size, device, &address, &hold); });
  if (!opened) return fail(opened);
  kept.reset(hold);
  return Buffer{static_cast<char*>(address), device};
}

}  // namespace xe::glue::collective
