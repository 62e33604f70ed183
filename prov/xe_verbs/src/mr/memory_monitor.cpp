// The memory monitor that is built on userfaultfd.
#include "mr/memory_monitor.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/icl/interval_set.hpp>

#include "common/thread.hpp"
#include "common/unique_fd.hpp"
#include "mr/vma_cache.hpp"

namespace xe::mr {
namespace {

// Ranges are registered in write-protect mode, but no page is ever protected. So the descriptor
// delivers unmap, remove and remap events, and never a page fault.
//
// A thread that unmaps sleeps until its event has been read, and may hold the allocator's lock
// meanwhile. The reader thread therefore never allocates, frees or locks: it passes events to
// collect() through a fixed ring.
class UffdMonitor final : public MemoryMonitor {
 public:
  UffdMonitor(UniqueFd events, UniqueFd stop)
      : events_(std::move(events)),
        stop_(std::move(stop)),
        reader_(start_thread("xe_verbs_unmap", [this] { read_events(); })) {}

  ~UffdMonitor() override {
    stopping_ = true;
    ::eventfd_write(stop_.get(), 1);
    reader_.join();
  }

  // Registers the whole VMAs around the range. The kernel would split a VMA that is registered in
  // part, and the application could then no longer mremap it.
  std::optional<Subscription> subscribe(const Range& needed, const Range& wanted) override {
    const auto vma = vmas_.find(needed);
    if (!vma || !vma->anonymous || !vma->range.contains(needed)) return std::nullopt;
    const Range unmonitored = is_subscribed(vma->range) ? Range() : vma->range;
    uffdio_register request{{vma->range.start, vma->range.size()}, UFFDIO_REGISTER_MODE_WP, 0};
    if (::ioctl(events_.get(), UFFDIO_REGISTER, &request) != 0) {
      vmas_.unmapped(vma->range);
      return std::nullopt;
    }
    const Range mapped{std::max(wanted.start, vma->range.start),
                       std::min(wanted.end, vma->range.end)};
    const bool may_widen = !boost::icl::intersects(discarded_, interval_of(mapped));
    return Subscription{may_widen ? mapped : needed, unmonitored};
  }

  // UFFDIO_CONTINUE does nothing to anonymous memory, but it answers ENOENT unless the range lies
  // in one registered VMA. A range that spans several is tried in halves.
  bool is_subscribed(const Range& range) const override {
    uffdio_continue probe{{range.start, range.size()}, UFFDIO_CONTINUE_MODE_DONTWAKE, 0};
    if (::ioctl(events_.get(), UFFDIO_CONTINUE, &probe) == 0) return true;
    if (errno != ENOENT) return errno != EAGAIN;
    const size_t page = ::getpagesize();
    const uintptr_t middle = range.start + range.size() / page / 2 * page;
    return middle != range.start && is_subscribed({range.start, middle}) &&
           is_subscribed({middle, range.end});
  }

  bool collect(const std::function<void(const Range&)>& changed) override {
    const bool complete = wait_for_changes();
    for (size_t next = taken_; next != added_; taken_ = ++next) {
      const Change& change = changes_[next % changes_.size()];
      if (change.unmapped) {
        vmas_.unmapped(change.range);
        discarded_.subtract(interval_of(change.range));
      } else {
        discarded_.add(interval_of(change.range));
      }
      changed(change.range);
    }
    if (overflowed_.exchange(false)) {
      vmas_.unmapped(kAllAddresses);
      discarded_.add(interval_of(kAllAddresses));
      changed(kAllAddresses);
    }
    return complete;
  }

 private:
  struct Change {
    Range range;
    // If this is false, the mapping remains and only its pages were dropped.
    bool unmapped = false;
  };

  using RangeSet = boost::icl::interval_set<uintptr_t>;

  static RangeSet::interval_type interval_of(const Range& range) {
    return RangeSet::interval_type::right_open(range.start, range.end);
  }

  // Returns whether another thread is in the middle of an unmap. The kernel frees an address before
  // it queues the event, so a third thread can map it again and look it up first. Throughout that
  // interval the kernel answers this empty request with EAGAIN.
  bool change_in_progress() const {
    uffdio_writeprotect nothing{};
    return ::ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EAGAIN;
  }

  // Waits until every change that has begun is in the ring. Returns false if it gave up waiting.
  bool wait_for_changes() const {
    constexpr int kMaxTries = 200;
    int tries = 0;
    while (tries < kMaxTries && change_in_progress()) {
      std::this_thread::yield();
      ++tries;
    }
    while (reading_) std::this_thread::yield();
    return tries < kMaxTries;
  }

  void read_events() {
    std::array<pollfd, 2> sources{{{events_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
    while (!stopping_) {
      ::poll(sources.data(), sources.size(), -1);
      // This is set first, because the read lets the unmapping thread continue before the event is
      // recorded.
      reading_ = true;
      uffd_msg event{};
      if (::read(events_.get(), &event, sizeof event) == sizeof event) record(event);
      reading_ = false;
    }
    // A thread can unmap memory as it ends, and nobody would read that event.
    events_ = {};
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
  VmaCache vmas_;
  // Where madvise has dropped pages. Its event comes before it acts, and nothing says when it has,
  // so pages there are pinned only when the application itself passes them.
  RangeSet discarded_;
  std::array<Change, 1024> changes_{};
  std::atomic<size_t> added_{0};
  std::atomic<size_t> taken_{0};
  std::atomic<bool> overflowed_{false};
  std::atomic<bool> reading_{false};
  std::atomic<bool> stopping_{false};
  std::thread reader_;
};

UniqueFd open_userfaultfd(int flags) {
  return UniqueFd(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | flags)));
}

}  // namespace

Result<std::unique_ptr<MemoryMonitor>> start_uffd_monitor() {
  // UFFD_USER_MODE_ONLY lets unprivileged users open a userfaultfd. Kernels before 5.11 reject the
  // flag.
  UniqueFd events = open_userfaultfd(UFFD_USER_MODE_ONLY);
  if (!events && errno == EINVAL) events = open_userfaultfd(0);
  if (!events) return fail_call("userfaultfd");
  uffdio_api api{
      UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP, 0};
  if (::ioctl(events.get(), UFFDIO_API, &api) != 0) return fail_call("UFFDIO_API");
  UniqueFd stop(::eventfd(0, EFD_CLOEXEC));
  if (!stop) return fail_call("eventfd");
  return std::make_unique<UffdMonitor>(std::move(events), std::move(stop));
}

}  // namespace xe::mr
