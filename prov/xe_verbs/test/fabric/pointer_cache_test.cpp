// Small host messages cost no driver query, and an address that changes hands is never mistaken.
#include <sys/mman.h>

#include <set>

#include "node.hpp"

using namespace xe::test;

namespace {

constexpr size_t kPage = 4 * kKi;
constexpr size_t kSmall = 16;

// Anonymous pages, of which `get` gives each 2 MiB's first.
class HostRange {
 public:
  static constexpr size_t kStep = 2 * kMi;
  static constexpr size_t kSteps = 64;

  HostRange()
      : start_(static_cast<uint8_t*>(::mmap(nullptr, kStep * (kSteps + 1), PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {}
  HostRange(const HostRange&) = delete;
  HostRange& operator=(const HostRange&) = delete;
  ~HostRange() { ::munmap(start_, kStep * (kSteps + 1)); }

  uint8_t* get(size_t step) const { return start_ + -address_of(start_) % kStep + step * kStep; }

 private:
  uint8_t* start_;
};

uint64_t queries_of_warm_messages() {
  Pair pair;
  Data from = pattern(kPage, 1);
  Data to(kPage);
  pair.transfer(to.data(), from.data(), kSmall);
  const uint64_t before = ze_app::counts().queries;
  for (const size_t size : {size_t{1}, kSmall, kPage}) pair.transfer(to.data(), from.data(), size);
  cr_expect(to == from);
  return ze_app::counts().queries - before;
}

void exchange_with_device(const ze_app::Gpu& gpu, Pair& pair, uint8_t* device) {
  Data host(kSmall);
  gpu.upload(device, pattern(kSmall, 2));
  pair.transfer(host.data(), device, kSmall);
  cr_expect(host == pattern(kSmall, 2));
  host = pattern(kSmall, 3);
  pair.transfer(device, host.data(), kSmall);
  cr_expect(gpu.download(device, kSmall) == host);
}

}  // namespace

TestSuite(pointer_cache, .timeout = 120);

Test(pointer_cache, saves_every_query) {
  use_machine();
  cr_expect_eq(queries_of_warm_messages(), 0);
}

Test(pointer_cache, can_be_turned_off) {
  use_machine("FI_XE_VERBS_POINTER_CACHE=0");
  cr_expect_geq(queries_of_warm_messages(), 6);
}

// The kernel fills gaps from the top, so reservations soon reach the one that the host range left.
Test(pointer_cache, forgets_pages_that_come_back_as_virtual_memory) {
  use_machine("ZE_ENABLE_PARAMETER_VALIDATION=0");
  const ze_app::Gpu gpu;
  const ze_app::PhysicalMemory physical(gpu, HostRange::kStep);
  Pair pair;
  Data other(kSmall);
  pair.transfer(other.data(), pattern(kSmall, 1).data(), kSmall);
  std::set<uint8_t*> cached;
  {
    const HostRange host;
    for (size_t step = 0; step < HostRange::kSteps; ++step) {
      pair.transfer(host.get(step), other.data(), kSmall);
      cached.insert(host.get(step));
    }
  }
  std::deque<ze_app::VirtualRange> ranges;
  while (!cached.contains(ranges.emplace_back(gpu, HostRange::kStep).data())) {
    cr_assert_lt(ranges.size(), 1000, "the driver has not reused an address");
  }
  ranges.back().map(0, HostRange::kStep, physical);
  exchange_with_device(gpu, pair, ranges.back().data());
}

// The driver knows nothing of a reserved address until it is mapped.
Test(pointer_cache, does_not_take_a_reservation_for_host_memory) {
  use_machine("ZE_ENABLE_PARAMETER_VALIDATION=0");
  const ze_app::Gpu gpu;
  const ze_app::PhysicalMemory physical(gpu, HostRange::kStep);
  Pair pair;
  ze_app::VirtualRange range(gpu, HostRange::kStep);
  Data warm(kSmall);
  pair.transfer(warm.data(), pattern(kSmall, 1).data(), kSmall);
  pair.b.receive(range.data(), kSmall, FI_ADDR_UNSPEC, 0, context_of(1));
  MUST(fi_cancel(&pair.b.ep->fid, context_of(1)));
  cr_assert_eq(pair.b.next().err, FI_ECANCELED);
  range.map(0, HostRange::kStep, physical);
  exchange_with_device(gpu, pair, range.data());
}
