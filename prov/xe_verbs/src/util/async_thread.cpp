// The event loop of the async thread: one epoll set, and timers kept as its timeout.
#include "util/async_thread.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "common/thread.hpp"
#include "common/unique_fd.hpp"
#include "util/exceptions.hpp"

namespace xe {
namespace {

struct Handler {
  int fd = -1;  // Negative for a timer.
  std::chrono::milliseconds period{};
  Clock::time_point due;
  std::function<void()> callback;
};

class EventLoop {
 public:
  // Registers a handler and returns its id. Ids are unique across loops, so a forked child that
  // destroys an inherited AsyncHandler removes none of its own.
  Result<uint64_t> add(Handler handler) {
    static constinit std::atomic<uint64_t> next_id{1};
    const std::lock_guard lock(mutex_);
    if (auto started = start(); !started) return fail(started);
    const uint64_t id = next_id++;
    if (handler.fd < 0) {
      ::eventfd_write(wake_.get(), 1);  // The thread must compute its timeout again.
    } else if (auto added = add_descriptor(handler.fd, id); !added) {
      return fail(added);
    }
    handlers_.emplace(id, std::make_shared<Handler>(std::move(handler)));
    return id;
  }

  void remove(uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto handler = handlers_.extract(id);
    if (handler && handler.mapped()->fd >= 0) {
      ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, handler.mapped()->fd, nullptr);
    }
  }

  void stop() {
    if (!thread_.joinable()) return;
    stopping_ = true;
    ::eventfd_write(wake_.get(), 1);
    thread_.join();
    stopping_ = false;
  }

  // False in a forked child, which inherits the object but not the thread.
  bool belongs_to_this_process() const { return process_ == ::getpid(); }

  void run_exclusively(const std::function<void()>& work) {
    const std::lock_guard lock(mutex_);
    work();
  }

 private:
  Status add_descriptor(int fd, uint64_t id) {
    epoll_event event{EPOLLIN, {.u64 = id}};
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) return fail_call("epoll_ctl");
    return {};
  }

  // Creates whichever of the epoll set, the eventfd and the thread does not exist yet.
  Status start() {
    if (!epoll_) epoll_ = UniqueFd(::epoll_create1(EPOLL_CLOEXEC));
    if (!epoll_) return fail_call("epoll_create1");
    if (!wake_) {
      UniqueFd wake(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
      if (!wake) return fail_call("eventfd");
      if (auto added = add_descriptor(wake.get(), 0); !added) return added;
      wake_ = std::move(wake);
    }
    if (!thread_.joinable()) thread_ = start_thread("xe_verbs", [this] { loop(); });
    return {};
  }

  void loop() {
    while (!stopping_) {
      catch_to_errno([this] {
        std::array<epoll_event, 32> events{};
        const int ready = ::epoll_wait(epoll_.get(), events.data(), events.size(), run_timers());
        for (int i = 0; i < ready; ++i) run(events[i].data.u64);
        return 0;
      });
    }
  }

  void run(uint64_t id) {
    const std::lock_guard lock(mutex_);
    if (id == 0) {
      eventfd_t ignored = 0;
      ::eventfd_read(wake_.get(), &ignored);
    } else if (const auto found = handlers_.find(id); found != handlers_.end()) {
      // This reference keeps the callback alive if it destroys its own AsyncHandler.
      const auto handler = found->second;
      handler->callback();
    }
  }

  // Runs the timers that are due. Returns the milliseconds until the next, or -1 if there is none.
  int run_timers() {
    const std::lock_guard lock(mutex_);
    const auto now = Clock::now();
    auto next = Clock::time_point::max();
    std::vector<uint64_t> due;
    for (auto& [id, handler] : handlers_) {
      if (handler->fd >= 0) continue;
      if (handler->due <= now) {
        handler->due = now + handler->period;
        due.push_back(id);
      }
      next = std::min(next, handler->due);
    }
    for (const uint64_t id : due) run(id);
    if (next == Clock::time_point::max()) return -1;
    return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(next - now).count());
  }

  const pid_t process_ = ::getpid();
  std::recursive_mutex mutex_;  // Held around every callback. It also guards handlers_.
  std::map<uint64_t, std::shared_ptr<Handler>> handlers_;
  UniqueFd epoll_;
  UniqueFd wake_;  // An eventfd that interrupts epoll_wait. Its id in the epoll set is zero.
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

// Returns the process's loop. It is never destroyed, since AsyncHandlers can outlive static
// destructors. A forked child has no async thread and must leave its parent's epoll set alone, so
// it gets a new loop.
EventLoop& event_loop() {
  static constinit std::atomic<EventLoop*> current{nullptr};
  EventLoop* seen = current.load();
  if (seen != nullptr && seen->belongs_to_this_process()) return *seen;
  auto fresh = std::make_unique<EventLoop>();
  return current.compare_exchange_strong(seen, fresh.get()) ? *fresh.release() : *seen;
}

}  // namespace

Result<AsyncHandler> AsyncHandler::readable(int fd, std::function<void()> callback) {
  const auto id = event_loop().add({fd, {}, {}, std::move(callback)});
  if (!id) return fail(id);
  return AsyncHandler(*id);
}

Result<AsyncHandler> AsyncHandler::every(std::chrono::milliseconds period,
                                         std::function<void()> callback) {
  const auto id = event_loop().add({-1, period, Clock::now() + period, std::move(callback)});
  if (!id) return fail(id);
  return AsyncHandler(*id);
}

AsyncHandler::~AsyncHandler() {
  if (id_ != 0) event_loop().remove(id_);
}

void with_async_blocked(const std::function<void()>& work) { event_loop().run_exclusively(work); }

void stop_async_thread() { event_loop().stop(); }

}  // namespace xe
