// The host registration cache: against a model of memory, and under the real kernel.
#include <criterion/criterion.h>
#include <sys/mman.h>

#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "common/bytes.hpp"
#include "mr/host_cache.hpp"
#include "util/mapping.hpp"

using namespace xe;
using namespace xe::mr;

namespace {

constexpr size_t kPage = 4096;

// A registration remembers which incarnation of each page it pinned.
struct Pin : Keys {
  Range range;
  Access access = Access::read;
  const Registrar* nic = nullptr;
  std::vector<uint64_t> incarnations;
};

const Pin& pin_of(const Region& region) { return static_cast<const Pin&>(*region); }

struct Machine {
  std::function<uint64_t(uintptr_t page)> incarnation = [](uintptr_t) { return 0; };
  Range read_only;
  size_t lockable = SIZE_MAX;
  std::set<const Pin*> pins;
  size_t locked = 0;
  size_t registrations = 0;
};

class FakeNic final : public Registrar {
 public:
  explicit FakeNic(Machine& machine) : machine_(machine) {}

  Result<Region> register_host(const Range& range, Access access) override {
    if (access == Access::write && range.overlaps(machine_.read_only)) return fail(EFAULT, "fault");
    if (machine_.locked + range.size() > machine_.lockable) return fail(ENOMEM, "limit");
    auto* pin = new Pin{{}, range, access, this, {}};
    for (uintptr_t page = range.start; page < range.end; page += kPage) {
      pin->incarnations.push_back(machine_.incarnation(page));
    }
    machine_.pins.insert(pin);
    machine_.locked += range.size();
    ++machine_.registrations;
    return Region(pin, [&machine = machine_](const Pin* dropped) {
      machine.pins.erase(dropped);
      machine.locked -= dropped->range.size();
      delete dropped;
    });
  }
  Result<Region> register_dmabuf(int, size_t, uint64_t) override { return fail(ENOSYS, "none"); }
  topo::Check check_dmabuf() override { return {}; }
  const std::string& driver() const override { return driver_; }

 private:
  Machine& machine_;
  std::string driver_;
};

struct FakeWatcher final : Watcher {
  bool watch(const Range& range) override { return !range.overlaps(unwatchable); }
  bool collect(const std::function<void(const Range&)>& changed) override {
    if (in_doubt) return false;
    for (const Range& range : std::exchange(changes, {})) changed(range);
    return true;
  }

  Range unwatchable;
  std::vector<Range> changes;
  bool in_doubt = false;
};

Range pages(size_t first, size_t count) { return {first * kPage, (first + count) * kPage}; }

Range range_of(const void* start, size_t size) {
  return {reinterpret_cast<uintptr_t>(start), reinterpret_cast<uintptr_t>(start) + size};
}

void run_model(unsigned seed) {
  constexpr size_t kPages = 64;
  std::mt19937 random(seed);
  std::array<uint64_t, kPages + 16> incarnations{};
  Machine machine;
  machine.incarnation = [&](uintptr_t page) { return incarnations[page / kPage]; };
  machine.read_only = pages(20, 2);
  if (seed % 2 == 0) machine.lockable = 40 * kPage;
  std::array<FakeNic, 2> nics{FakeNic(machine), FakeNic(machine)};
  auto* watcher = new FakeWatcher;
  watcher->unwatchable = pages(40, 3);
  const HostCache::Limits limits{(random() % 40) * kPage, random() % 8,
                                 seed % 3 == 0 ? 30 * kPage : UINT64_MAX};
  const size_t lockable = std::min(machine.lockable, limits.locked);
  HostCache cache(limits, std::unique_ptr<Watcher>(watcher));
  std::vector<Region> held;

  for (int step = 0; step < 500; ++step) {
    const Range range = pages(1 + random() % kPages, 1 + random() % 10);
    const unsigned action = random() % 10;
    watcher->in_doubt = random() % 20 == 0;
    if (action < 4) {
      FakeNic& nic = nics[random() % 2];
      const Access access = random() % 2 == 0 ? Access::read : Access::write;
      const auto region = cache.acquire(nic, range, access);
      if (!region) {
        const bool forbidden = access == Access::write && range.overlaps(machine.read_only);
        cr_assert(forbidden || machine.locked + range.size() > lockable, "seed %u", seed);
        cr_assert(forbidden || !held.empty(), "seed %u: idle entries were not shed", seed);
        continue;
      }
      const Pin& pin = pin_of(*region);
      cr_assert(pin.nic == &nic && pin.range.contains(range) && pin.access >= access);
      for (uintptr_t page = range.start; page < range.end; page += kPage) {
        cr_assert_eq(pin.incarnations[(page - pin.range.start) / kPage], machine.incarnation(page),
                     "seed %u: a stale page", seed);
      }
      held.push_back(*region);
    } else if (action < 8 && !held.empty()) {
      held.erase(held.begin() + random() % held.size());
    } else if (action == 8) {
      for (uintptr_t page = range.start; page < range.end; page += kPage) {
        ++incarnations[page / kPage];
        if (watcher->unwatchable.contains({page, page + kPage})) continue;
        watcher->changes.push_back({page, page + kPage});
      }
    }
    for (const Region& region : held) cr_assert(machine.pins.contains(&pin_of(region)));
    cr_assert(machine.locked <= lockable && machine.locked == cache.locked_bytes());
    if (held.empty()) {
      cr_assert_leq(machine.locked, nics.size() * limits.bytes);
      cr_assert_leq(machine.pins.size(), nics.size() * limits.entries);
    }
  }
  held.clear();
  cache.shed();
  cr_assert(machine.pins.empty());
}

// A cache over the kernel's own watcher.
struct Watched {
  static std::unique_ptr<Watcher> start() {
    auto watcher = watch_unmaps();
    if (!watcher) cr_skip_test("%s", watcher.error().cause.c_str());
    return std::move(*watcher);
  }

  // Whether acquiring the range makes a registration.
  bool misses(const void* address, size_t size) {
    const size_t before = machine.registrations;
    cr_assert(cache.acquire(nic, range_of(address, size), Access::write).has_value());
    return machine.registrations > before;
  }

  Machine machine;
  FakeNic nic{machine};
  HostCache cache{{kGiB, 100}, start()};
};

std::byte* map(void* address, size_t size, int flags = 0) {
  void* mapped =
      ::mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  cr_assert(mapped != MAP_FAILED);
  return static_cast<std::byte*>(mapped);
}

}  // namespace

Test(host_cache, agrees_with_a_model_of_memory) {
  for (unsigned seed = 0; seed < 100; ++seed) run_model(seed);
}

Test(host_cache, keeps_what_was_used_last_until_it_is_idle_or_distrusted) {
  Machine machine;
  FakeNic nic(machine);
  HostCache cache({kGiB, 2}, std::make_unique<FakeWatcher>());
  const auto before = Clock::now() - std::chrono::seconds(1);
  for (const size_t first : {10, 20, 10, 30, 10, 11}) {
    cache.acquire(nic, pages(first, first == 11 ? 1 : 4), Access::read);
  }
  cr_assert_eq(machine.registrations, 3);
  cr_assert(!cache.expire(before));
  const auto held = cache.acquire(nic, pages(10, 4), Access::read);
  cr_assert(cache.expire(Clock::now()));
  cr_assert_eq(machine.pins.size(), 1);
  cache.distrust();
  cr_assert(cache.acquire(nic, pages(10, 4), Access::read)->get() != held->get());
}

Test(host_cache, keeps_nothing_without_a_watcher) {
  Machine machine;
  FakeNic nic(machine);
  HostCache cache({kGiB, 100}, nullptr);
  cr_assert(cache.acquire(nic, pages(1, 1), Access::read).has_value());
  cr_assert(machine.pins.empty());
}

Test(unmap_watcher, sees_every_way_of_replacing_pages, .timeout = 60) {
  constexpr size_t kSize = 8 * kPage;
  Watched watched;
  std::byte* memory = map(nullptr, kSize);
  const std::vector<std::function<void()>> changes{
      [&] { ::madvise(memory + kPage, kPage, MADV_DONTNEED); },
      [&] { ::madvise(memory + kPage, kPage, MADV_FREE); },
      [&] { map(memory + 2 * kPage, kPage, MAP_FIXED); },
      [&] {
        ::munmap(memory, kSize);
        map(memory, kSize, MAP_FIXED);
      },
      [&] {
        // A part is registered, and the whole must still move as one.
        void* target = map(nullptr, kSize);
        cr_assert(::mremap(memory, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
        map(memory, kSize, MAP_FIXED);
      },
      [&] {
        // More events than the watcher can hold.
        for (int i = 0; i < 1100; ++i) ::madvise(memory + 6 * kPage, kPage, MADV_DONTNEED);
        ::madvise(memory + kPage, kPage, MADV_DONTNEED);
      },
  };
  cr_assert(watched.misses(memory + kPage, 2 * kPage));
  for (size_t i = 0; i < changes.size(); ++i) {
    cr_assert(!watched.misses(memory + kPage, 2 * kPage), "before change %zu", i);
    changes[i]();
    cr_assert(watched.misses(memory + kPage, 2 * kPage), "after change %zu", i);
  }
  ::madvise(memory + 6 * kPage, kPage, MADV_DONTNEED);
  cr_assert(!watched.misses(memory + kPage, 2 * kPage));
}

Test(unmap_watcher, shared_memory_is_not_cached, .timeout = 60) {
  Watched watched;
  const auto segment = Mapping::shared(create_segment("test", kPage)->get(), kPage);
  cr_assert(watched.misses(segment->data(), kPage));
  cr_assert(watched.misses(segment->data(), kPage));
}

// Each thread is often given the address that another is still unmapping.
Test(unmap_watcher, an_address_reused_by_another_thread_is_not_stale, .timeout = 120) {
  Watched watched;
  watched.machine.incarnation = [](uintptr_t page) { return *reinterpret_cast<uint64_t*>(page); };
  std::atomic<uint64_t> next{1};
  std::atomic<int> stale{0};
  std::mutex machine_mutex;
  const auto churn = [&] {
    for (int round = 0; round < 150; ++round) {
      const auto memory = Mapping::anonymous(kPage);
      const uint64_t own = *reinterpret_cast<uint64_t*>(memory->data()) = next++;
      const std::lock_guard lock(machine_mutex);
      const auto region =
          watched.cache.acquire(watched.nic, range_of(memory->data(), kPage), Access::read);
      if (pin_of(*region).incarnations[0] != own) ++stale;
    }
  };
  {
    const std::array<std::jthread, 3> threads{std::jthread(churn), std::jthread(churn),
                                              std::jthread(churn)};
  }
  cr_assert_eq(stale.load(), 0);
}
