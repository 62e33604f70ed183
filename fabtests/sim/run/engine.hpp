// Runs submitted commands: late, and in any order that the application has not ruled out.
#pragma once

#include <deque>
#include <functional>

#include "memory/heap.hpp"

namespace xe::sim {

struct Signal {
  bool set = false;
  unsigned promised = 0;            // Submitted commands that will set it.
  uint64_t started = 0, ended = 0;  // When the last of them ran, by device_time().
};

// The host's clock in nanoseconds, which is also every device's.
uint64_t device_time();

// An application's bytes, and where the backing has them.
struct Operand {
  Range range;
  std::byte* bytes = nullptr;
  std::shared_ptr<Storage> storage;  // Null for plain host memory.
  std::shared_ptr<std::byte> keep;   // Owns `bytes` when the storage does not.

  bool on_device() const { return storage && storage->on_device(); }
};

struct Command {
  enum class Kind { order, copy, kernel };

  Kind kind = Kind::order;  // One of kind `order` neither overtakes nor is overtaken.
  std::function<void(Executor&)> work;
  std::vector<Operand> operands;
  std::vector<std::shared_ptr<Signal>> waits;
  std::shared_ptr<Signal> signal;
  std::atomic<uint64_t>* traffic = nullptr;  // The count that `bytes` are added to.
  uint64_t bytes = 0;
  bool is_late = true;  // Otherwise it completes with the commands before it.
  uint64_t due = 0;
};

// An immediate command list or a queue.
struct Stream {
  bool in_order = false;
  std::unique_ptr<Executor> executor;
  std::deque<Command> waiting;
  std::deque<Command> running;  // Each has a mark in the executor.

  bool idle() const { return waiting.empty() && running.empty(); }
};

void submit(const std::shared_ptr<Stream>& stream, Command command);

// Lets time pass until `done`. A timeout of zero is one poll. On a lost device it returns at once,
// with what the whole wait would have given.
ze_result_t wait_until(const std::function<bool()>& done, uint64_t timeout_ns = UINT64_MAX);

// Completes everything that does not wait for the host.
void drain();

// A signal or a setting has changed.
void wake_engine();

bool is_in_use(Range range);
bool is_device_lost();

// At exit: from now on commands run only when polled, since their memory may be going away.
void stop_background();

}  // namespace xe::sim
