// Copies, under threads and faults, and the table that offers them to applications.
#include <rdma/fi_ext_xe_verbs.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "support.hpp"

using namespace xe;
using namespace xe::gpu;
using namespace xe::gpu::test;

namespace {

const fi_xe_verbs_process_ops& ops() { return *fi_xe_verbs_get_process_ops(); }

int copy_through_ops(void* to, const void* from, size_t size) {
  fi_xe_verbs_work* work = nullptr;
  int result = ops().copy(to, from, size, &work);
  if (result == 0) eventually([&] { return (result = ops().test(work)) != -FI_EAGAIN; });
  return result;
}

// Most of what the layer does: it fails, or every byte is right.
Status journey(uint8_t* first, uint8_t* second, uint32_t seed) {
  constexpr size_t kSize = 20000;
  const Data data = pattern(kSize, seed);
  Data result(kSize);
  const auto from = query_pointer(first, kSize);
  if (!from) return fail(from);
  const auto to = query_pointer(second, kSize);
  if (!to) return fail(to);
  const auto bounce = allocate_exportable(*from->allocation->device(), kSize);
  if (!bounce) return fail(bounce);
  const auto handle = share(**bounce);
  if (!handle) return fail(handle);
  const auto opened = open_shared(*handle, kSize, nullptr);
  if (!opened) return fail(opened);

  Status done = copy(*from, host_span(data.data(), kSize));
  if (done) done = copy(**bounce, *from);
  if (done) done = copy(*to, *opened);
  if (done) done = copy(host_span(result.data(), kSize), *to);
  if (!done) return done;
  if (result != data || (to->allocation->dmabuf() && read_dmabuf(*to) != data)) {
    throw std::runtime_error("wrong bytes");
  }
  return {};
}

}  // namespace

TestSuite(copy, .timeout = 180);

Test(copy, every_pair_of_kinds) {
  use_machine();
  const ze_app::Gpu near;
  const ze_app::Gpu far(2);
  for (const size_t size : {8UL, 300UL, 100000UL}) {
    Data plain(size);
    const std::array owned{near.alloc(size, ze_app::Kind::host), near.alloc(size), far.alloc(size),
                           near.alloc(size, ze_app::Kind::shared)};
    const std::array all{plain.data(), owned[0].get(), owned[1].get(), owned[2].get(),
                         owned[3].get()};
    const auto gpu_for = [&](const void* p) -> auto& { return p == all[3] ? far : near; };
    uint32_t seed = 0;
    for (uint8_t* from : all) {
      for (uint8_t* to : all) {
        if (to == from) continue;
        gpu_for(from).upload(from, pattern(size, ++seed));
        cr_assert_eq(copy_through_ops(to, from, size), 0, "%s", ops().last_error());
        cr_assert(gpu_for(to).download(to, size) == pattern(size, seed), "pair %u", seed);
      }
    }
  }
  cr_expect_eq(read_counter(Counter::staged_bytes), 0);
}

Test(copy, is_asynchronous_and_reuses_its_events) {
  use_machine("XE_SIM_COMPLETION=held");
  constexpr size_t kCopies = 100;
  constexpr size_t kSize = 1000;
  const Buffer device = must(allocate_exportable(*devices()[0], kCopies * kSize));
  uint64_t objects = 0;
  for (uint32_t round = 0; round < 3; ++round) {
    const Data data = pattern(device->size, round);
    std::vector<std::unique_ptr<Work>> works(kCopies);
    for (size_t i = 0; i < kCopies; ++i) {
      works[i] =
          must(start_copy(device->part(i * kSize, kSize), host_span(&data[i * kSize], kSize)));
    }
    cr_assert(!must(works[0]->done()) && counts().pending == kCopies);
    works.clear();
    cr_assert(counts().pending == 0 && read_dmabuf(*device) == data);
    if (round == 0) objects = counts().live_objects;
  }
  cr_expect_eq(counts().live_objects, objects);
  cr_expect_eq(read_counter(Counter::device_copies), 3 * kCopies);
}

Test(copy, eight_threads_share_the_lists_and_caches) {
  use_machine(
      "XE_SIM_POOLING=1 XE_SIM_RECYCLING=1 FI_XE_VERBS_CACHE_ENTRIES=1 "
      "FI_XE_VERBS_CACHE_IDLE=10ms");
  ze_app::driver();
  std::atomic<int> failures{0};
  std::array<std::thread, 8> threads;
  for (uint32_t t = 0; t < threads.size(); ++t) {
    threads[t] = std::thread([&, t] {
      const ze_app::Gpu one(t % 2);
      const ze_app::Gpu other(2 - t % 3);
      for (uint32_t round = 0; round < 20; ++round) {
        const auto first = one.alloc(20000);
        const auto second = other.alloc(round % 2 ? 20000 : 3 * kMiB);
        if (!journey(first.get(), second.get(), t * 100 + round)) ++failures;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  cr_expect_eq(failures.load(), 0);
  cr_expect_eq(counts().violations, 0);
}

// It makes more copies than one of the driver's command buffers holds.
void expect_each_copy_to_run_once(const std::string& machine) {
  use_machine(machine);
  constexpr size_t kSize = 4 * kKiB;
  constexpr int kCopies = 15'000;
  const ze_app::Gpu gpu;
  const std::array owned{gpu.alloc(kSize), gpu.alloc(kSize), gpu.alloc(kSize)};
  const auto span = [&](size_t index) { return must(query_pointer(owned[index].get(), kSize)); };
  const Span source = span(0);
  const Span first_target = span(1);
  const Span later_target = span(2);
  gpu.upload(source.address, pattern(kSize, 1));
  must(copy(first_target, source));
  gpu.upload(source.address, pattern(kSize, 2));
  // Several run at a time, so that a list has commands in flight whenever it is replaced.
  std::array<std::unique_ptr<Work>, 7> running;
  for (int i = 0; i < kCopies; ++i) {
    auto& work = running[i % running.size()];
    if (work) must(work->wait());
    work = must(start_copy(later_target, source));
  }
  for (const auto& work : running) must(work->wait());
  cr_expect(gpu.download(first_target.address, kSize) == pattern(kSize, 1));
  cr_expect(gpu.download(later_target.address, kSize) == pattern(kSize, 2));
}

Test(copy, each_runs_once) { expect_each_copy_to_run_once(""); }
Test(copy, each_runs_once_on_an_old_driver) {
  expect_each_copy_to_run_once("XE_SIM_RELEASE=22.43");
  cr_expect_lt(counts().live_objects, 40, "replaced lists must be destroyed");
}

void expect_errors_from_lost_device(const std::string& machine) {
  use_machine("XE_SIM_COMPLETION=held " + machine);
  const Buffer device = must(allocate_exportable(*devices()[0], 1000));
  const Data data(1000);
  const auto polled = must(start_copy(*device, host_span(data.data(), 1000)));
  const auto awaited = must(start_copy(*device, host_span(data.data(), 1000)));
  sim().set("XE_SIM_LOSE_DEVICE", "0");
  cr_assert(eventually([&] { return polled->done() != false; }), "polling never ends");
  expect_phrase(cause_of(polled->done()), "GPU was lost");
  expect_phrase(cause_of(awaited->wait()), "GPU was lost");
  expect_phrase(cause_of(copy(*device, host_span(data.data(), 1000))), "GPU was lost");
  cr_expect(must(query_pointer(data.data(), 1000)).on_host());
}

Test(copy, a_lost_device_is_an_error) { expect_errors_from_lost_device(""); }
Test(copy, a_lost_device_is_an_error_where_the_driver_has_no_status) {
  expect_errors_from_lost_device("XE_SIM_RELEASE=22.43");
}

Test(copy, a_refused_append_names_the_lost_device) {
  keep_copies_on_the_gpu();
  use_machine();
  const Buffer device = must(allocate_exportable(*devices()[0], 1000));
  const Data data(1000);
  write(*device, data);
  sim().set("XE_SIM_LOSE_DEVICE", "0");
  expect_phrase(cause_of(copy(*device, host_span(data.data(), 1000))), "GPU was lost");
}

Test(copy, without_working_peer_access_it_is_staged_and_counted) {
  needs_simulator("XE_SIM_PEER");
  constexpr size_t kSize = 9 * kMiB;
  for (const char* peer : {"none", "fail", "corrupt"}) {
    Child child([&](Pipe& pipe) {
      use_machine(std::string("XE_SIM_PEER=") + peer);
      const Buffer from = must(allocate_exportable(*devices()[0], kSize));
      const Buffer to = must(allocate_exportable(*devices()[2], kSize));
      const Data data = pattern(kSize, 4);
      write(*from, data);
      must(copy(*to, *from));
      pipe.send(read_dmabuf(*to) == data && read_counter(Counter::staged_bytes) == kSize &&
                !open_shared(must(share(*from)), kSize, devices()[2]));
    });
    cr_expect(child.pipe.receive<bool>(), "%s", peer);
  }
}

Test(copy, staging_never_refuses_a_relay) {
  use_machine("XE_SIM_PEER=corrupt FI_XE_VERBS_STAGING=never");
  const Buffer from = must(allocate_exportable(*devices()[0], kMiB));
  const Buffer to = must(allocate_exportable(*devices()[2], kMiB));
  expect_phrase(cause_of(copy(*to, *from)), "wrong bytes");
}

Test(copy, two_drivers_have_a_context_each) {
  needs_simulator("a second driver");
  const auto second = std::filesystem::path(XE_SIM_DRIVER_PATH)
                          .replace_filename("second-" + std::to_string(::getpid()) + ".so");
  std::filesystem::copy_file(XE_SIM_DRIVER_PATH, second);
  use_machine("XE_SIM_PROFILE=battlemage");
  ::setenv("ZE_ENABLE_ALT_DRIVERS", (XE_SIM_DRIVER_PATH "," + second.string()).c_str(), 1);
  const size_t found = devices().size();
  std::filesystem::remove(second);
  cr_assert_eq(found, 2);
  cr_assert(&devices()[0]->driver() != &devices()[1]->driver());

  // Both copies of the driver hand out the same addresses.
  must(allocate_exportable(*devices()[1], kMiB));
  const Buffer memory = must(allocate_exportable(*devices()[1], kMiB));
  const Span span = must(query_pointer(memory->address, kMiB));
  cr_expect(span.allocation->device() == devices()[1]);
  write(span, pattern(kMiB, 5));
  cr_expect(read_dmabuf(span) == pattern(kMiB, 5));

  // With two drivers the loader wraps handles, which Intel's extensions must not be given.
  const ze_app::Gpu gpu;
  const auto compressed = gpu.alloc(4 * kMiB);
  expect_phrase(cause_of(must(query_pointer(compressed.get(), 1)).allocation->dmabuf()),
                "is compressed");
  must(allocate_pinned(kMiB));
  cr_expect_eq(counts().violations, 0);
}

// In a fresh process each time, since most calls are made only once.
Test(copy, survives_the_failure_of_each_driver_call_in_turn) {
  needs_simulator("XE_SIM_FAIL");
  for (const char* machine : {"XE_SIM_PROFILE=max", "XE_SIM_PROFILE=battlemage XE_SIM_DEVICES=2"}) {
    uint64_t failing = 1;
    for (bool reached = true; reached; ++failing) {
      Child child([&](Pipe& pipe) {
        use_machine(std::string("XE_SIM_COMPLETION=eager ") + machine);
        const ze_app::Gpu one;
        const ze_app::Gpu other(ze_app::devices().back());
        const auto first = one.alloc(20000);
        const auto second = other.alloc(20000);
        present();
        sim().reset();
        sim().set("XE_SIM_FAIL", fmt::format("*:{}", failing).c_str());
        const Status faulty = journey(first.get(), second.get(), 1);
        pipe.send(counts().calls >= failing);
        sim().set("XE_SIM_FAIL", "");
        if (!faulty && faulty.error().cause.empty()) throw std::runtime_error("no cause");
        must(journey(first.get(), second.get(), 2));
        must(must(query_pointer(second.get(), 1)).allocation->dmabuf());
      });
      reached = child.pipe.receive<bool>();
      cr_assert(child.succeeded(), "%s, call %lu", machine, failing);
    }
    cr_expect_gt(failing, 60);
  }
}

Test(copy, makes_no_driver_call_once_the_process_exits) {
  Child child([](Pipe&) {
    use_machine();
    static Buffer buffer;
    static const xe_sim_control* control = nullptr;
    // Registered before Level Zero starts, so it runs after the driver's own handlers.
    std::atexit([] {
      const uint64_t before = control->calls("zeMemFree");
      int plain = 0;
      const bool refused = !copy(*buffer, host_span(&plain, sizeof plain));
      buffer.reset();
      const auto host = query_pointer(&plain, sizeof plain);
      if (!refused || !host || control->calls("zeMemFree") != before) ::_exit(1);
    });
    buffer = must(allocate_exportable(*devices()[0], 100));
    must(map_alias(must(query_pointer(buffer->address, 100))));
    control = &sim();
  });
  cr_expect(child.succeeded());
}

Test(copy, process_ops_allocate_map_and_free) {
  use_machine("XE_SIM_PROFILE=battlemage");
  cr_assert_eq(ops().device_count(), 1);
  cr_expect(ops().device_at(1) == nullptr && ops().device_at(-1) == nullptr);
  const ze_app::Gpu gpu;
  fi_xe_verbs_device* device = ops().device_of_handle(gpu.device());
  cr_assert(device == ops().device_at(0));

  void* memory = nullptr;
  void* alias = nullptr;
  fi_xe_verbs_hold* hold = nullptr;
  cr_assert_eq(ops().allocate(device, 5000, &memory), 0);
  cr_assert_eq(ops().map(memory, 5000, &alias, &hold), 0, "%s", ops().last_error());
  std::memcpy(alias, pattern(5000, 6).data(), 5000);
  ops().flush(alias, 5000);
  cr_expect(gpu.download(memory, 5000) == pattern(5000, 6));
  fi_xe_verbs_pointer pointer{};
  cr_assert_eq(ops().classify(alias, &pointer), 0);
  cr_expect(pointer.kind == FI_XE_VERBS_DEVICE && pointer.device == device);

  cr_expect_eq(ops().free(memory), 0);
  cr_expect_eq(ops().free(memory), -FI_ENOENT);
  cr_expect_eq(counts().live_allocations, 1);
  ops().release(hold);
  cr_expect_eq(counts().live_allocations, 0);

  const auto compressed = gpu.alloc(5000);
  cr_expect_eq(ops().map(compressed.get(), 5000, &alias, &hold), -FI_EOPNOTSUPP);
  expect_phrase(ops().last_error(), "compressed");
}

Test(copy, process_ops_name_what_they_refuse) {
  use_machine();
  uint64_t value = 1;
  cr_expect(ops().read_counter("exports", &value) == 0 && value == 0);
  cr_expect_eq(ops().read_counter("nonsense", &value), -FI_ENOENT);
  expect_phrase(ops().last_error(), "nonsense");

  const std::array<uint32_t, 8> garbage{};
  fi_xe_verbs_launch launch{garbage.data(), sizeof garbage, "absent", nullptr, 0, 1, 1};
  fi_xe_verbs_work* work = nullptr;
  cr_expect_lt(ops().launch(ops().device_at(0), &launch, &work), 0);
  expect_phrase(ops().last_error(), "kernel absent");
  cr_expect_eq(ops().launch(nullptr, &launch, &work), -FI_EINVAL);
  void* memory = nullptr;
  cr_expect_lt(ops().allocate(ops().device_at(0), size_t{1} << 50, &memory), 0);
}
