#include "data/work.hpp"

#include <sched.h>

#include <cstring>

#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

// Each holds one of the driver's events.
constexpr size_t kMaxRunning = 256;

}  // namespace

Work::~Work() {
  while (!poll()) sched_yield();
}

void Work::add(fi_xe_verbs_work* started) {
  if (started != nullptr) running_.push_back(started);
  while (running_.size() > kMaxRunning) poll();
}

void Work::copy(const Span& to, const Span& from) {
  if (from.size == 0 || to.address == from.address) return;
  if (to.device == nullptr && from.device == nullptr) {
    std::memmove(to.address, from.address, from.size);
    return;
  }
  fi_xe_verbs_work* started = nullptr;
  require(checked(ops().copy(to.address, from.address, from.size, &started)));
  add(started);
}

// Work mostly ends in order, so what lies behind a running one is not asked about.
bool Work::poll() {
  auto next = running_.begin();
  for (; next != running_.end(); ++next) {
    const int code = ops().test(*next);
    if (code == -FI_EAGAIN) break;
    if (result_) result_ = checked(code);
  }
  running_.erase(running_.begin(), next);
  return running_.empty();
}

void Work::finish() {
  while (!poll()) progress();
  require(take_result());
}

}  // namespace xe::glue
