// Implements fid_eq. Every control operation of the provider is synchronous, so the queue only ever
// holds what the application writes to it.
#include "fi/event_queue.hpp"

#include <sched.h>

#include <deque>
#include <mutex>
#include <vector>

#include "common/bytes.hpp"
#include "fi/fabric.hpp"
#include "fi/wait_object.hpp"

namespace xe::fi {
namespace {

struct EventQueue : fid_eq {
  using Handle = fid_eq;

  struct Event {
    uint32_t kind;
    std::vector<std::byte> bytes;
  };

  Ref<Fabric> fabric;
  WakeupSignal wakeup;
  WaitObject wait{wakeup};
  std::mutex mutex;
  std::deque<Event> events;
};

ssize_t read(fid_eq* handle, uint32_t* kind, void* buffer, size_t size, uint64_t flags) {
  auto& queue = static_cast<EventQueue&>(*handle);
  const std::lock_guard lock(queue.mutex);
  if (queue.events.empty()) return -FI_EAGAIN;
  const EventQueue::Event& event = queue.events.front();
  const size_t length = event.bytes.size();
  if (size < length) return -FI_ETOOSMALL;
  if (kind != nullptr) *kind = event.kind;
  copy_bytes(buffer, event.bytes.data(), length);
  if (!(flags & FI_PEEK)) queue.events.pop_front();
  return static_cast<ssize_t>(length);
}

ssize_t write(fid_eq* handle, uint32_t kind, const void* buffer, size_t size, uint64_t /*flags*/) {
  auto& queue = static_cast<EventQueue&>(*handle);
  const std::lock_guard lock(queue.mutex);
  const Bytes bytes = bytes_at(buffer, size);
  queue.events.push_back({kind, {bytes.begin(), bytes.end()}});
  queue.wakeup.notify();
  return static_cast<ssize_t>(size);
}

ssize_t blocking_read(fid_eq* handle, uint32_t* kind, void* buffer, size_t size, int timeout,
                      uint64_t flags) {
  WaitObject& wait = static_cast<EventQueue&>(*handle).wait;
  for (const Deadline deadline(timeout);;) {
    const bool can_sleep = wait.listen();
    const ssize_t result = read(handle, kind, buffer, size, flags);
    if (result != -FI_EAGAIN || deadline.has_passed()) return result;
    if (can_sleep) {
      wait.sleep(deadline);
    } else {
      ::sched_yield();
    }
  }
}

int control(fid* handle, int command, void* argument) {
  return object_of<EventQueue>(handle).wait.control(command, argument);
}

constinit fi_ops object_ops{sizeof(fi_ops), kNoThrow<close_object<EventQueue>>,
                            kUnsupported,   kNoThrow<control>,
                            kUnsupported,   nullptr,
                            kUnsupported};

constinit fi_ops_eq queue_ops{
    sizeof(fi_ops_eq),
    kNoThrow<read>,
    [](fid_eq*, fi_eq_err_entry*, uint64_t) -> ssize_t { return -FI_EAGAIN; },
    kNoThrow<write>,
    kNoThrow<blocking_read>,
    [](fid_eq*, int number, const void*, char* buffer, size_t size) {
      return copy_text(fi_strerror(number), buffer, size);
    }};

}  // namespace

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attr, fid_eq** out, void* context) {
  auto queue = std::make_unique<EventQueue>();
  if (const auto opened = queue->wait.open(attr->wait_obj); !opened)
    return log_and_return(opened.error());
  queue->fabric = Ref(static_cast<Fabric&>(*fabric));
  queue->ops = &queue_ops;
  return release_to_caller(std::move(queue), FI_CLASS_EQ, object_ops, context, out);
}

int try_wait_for_event(fid* handle) {
  auto& queue = object_of<EventQueue>(handle);
  if (!queue.wait.listen()) return -FI_EINVAL;
  const std::lock_guard lock(queue.mutex);
  return queue.events.empty() ? 0 : -FI_EAGAIN;
}

}  // namespace xe::fi
