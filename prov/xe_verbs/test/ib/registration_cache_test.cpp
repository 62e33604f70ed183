// Tests the registration cache against a model of memory, and the memory monitor against the real
// kernel.
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "common/bytes.hpp"
#include "mr/registration_cache.hpp"
#include "util/mapping.hpp"
#include "util/settings.hpp"

using namespace xe;
using namespace xe::mr;

namespace {

constexpr size_t kPage = 4096;

// A fake MR. It records which incarnation of each page it pinned, so that a stale MR can be
// detected.
struct Pin : MrKeys {
  Range range;
  Access access = Access::read;
  const Registrar* nic = nullptr;
  std::vector<uint64_t> incarnations;
};

const Pin& pin_of(const MrRef& mr_ref) { return static_cast<const Pin&>(*mr_ref); }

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

  Result<MrRef> register_host(const Range& range, Access access) override {
    if (access == Access::write && range.overlaps(machine_.read_only)) return fail(EFAULT, "fault");
    if (machine_.locked + range.size() > machine_.lockable) return fail(ENOMEM, "limit");
    auto* pin = new Pin{{}, range, access, this, {}};
    for (uintptr_t page = range.start; page < range.end; page += kPage) {
      pin->incarnations.push_back(machine_.incarnation(page));
    }
    machine_.pins.insert(pin);
    machine_.locked += range.size();
    ++machine_.registrations;
    return MrRef(pin, [&machine = machine_](const Pin* dropped) {
      machine.pins.erase(dropped);
      machine.locked -= dropped->range.size();
      delete dropped;
    });
  }
  Result<MrRef> register_dmabuf(int, size_t, uint64_t) override { return fail(ENOSYS, "none"); }
  topo::Check check_dmabuf() override { return {}; }
  Status try_transfer(gpu::Device&) override { return fail(ENOSYS, "unused"); }
  const topo::PciDevice& pci() const override { return pci_; }

 private:
  Machine& machine_;
  topo::PciDevice pci_{};
};

struct FakeMonitor final : MemoryMonitor {
  std::optional<Subscription> subscribe(const Range& needed, const Range& wanted) override {
    if (needed.overlaps(unmonitorable)) return std::nullopt;
    return Subscription{wanted.overlaps(unmonitorable) ? needed : wanted, {}};
  }
  bool is_subscribed(const Range& /*range*/) const override { return true; }
  bool collect(const std::function<void(const Range&)>& changed) override {
    if (in_doubt) return false;
    for (const Range& range : std::exchange(changes, {})) changed(range);
    return true;
  }

  Range unmonitorable;
  std::vector<Range> changes;
  bool in_doubt = false;
};

Range pages(size_t first, size_t count) { return {first * kPage, (first + count) * kPage}; }

Range range_of(const void* start, size_t size) {
  return {reinterpret_cast<uintptr_t>(start), reinterpret_cast<uintptr_t>(start) + size};
}

// Acquires, releases and remaps random ranges, and checks after each step that no MR is stale and
// no limit is exceeded.
void run_model(unsigned seed) {
  constexpr size_t kPages = 64;
  std::mt19937 random(seed);
  std::array<uint64_t, kPages + 16> incarnations{};
  Machine machine;
  machine.incarnation = [&](uintptr_t page) { return incarnations[page / kPage]; };
  machine.read_only = pages(20, 2);
  if (seed % 2 == 0) machine.lockable = 40 * kPage;
  std::array<FakeNic, 2> nics{FakeNic(machine), FakeNic(machine)};
  auto* monitor = new FakeMonitor;
  monitor->unmonitorable = pages(40, 3);
  const RegistrationCache::Limits limits{(random() % 40) * kPage, random() % 8,
                                         seed % 3 == 0 ? 30 * kPage : UINT64_MAX,
                                         kPage << seed % 5};
  const size_t lockable = std::min(machine.lockable, limits.locked);
  RegistrationCache cache(limits, std::unique_ptr<MemoryMonitor>(monitor));
  std::vector<MrRef> held;

  for (int step = 0; step < 500; ++step) {
    const Range range = pages(1 + random() % kPages, 1 + random() % 10);
    const unsigned action = random() % 10;
    monitor->in_doubt = random() % 20 == 0;
    if (action < 4) {
      FakeNic& nic = nics[random() % 2];
      const Access access = random() % 2 == 0 ? Access::read : Access::write;
      const auto mr_ref = cache.acquire(nic, range, access);
      if (!mr_ref) {
        const bool forbidden = access == Access::write && range.overlaps(machine.read_only);
        cr_assert(forbidden || machine.locked + range.size() > lockable, "seed %u", seed);
        cr_assert(forbidden || !held.empty(), "seed %u: idle entries were not evicted", seed);
        continue;
      }
      const Pin& pin = pin_of(*mr_ref);
      cr_assert(pin.nic == &nic && pin.range.contains(range) && pin.access >= access);
      for (uintptr_t page = range.start; page < range.end; page += kPage) {
        cr_assert_eq(pin.incarnations[(page - pin.range.start) / kPage], machine.incarnation(page),
                     "seed %u: a stale page", seed);
      }
      held.push_back(*mr_ref);
    } else if (action < 8 && !held.empty()) {
      held.erase(held.begin() + random() % held.size());
    } else if (action == 8) {
      for (uintptr_t page = range.start; page < range.end; page += kPage) {
        ++incarnations[page / kPage];
        if (monitor->unmonitorable.contains({page, page + kPage})) continue;
        monitor->changes.push_back({page, page + kPage});
      }
    }
    for (const MrRef& mr_ref : held) cr_assert(machine.pins.contains(&pin_of(mr_ref)));
    cr_assert(machine.locked <= lockable && machine.locked == cache.locked_bytes());
    if (held.empty()) {
      cr_assert_leq(machine.locked, nics.size() * limits.bytes);
      cr_assert_leq(machine.pins.size(), nics.size() * limits.entries);
    }
  }
  held.clear();
  cache.evict_idle();
  cr_assert(machine.pins.empty());
}

// A cache with the real userfaultfd monitor.
struct Monitored {
  explicit Monitored(uint64_t chunk = 1) : cache({kGiB, 100, UINT64_MAX, chunk}, start()) {}

  static std::unique_ptr<MemoryMonitor> start() {
    auto monitor = start_uffd_monitor();
    if (!monitor) cr_skip_test("%s", monitor.error().cause.c_str());
    return std::move(*monitor);
  }

  // Acquires the range, and returns whether that needed a new MR.
  bool misses(const void* address, size_t size) {
    const size_t before = machine.registrations;
    cr_assert(cache.acquire(nic, range_of(address, size), Access::write).has_value());
    return machine.registrations > before;
  }

  Machine machine;
  FakeNic nic{machine};
  RegistrationCache cache;
};

std::byte* map(void* address, size_t size, int flags = 0) {
  void* mapped =
      ::mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  cr_assert(mapped != MAP_FAILED);
  return static_cast<std::byte*>(mapped);
}

void attach_segment_at(void* address) {
  const int segment = ::shmget(IPC_PRIVATE, kPage, 0600);
  cr_assert(::shmat(segment, address, SHM_REMAP) == address);
  ::shmctl(segment, IPC_RMID, nullptr);
}

// Returns the share of `uses` ranges that miss, after as many others have warmed the cache.
double warm_miss_rate(size_t uses, const std::function<Range(size_t use)>& range_for) {
  Machine machine;
  FakeNic nic(machine);
  RegistrationCache cache({16 * kGiB, Settings().host_cache_entries, UINT64_MAX, 2 * kMiB},
                          std::make_unique<FakeMonitor>());
  for (size_t use = 0; use < 2 * uses; ++use) {
    if (use == uses) machine.registrations = 0;
    cr_assert(cache.acquire(nic, range_for(use), Access::write).has_value());
  }
  return double(machine.registrations) / double(uses);
}

}  // namespace

Test(registration_cache, hits_in_an_all_to_all_among_a_thousand_peers) {
  // Blocks of 16 KiB that are not aligned, in a send buffer and a receive buffer.
  const auto block = [](size_t use) { return pages(9999 + use % 2000 * 4, 5); };
  cr_assert_lt(warm_miss_rate(2000, block), 0.01);
}

Test(registration_cache, hits_under_random_access_to_a_large_heap) {
  std::mt19937 random(1);
  const auto anywhere = [&](size_t) { return pages(1 + random() % (kGiB / kPage), 16); };
  cr_assert_lt(warm_miss_rate(20000, anywhere), 0.01);
}

Test(registration_cache, agrees_with_a_model_of_memory) {
  for (unsigned seed = 0; seed < 100; ++seed) run_model(seed);
}

Test(registration_cache, keeps_what_was_used_last_until_it_is_idle_or_invalidated) {
  Machine machine;
  FakeNic nic(machine);
  RegistrationCache cache({kGiB, 2}, std::make_unique<FakeMonitor>());
  const auto before = Clock::now() - std::chrono::seconds(1);
  for (const size_t first : {10, 20, 10, 30, 10, 11}) {
    cache.acquire(nic, pages(first, first == 11 ? 1 : 4), Access::read);
  }
  cr_assert_eq(machine.registrations, 3);
  cr_assert(!cache.expire(before));
  const auto held = cache.acquire(nic, pages(10, 4), Access::read);
  cr_assert(cache.expire(Clock::now()));
  cr_assert_eq(machine.pins.size(), 1);
  cache.invalidate_all();
  cr_assert(cache.acquire(nic, pages(10, 4), Access::read)->get() != held->get());
}

Test(registration_cache, keeps_nothing_without_a_monitor) {
  Machine machine;
  FakeNic nic(machine);
  RegistrationCache cache({kGiB, 100}, nullptr);
  cr_assert(cache.acquire(nic, pages(1, 1), Access::read).has_value());
  cr_assert(machine.pins.empty());
}

Test(memory_monitor, sees_every_way_of_replacing_pages, .timeout = 60) {
  constexpr size_t kSize = 8 * kPage;
  Monitored monitored;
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
        // Only a part is registered, and the whole mapping must still move as one.
        void* target = map(nullptr, kSize);
        cr_assert(::mremap(memory, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
        map(memory, kSize, MAP_FIXED);
      },
      [&] {
        // Neither call has an event, and the miss beside it subscribes the new pages.
        attach_segment_at(memory + kPage);
        ::shmdt(memory + kPage);
        map(memory + kPage, kPage, MAP_FIXED);
        cr_assert(monitored.misses(memory + 4 * kPage, kPage));
      },
      [&] {
        // This makes more events than the monitor's ring holds.
        for (int i = 0; i < 1100; ++i) ::madvise(memory + 6 * kPage, kPage, MADV_DONTNEED);
        ::madvise(memory + kPage, kPage, MADV_DONTNEED);
      },
  };
  cr_assert(monitored.misses(memory + kPage, 2 * kPage));
  for (size_t i = 0; i < changes.size(); ++i) {
    cr_assert(!monitored.misses(memory + kPage, 2 * kPage), "before change %zu", i);
    changes[i]();
    cr_assert(monitored.misses(memory + kPage, 2 * kPage), "after change %zu", i);
  }
  ::madvise(memory + 6 * kPage, kPage, MADV_DONTNEED);
  cr_assert(!monitored.misses(memory + kPage, 2 * kPage));
}

Test(memory_monitor, sees_a_segment_attached_over_a_cached_range, .timeout = 60) {
  Monitored monitored;
  std::byte* memory = map(nullptr, 8 * kPage);
  cr_assert(monitored.misses(memory, 8 * kPage));
  // This splits the VMA, and changes no page.
  ::madvise(memory + 3 * kPage, kPage, MADV_DONTDUMP);
  cr_assert(!monitored.misses(memory, 8 * kPage));
  attach_segment_at(memory + 5 * kPage);
  cr_assert(monitored.misses(memory, 8 * kPage));
  cr_assert(monitored.misses(memory, 8 * kPage));
}

Test(memory_monitor, pins_neighbours_unless_they_were_discarded, .timeout = 60) {
  constexpr size_t kChunk = 16 * kPage;
  Monitored monitored(kChunk);
  std::byte* memory = map(nullptr, 2 * kChunk);
  memory += -reinterpret_cast<uintptr_t>(memory) % kChunk;
  cr_assert(monitored.misses(memory + kPage, kPage));
  cr_assert(!monitored.misses(memory, kChunk));
  ::madvise(memory + 9 * kPage, kPage, MADV_DONTNEED);
  cr_assert(monitored.misses(memory + kPage, kPage));
  cr_assert(monitored.misses(memory + 9 * kPage, kPage));
  cr_assert(!monitored.misses(memory + 9 * kPage, kPage));
}

Test(memory_monitor, shared_memory_is_not_cached, .timeout = 60) {
  Monitored monitored;
  const auto segment = Mapping::shared(create_segment("test", kPage)->get(), kPage);
  cr_assert(monitored.misses(segment->data(), kPage));
  cr_assert(monitored.misses(segment->data(), kPage));
}

// mmap often gives one thread the address that another is still unmapping.
Test(memory_monitor, an_address_reused_by_another_thread_is_not_stale, .timeout = 120) {
  Monitored monitored;
  monitored.machine.incarnation = [](uintptr_t page) { return *reinterpret_cast<uint64_t*>(page); };
  std::atomic<uint64_t> next{1};
  std::atomic<int> stale{0};
  std::mutex machine_mutex;
  const auto churn = [&] {
    for (int round = 0; round < 150; ++round) {
      const auto memory = Mapping::anonymous(kPage);
      const uint64_t own = *reinterpret_cast<uint64_t*>(memory->data()) = next++;
      const std::lock_guard lock(machine_mutex);
      const auto mr_ref =
          monitored.cache.acquire(monitored.nic, range_of(memory->data(), kPage), Access::read);
      if (pin_of(*mr_ref).incarnations[0] != own) ++stale;
    }
  };
  {
    const std::array<std::jthread, 3> threads{std::jthread(churn), std::jthread(churn),
                                              std::jthread(churn)};
  }
  cr_assert_eq(stale.load(), 0);
}
