#include "mr/watcher.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>

#include "common/unique_fd.hpp"
#include "mr/areas.hpp"
#include "util/thread.hpp"

namespace xe::mr {
namespace {

// Ranges are registered for write protection and nothing is ever protected, so only events come.
// A thread that unmaps sleeps until its event is read, perhaps holding the allocator's lock: so
// the reader never allocates, frees or takes a lock.
class UnmapWatcher final : public Watcher {
 public:
  UnmapWatcher(UniqueFd events, UniqueFd stop)
      : events_(std::move(events)),
        stop_(std::move(stop)),
        reader_(start_thread("xe_verbs_unmap", [this] { read_events(); })) {}

  ~UnmapWatcher() override {
    ::eventfd_write(stop_.get(), 1);
    reader_.join();
  }

  // Whole mappings are registered: the kernel would split one around a part, and the application
  // could then no longer mremap it.
  bool watch(const Range& range) override {
    const auto area = areas_.around(range);
    if (!area || !area->anonymous || !area->range.contains(range)) return false;
    uffdio_register request{{area->range.start, area->range.size()}, UFFDIO_REGISTER_MODE_WP, 0};
    if (::ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0) return true;
    areas_.unmapped(area->range);
    return false;
  }

  bool collect(const std::function<void(const Range&)>& changed) override {
    const bool complete = settle();
    if (overflowed_.exchange(false)) {
      areas_.unmapped(kEverywhere);
      changed(kEverywhere);
    }
    for (size_t next = taken_; next != added_; taken_ = ++next) {
      const Change& change = changes_[next % changes_.size()];
      if (change.unmapped) areas_.unmapped(change.range);
      changed(change.range);
    }
    return complete;
  }

 private:
  struct Change {
    Range range;
    bool unmapped = false;  // Else only the pages were dropped.
  };

  // The kernel frees an address before it queues the event, so a second thread can map it again
  // and come here first. All through that time it answers this empty request with EAGAIN.
  bool change_under_way() const {
    uffdio_writeprotect nothing{};
    return ::ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EAGAIN;
  }

  bool settle() const {
    constexpr int kPatience = 200;
    int tries = 0;
    while (tries < kPatience && change_under_way()) {
      std::this_thread::yield();
      ++tries;
    }
    while (reading_) std::this_thread::yield();
    return tries < kPatience;
  }

  void read_events() {
    std::array<pollfd, 2> sources{{{events_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
    while (sources[1].revents == 0) {
      ::poll(sources.data(), sources.size(), -1);
      reading_ = true;  // Before the read, which lets the unmapping thread go on.
      uffd_msg event{};
      if (::read(events_.get(), &event, sizeof event) == sizeof event) record(event);
      reading_ = false;
    }
  }

  void record(const uffd_msg& event) {
    if (added_ - taken_ == changes_.size()) {
      overflowed_ = true;
      return;
    }
    const auto& moved = event.arg.remap;
    const auto& removed = event.arg.remove;
    const Range range = event.event == UFFD_EVENT_REMAP ? Range{moved.from, moved.from + moved.len}
                                                        : Range{removed.start, removed.end};
    changes_[added_ % changes_.size()] = {range, event.event != UFFD_EVENT_REMOVE};
    ++added_;
  }

  UniqueFd events_;
  UniqueFd stop_;
  Areas areas_;
  std::array<Change, 1024> changes_{};
  std::atomic<size_t> added_{0};
  std::atomic<size_t> taken_{0};
  std::atomic<bool> overflowed_{false};
  std::atomic<bool> reading_{false};
  std::thread reader_;
};

UniqueFd open_userfaultfd(int flags) {
  return UniqueFd(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | flags)));
}

}  // namespace

Result<std::unique_ptr<Watcher>> watch_unmaps() {
  // The flag opens userfaultfd to ordinary users; kernels before 5.11 do not know it.
  UniqueFd events = open_userfaultfd(UFFD_USER_MODE_ONLY);
  if (!events && errno == EINVAL) events = open_userfaultfd(0);
  if (!events) return fail_call("userfaultfd");
  uffdio_api api{
      UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP, 0};
  if (::ioctl(events.get(), UFFDIO_API, &api) != 0) return fail_call("UFFDIO_API");
  UniqueFd stop(::eventfd(0, EFD_CLOEXEC));
  if (!stop) return fail_call("eventfd");
  return std::make_unique<UnmapWatcher>(std::move(events), std::move(stop));
}

}  // namespace xe::mr
