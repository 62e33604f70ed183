#include "gpu/reclaimer.hpp"

#include "util/job_thread.hpp"

namespace xe::gpu {
namespace {

JobThread& reclaimer() {
  static JobThread& instance = *new JobThread("xe_verbs_free");
  return instance;
}

}  // namespace

void reclaim_later(std::function<void()> job) { reclaimer().add(std::move(job)); }

void await_running_reclaim() { reclaimer().await_running(); }

}  // namespace xe::gpu
