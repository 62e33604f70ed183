// Time here is a count of ticks. Every poll is one, so a command is late by a few polls however
// loaded the machine is; and a sleeping thread adds one now and then, for programs that never poll.
#include "run/engine.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace xe::sim {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kBackgroundTick = 2ms;
// Intel's driver looks for a hang only once a single wait has lasted this long.
constexpr uint64_t kHangCheckNs = std::chrono::nanoseconds(500ms).count();
constexpr int kIdleTicksBeforeParking = 50;

struct Engine {
  std::vector<std::shared_ptr<Stream>> busy;
  uint64_t now = 0;
  drand48_data random{};
  bool stopped = false;
  bool has_thread = false;
  bool parked = false;
  std::condition_variable_any* changed = new std::condition_variable_any;

  Engine() {
    srand48_r(settings().seed, &random);
    pthread_atfork([] { the<DriverLock>().lock(); }, [] { the<DriverLock>().unlock(); },
                   [] {
                     // The child has none of the threads that the old condition remembers.
                     auto& engine = the<Engine>();
                     engine.changed = new std::condition_variable_any;
                     engine.has_thread = false;
                     engine.busy.clear();
                     the<DriverLock>().unlock();
                   });
  }
};

bool is_unblocked(const Command& command) {
  return std::all_of(command.waits.begin(), command.waits.end(),
                     [](const auto& signal) { return signal->set; });
}

// The first command that may start at `time`. A wait holds up everything behind it.
std::deque<Command>::iterator next_to_start(Stream& stream, uint64_t time) {
  for (auto next = stream.waiting.begin(); next != stream.waiting.end(); ++next) {
    const bool orders = stream.in_order || next->kind == Command::Kind::order;
    if (!is_unblocked(*next) || (orders && next != stream.waiting.begin())) break;
    if (next->due <= time) return next;
    if (orders) break;
  }
  return stream.waiting.end();
}

bool retire(Stream& stream) {
  bool moved = false;
  for (; !stream.running.empty() && stream.executor->pass_mark(); moved = true) {
    if (const auto& signal = stream.running.front().signal) {
      signal->set = true;
      signal->ended = device_time();
      --signal->promised;
    }
    stream.running.pop_front();
    --counts().pending;
  }
  return moved;
}

// A backing that fails loses the device.
bool advance(Stream& stream, uint64_t time) try {
  bool moved = retire(stream);
  for (auto next = next_to_start(stream, time); next != stream.waiting.end() && !is_device_lost();
       next = next_to_start(stream, time)) {
    if (next->signal) next->signal->started = device_time();
    if (next->work) {
      next->work(*stream.executor);
      if (auto& left = settings().commands_until_loss) --*left;
    }
    stream.executor->mark();
    stream.running.push_back(std::move(*next));
    stream.waiting.erase(next);
    retire(stream);
    moved = true;
  }
  return moved;
} catch (const Refusal&) {
  settings().commands_until_loss = 0;
  return true;
}

void run_until(uint64_t time) {
  auto& engine = the<Engine>();
  for (bool moved = true; moved && !is_device_lost();) {
    moved = false;
    for (const auto& stream : engine.busy) moved |= advance(*stream, time);
    if (moved) engine.changed->notify_all();
  }
  std::erase_if(engine.busy, [](const auto& stream) { return stream->idle(); });
}

void tick() { run_until(++the<Engine>().now); }

// Whether anything will complete without the application's help.
bool can_advance() {
  auto& engine = the<Engine>();
  return !is_device_lost() &&
         std::any_of(engine.busy.begin(), engine.busy.end(), [](const auto& stream) {
           return !stream->running.empty() ||
                  next_to_start(*stream, UINT64_MAX) != stream->waiting.end();
         });
}

void tick_in_background() {
  auto& engine = the<Engine>();
  std::unique_lock held(the<DriverLock>());
  for (int idle = 0; !engine.stopped;) {
    const bool wanted = settings().completion != Completion::held && can_advance();
    idle = wanted ? 0 : idle + 1;
    if (idle > kIdleTicksBeforeParking) {
      engine.parked = true;
      engine.changed->wait(held);
      engine.parked = false;
      idle = 0;
    }
    held.unlock();
    std::this_thread::sleep_for(kBackgroundTick);
    held.lock();
    if (!engine.stopped && settings().completion != Completion::held) tick();
  }
}

void start_background() {
  auto& engine = the<Engine>();
  if (engine.parked) engine.changed->notify_all();
  if (std::exchange(engine.has_thread, true)) return;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(tick_in_background).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

uint64_t device_time() { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); }

void submit(const std::shared_ptr<Stream>& stream, Command command) {
  auto& engine = the<Engine>();
  if (command.kind == Command::Kind::copy) ++counts().copies;
  if (command.kind == Command::Kind::kernel) ++counts().kernels;
  if (command.traffic) *command.traffic += command.bytes;
  for (const Operand& operand : command.operands) {
    if (!operand.storage || !operand.storage->handle_closed) continue;
    violation(hex(operand.range.base) +
              " is used after a free of the same dma-buf closed its GEM "
              "handle; the command will never complete");
    command.waits.push_back(std::make_shared<Signal>());
  }
  if (command.signal) ++command.signal->promised;
  ++counts().pending;

  const bool eager = settings().completion == Completion::eager;
  long draw = 0;
  lrand48_r(&engine.random, &draw);
  command.due = eager || !command.is_late ? 0 : engine.now + 2 + draw % 4;
  if (std::find(engine.busy.begin(), engine.busy.end(), stream) == engine.busy.end()) {
    engine.busy.push_back(stream);
  }
  stream->waiting.push_back(std::move(command));
  if (eager) tick();
  if (!engine.busy.empty()) start_background();
}

ze_result_t wait_until(const std::function<bool()>& done, uint64_t timeout_ns) {
  if (timeout_ns == 0 && settings().completion != Completion::held) tick();
  constexpr uint64_t kYear = std::chrono::nanoseconds(24h * 365).count();
  const auto deadline = timeout_ns == 0
                            ? Clock::time_point{}
                            : Clock::now() + std::chrono::nanoseconds(std::min(timeout_ns, kYear));
  while (true) {
    if (done()) return ZE_RESULT_SUCCESS;
    if (is_device_lost()) {
      return timeout_ns < kHangCheckNs ? ZE_RESULT_NOT_READY : ZE_RESULT_ERROR_DEVICE_LOST;
    }
    if (timeout_ns == 0 || Clock::now() >= deadline) return ZE_RESULT_NOT_READY;
    if (can_advance()) {
      tick();
      // A real device may take a while, and other threads have calls to make.
      the<DriverLock>().unlock();
      the<DriverLock>().lock();
    } else {
      the<Engine>().changed->wait_until(the<DriverLock>(), deadline);
    }
  }
}

void drain() {
  while (can_advance()) tick();
}

void wake_engine() { the<Engine>().changed->notify_all(); }

bool is_in_use(Range range) {
  const auto uses = [range](const Command& command) {
    return std::any_of(command.operands.begin(), command.operands.end(),
                       [range](const Operand& operand) { return operand.range.overlaps(range); });
  };
  const auto& busy = the<Engine>().busy;
  return !is_device_lost() && std::any_of(busy.begin(), busy.end(), [&](const auto& stream) {
    return std::any_of(stream->waiting.begin(), stream->waiting.end(), uses) ||
           std::any_of(stream->running.begin(), stream->running.end(), uses);
  });
}

bool is_device_lost() { return settings().commands_until_loss == 0U; }

void stop_background() { the<Engine>().stopped = true; }

}  // namespace xe::sim
