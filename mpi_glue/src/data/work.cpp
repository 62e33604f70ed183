#include "data/work.hpp"

#include <sched.h>

#include <cstring>

#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

// Each holds one of the driver's events.
constexpr size_t kMaxCopies = 256;

}  // namespace

Work::~Work() {
  while (!poll()) sched_yield();
}

// It never waits, since a kernel may be behind a stream's wait that only this thread can end.
void Work::add(fi_xe_verbs_work* started) {
  if (started != nullptr) kernels_.push_back(started);
}

void Work::copy(const Span& to, const Span& from) {
  if (from.size == 0 || to.address == from.address) return;
  if (to.device == nullptr && from.device == nullptr) {
    std::memmove(to.address, from.address, from.size);
    return;
  }
  fi_xe_verbs_work* started = nullptr;
  require(checked(ops().copy(to.address, from.address, from.size, &started)));
  if (started != nullptr) copies_.push_back(started);
  while (copies_.size() > kMaxCopies) remove_ended(copies_);
}

bool Work::poll() {
  remove_ended(copies_);
  remove_ended(kernels_);
  return empty();
}

// Work mostly ends in order, so what lies behind a running one is not asked about.
void Work::remove_ended(Running& running) {
  auto next = running.begin();
  for (; next != running.end(); ++next) {
    const int code = ops().test(*next);
    if (code == -FI_EAGAIN) break;
    if (result_) result_ = checked(code);
  }
  running.erase(running.begin(), next);
}

void Work::finish() {
  while (!poll()) progress();
  require(take_result());
}

}  // namespace xe::glue
