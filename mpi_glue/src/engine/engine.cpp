#include "engine/engine.hpp"

#include <sched.h>

#include <condition_variable>
#include <thread>

#include "common/thread.hpp"
#include "engine/task.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

using namespace std::chrono_literals;

// Whether a task is under way, or a peer waits for the endpoint to finish something.
constinit std::atomic<bool> busy = false;

// An idle endpoint is polled at one in so many of MPI's idle polls: for the peers that have run
// ahead to connect to it, and more often for their requests.
constexpr unsigned kRarely = 256;
constexpr unsigned kOften = 4;
constinit std::atomic<unsigned> idle_period = kRarely;

struct Engine {
  void advance(Task& task) {
    if (task.is_linked()) runnable.erase(runnable.iterator_to(task));
    const Task::State state = task.run();
    if (state == Task::State::runnable && !task.is_linked()) runnable.push_back(task);
    if (state != Task::State::done) return;
    --tasks;
    Task* parent = task.announce_done();
    if (parent != nullptr && !parent->is_linked()) runnable.push_back(*parent);
  }

  bool has_work() const { return !runnable.empty() || !glue_ops().is_idle(endpoint); }

  bool poll() {
    const fi_xe_verbs_glue_ops& provider = glue_ops();
    bool worked = provider.progress(endpoint) > 0;
    for (GlueCompletion completion{}; provider.take(endpoint, &completion) != 0; worked = true) {
      Message& message = *static_cast<Message*>(completion.context);
      Task& task = *message.task;
      task.complete(message, completion);
      if (!task.is_linked()) runnable.push_back(task);
    }
    for (size_t left = runnable.size(); left > 0; --left) advance(runnable.front());
    busy.store(worked || tasks != 0 || has_work(), std::memory_order_relaxed);
    return worked;
  }

  // The progress thread sleeps until there is a task. While tasks wait for a peer or a device, it
  // looks ever less often.
  void serve() {
    constexpr auto kShortestNap = 2us;
    constexpr auto kLongestNap = 1000us;
    std::unique_lock lock(mutex);
    for (auto nap = kShortestNap; !closing;) {
      if (!busy) {
        wakeup.wait(lock);
        nap = kShortestNap;
      } else if (poll()) {
        nap = kShortestNap;
      } else {
        const bool woken = wakeup.wait_for(lock, nap) == std::cv_status::no_timeout;
        nap = woken ? kShortestNap : std::min(nap + nap / 4 + 1us, kLongestNap);
      }
    }
  }

  std::mutex mutex;
  GlueEndpoint* endpoint = nullptr;
  GlueEndpointName name{};
  size_t tasks = 0;
  boost::intrusive::list<Task> runnable;
  std::thread thread;
  std::condition_variable wakeup;
  bool closing = false;
};

GlueTurn take_service_turn() {
  auto& engine = process_wide<Engine>();
  const std::unique_lock lock(engine.mutex, std::try_to_lock);
  if (!lock || engine.endpoint == nullptr) return GlueTurn::skipped;
  if (engine.poll()) return GlueTurn::worked;
  return engine.has_work() ? GlueTurn::waiting : GlueTurn::idle;
}

bool poll_from_provider() {
  static constinit std::atomic<unsigned> calls = 0;
  const unsigned call = calls.load(std::memory_order_relaxed);
  calls.store(call + 1, std::memory_order_relaxed);
  const bool is_due = (call & (idle_period.load(std::memory_order_relaxed) - 1)) == 0;
  return (is_due || busy.load(std::memory_order_relaxed)) && poll_engine();
}

}  // namespace

Result<GlueEndpointName> open_engine(Progress progress) {
  auto& engine = process_wide<Engine>();
  const std::lock_guard lock(engine.mutex);
  return attempt([&] {
    if (engine.endpoint == nullptr) {
      require(checked(glue_ops().open_endpoint(&engine.endpoint, &engine.name, take_service_turn)));
      glue_ops().set_idle_hook(poll_from_provider);
      engine.closing = false;
    }
    const bool wanted = progress == Progress::by_thread || glue_ops().progress_is_wanted();
    if (wanted && !engine.thread.joinable()) {
      engine.thread = start_thread("xe_mpi_progress", [&engine] { engine.serve(); });
    }
    return engine.name;
  });
}

void flush_engine() {
  auto& engine = process_wide<Engine>();
  for (;; sched_yield()) {
    const std::lock_guard lock(engine.mutex);
    if (engine.endpoint == nullptr || glue_ops().is_idle(engine.endpoint)) return;
    engine.poll();
  }
}

void close_engine() {
  auto& engine = process_wide<Engine>();
  std::unique_lock lock(engine.mutex);
  if (engine.endpoint == nullptr) return;
  glue_ops().set_idle_hook(nullptr);
  engine.closing = true;
  engine.wakeup.notify_one();
  lock.unlock();
  if (engine.thread.joinable()) engine.thread.join();
  lock.lock();
  engine.runnable.clear();
  engine.tasks = 0;
  glue_ops().close_endpoint(std::exchange(engine.endpoint, nullptr));
}

uint64_t address_of(const GlueEndpointName& name) {
  const LockedEngine lock;
  uint64_t address = 0;
  require(checked(glue_ops().insert(engine_endpoint(), &name, &address)));
  return address;
}

bool poll_engine() {
  auto& engine = process_wide<Engine>();
  const std::unique_lock lock(engine.mutex, std::try_to_lock);
  return lock && engine.endpoint != nullptr && engine.poll();
}

void expect_requests(bool expected) { idle_period = expected ? kOften : kRarely; }

LockedEngine::LockedEngine() : lock_(process_wide<Engine>().mutex) {}

void LockedEngine::admit() { ++process_wide<Engine>().tasks; }

void LockedEngine::advance(Task& task) {
  auto& engine = process_wide<Engine>();
  busy.store(true, std::memory_order_relaxed);
  engine.advance(task);
  if (engine.thread.joinable()) engine.wakeup.notify_one();
}

void LockedEngine::poll() { process_wide<Engine>().poll(); }

GlueEndpoint* engine_endpoint() { return process_wide<Engine>().endpoint; }

}  // namespace xe::glue
