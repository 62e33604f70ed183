#include "util/async_thread.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "common/unique_fd.hpp"
#include "util/guard.hpp"
#include "util/thread.hpp"

namespace xe {
namespace {

struct Task {
  int fd = -1;  // Negative for a timer.
  std::chrono::milliseconds period{};
  Clock::time_point due;
  std::function<void()> callback;
};

class Service {
 public:
  Result<uint64_t> add(Task task) {
    static constinit std::atomic<uint64_t> next_id{1};
    const std::lock_guard lock(mutex);
    if (auto started = start(); !started) return fail(started);
    const uint64_t id = next_id++;
    if (task.fd < 0) {
      ::eventfd_write(wake_.get(), 1);
    } else if (auto added = add_descriptor(task.fd, id); !added) {
      return fail(added);
    }
    tasks_.emplace(id, std::make_shared<Task>(std::move(task)));
    return id;
  }

  void remove(uint64_t id) {
    const std::lock_guard lock(mutex);
    const auto task = tasks_.extract(id);
    if (task && task.mapped()->fd >= 0) {
      ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, task.mapped()->fd, nullptr);
    }
  }

  void stop() {
    if (!thread_.joinable()) return;
    stopping_ = true;
    ::eventfd_write(wake_.get(), 1);
    thread_.join();
    stopping_ = false;
  }

  const pid_t process = ::getpid();
  std::recursive_mutex mutex;  // Held around every callback.

 private:
  Status add_descriptor(int fd, uint64_t id) {
    epoll_event event{EPOLLIN, {.u64 = id}};
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) return fail_call("epoll_ctl");
    return {};
  }

  Status start() {
    if (!epoll_) epoll_ = UniqueFd(::epoll_create1(EPOLL_CLOEXEC));
    if (!epoll_) return fail_call("epoll_create1");
    if (!wake_) {
      UniqueFd wake(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
      if (!wake) return fail_call("eventfd");
      if (auto added = add_descriptor(wake.get(), 0); !added) return added;
      wake_ = std::move(wake);
    }
    if (!thread_.joinable()) thread_ = start_thread("xe_verbs", [this] { serve(); });
    return {};
  }

  void serve() {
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
    const std::lock_guard lock(mutex);
    if (id == 0) {
      eventfd_t ignored = 0;
      ::eventfd_read(wake_.get(), &ignored);
    } else if (const auto found = tasks_.find(id); found != tasks_.end()) {
      const auto task = found->second;  // Survives a callback that destroys its own AsyncHandler.
      task->callback();
    }
  }

  // Returns the milliseconds until the next timer, or -1.
  int run_timers() {
    const std::lock_guard lock(mutex);
    const auto now = Clock::now();
    auto next = Clock::time_point::max();
    std::vector<uint64_t> due;
    for (auto& [id, task] : tasks_) {
      if (task->fd >= 0) continue;
      if (task->due <= now) {
        task->due = now + task->period;
        due.push_back(id);
      }
      next = std::min(next, task->due);
    }
    for (const uint64_t id : due) run(id);
    if (next == Clock::time_point::max()) return -1;
    return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(next - now).count());
  }

  std::map<uint64_t, std::shared_ptr<Task>> tasks_;
  UniqueFd epoll_;
  UniqueFd wake_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

// Never destroyed, since AsyncHandlers outlive static destructors. A forked child has no thread and
// must leave its parent's epoll set alone, so it gets a service of its own.
Service& service() {
  static constinit std::atomic<Service*> current{nullptr};
  Service* seen = current.load();
  if (seen != nullptr && seen->process == ::getpid()) return *seen;
  auto fresh = std::make_unique<Service>();
  return current.compare_exchange_strong(seen, fresh.get()) ? *fresh.release() : *seen;
}

}  // namespace

Result<AsyncHandler> AsyncHandler::readable(int fd, std::function<void()> callback) {
  const auto id = service().add({fd, {}, {}, std::move(callback)});
  if (!id) return fail(id);
  return AsyncHandler(*id);
}

Result<AsyncHandler> AsyncHandler::every(std::chrono::milliseconds period,
                                         std::function<void()> callback) {
  const auto id = service().add({-1, period, Clock::now() + period, std::move(callback)});
  if (!id) return fail(id);
  return AsyncHandler(*id);
}

AsyncHandler::~AsyncHandler() {
  if (id_ != 0) service().remove(id_);
}

void with_async_blocked(const std::function<void()>& work) {
  const std::lock_guard lock(service().mutex);
  work();
}

void stop_async_thread() { service().stop(); }

}  // namespace xe
