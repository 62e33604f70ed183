// Memory shared between two processes.
#include "gpu/fd_client.hpp"
#include "gpu/fd_server.hpp"
#include "gpu/reclaimer.hpp"
#include "support.hpp"
#include "util/async_thread.hpp"

using namespace xe;
using namespace xe::gpu;
using namespace xe::gpu::test;

namespace {

constexpr size_t kSize = 100000;

// For each seed that it is sent, frees what it shared last and shares a new pattern. For the seed
// zero it answers whether that memory now holds the pattern of zero.
void share_on_request(Pipe& pipe) {
  Buffer buffer;
  for (;;) {
    const auto seed = pipe.receive<uint32_t>();
    if (seed == 0) {
      pipe.send(read(buffer->part(64, kSize)) == pattern(kSize, 0));
      continue;
    }
    buffer.reset();
    buffer = must(allocate_exportable(*devices()[0], kSize + 64));
    write(buffer->part(64, kSize), pattern(kSize, seed));
    pipe.send(must(share(buffer->part(64, kSize))));
  }
}

SharedHandle request(Child& owner, uint32_t seed) {
  owner.pipe.send(seed);
  return owner.pipe.receive<SharedHandle>();
}

template <class Open>
auto patiently(const Open& open) {
  auto result = open();
  eventually([&] { return result || result.error().code != FI_EAGAIN || (result = open()); });
  return result;
}

Result<Span> open(const SharedHandle& handle, Device* device = nullptr, size_t size = kSize) {
  return patiently([&] { return open_shared(handle, size, device); });
}

}  // namespace

TestSuite(share, .timeout = 180);

ParameterizedTestParameters(share, reused_addresses_never_give_old_bytes) { return each_variant(); }
ParameterizedTest(const size_t* index, share, reused_addresses_never_give_old_bytes) {
  use_machine(std::string(kVariants[*index].variables) + " FI_XE_VERBS_CACHE_ENTRIES=2");
  Child owner(share_on_request);
  size_t descriptors = 0;
  for (uint32_t seed = 1; seed <= 20; ++seed) {
    const Span span = must(open(request(owner, seed)));
    cr_assert(read(span) == pattern(kSize, seed), "%s", kVariants[*index].variables);
    if (seed == 5) descriptors = open_descriptors();
  }
  cr_expect(eventually([&] { return open_descriptors() <= descriptors; }));
  cr_expect(eventually([] { return counts().live_imports == 1; }));
}

Test(share, ranges_of_one_allocation_open_at_their_offsets) {
  use_machine();
  Child owner([](Pipe& pipe) {
    const ze_app::Gpu gpu;
    const auto memory = gpu.alloc(4 * kSize);
    for (uint32_t seed = 1; seed <= 3; ++seed) {
      gpu.upload(memory.get() + seed * kSize, pattern(kSize, seed));
      pipe.send(must(share(must(query_pointer(memory.get() + seed * kSize, kSize)))));
    }
    pipe.await_close();
  });
  for (uint32_t seed = 1; seed <= 3; ++seed) {
    cr_expect(read(must(open(owner.pipe.receive<SharedHandle>()))) == pattern(kSize, seed));
  }
  cr_expect_eq(read_counter(Counter::imports), 1);
  cr_expect(owner.succeeded());
}

Test(share, ten_thousand_uses_make_one_import_and_touch_no_host_memory) {
  use_machine();
  Child owner(share_on_request);
  const SharedHandle handle = request(owner, 1);
  const Buffer target = must(allocate_exportable(*devices()[0], kSize));
  must(copy(*target, must(open(handle, devices()[0]))));
  cr_expect(counts().imports == 1 && ze_app::bytes_through_host() == 0);
  cr_expect(read_dmabuf(*target) == pattern(kSize, 1));

  must(share(*target));
  sim().reset();
  for (int i = 0; i < 10000; ++i) {
    must(open_shared(handle, kSize, devices()[0]));
    must(share(*target));
  }
  cr_expect_eq(counts().calls, 0);
  cr_expect_eq(read_counter(Counter::imports), 1);
}

Test(share, each_process_may_see_another_gpu_as_its_first) {
  use_machine("ZE_AFFINITY_MASK=0");
  Child owner(share_on_request);
  use_machine("ZE_AFFINITY_MASK=3");
  const Span span = must(open(request(owner, 1)));
  cr_expect(span.allocation->device() == devices()[0] && read(span) == pattern(kSize, 1));
  cr_expect(must(query_pointer(span.address, kSize)).allocation == span.allocation);
  write(span, pattern(kSize, 0));
  owner.pipe.send(uint32_t{0});
  cr_expect(owner.pipe.receive<bool>());
}

Test(share, bad_peer_copies_are_found_at_first_use) {
  needs_simulator("XE_SIM_PEER");
  struct Case {
    const char* machine;
    const char* phrase;
  };
  for (const Case& bad :
       {Case{"XE_SIM_PEER=none", "no peer access"}, Case{"XE_SIM_PEER=fail", "GPU"},
        Case{"XE_SIM_PEER=corrupt", "wrong bytes"},
        Case{"XE_SIM_PEER=none ZE_AFFINITY_MASK=2", "GPU"},
        Case{"XE_SIM_PEER=corrupt ZE_AFFINITY_MASK=2", "wrong bytes"}}) {
    use_machine();
    Child owner(share_on_request);
    const SharedHandle handle = request(owner, 1);
    Child user([&](Pipe& pipe) {
      use_machine(bad.machine);
      const std::string first = cause_of(open(handle, devices().back()));
      sim().reset();
      pipe.send(first.find(bad.phrase) != std::string::npos &&
                cause_of(open_shared(handle, kSize, devices().back())) == first &&
                counts().calls == 0 && counts().live_imports == 0);
    });
    cr_expect(user.pipe.receive<bool>(), "%s", bad.machine);
  }
}

Test(share, a_handle_of_this_process_needs_no_import) {
  use_machine();
  Buffer buffer = must(allocate_exportable(*devices()[0], kSize));
  const SharedHandle handle = must(share(buffer->part(10, 20)));
  cr_expect(must(open_shared(handle, 20, devices()[2])).address == buffer->address + 10);
  cr_expect_eq(counts().imports, 0);
  buffer.reset();
  expect_phrase(cause_of(open_shared(handle, 20, nullptr)), "does not share");
}

Test(share, a_stopped_owner_is_awaited_and_a_dead_one_is_an_error) {
  use_machine();
  Child owner(share_on_request);
  SharedHandle handle = request(owner, 1);
  owner.stop();
  for (int i = 0; i < 100; ++i) {
    const auto waiting = open_shared(handle, kSize, nullptr);
    cr_assert(!waiting && waiting.error().code == FI_EAGAIN);
  }
  owner.resume();
  const Span span = must(open(handle));

  handle = request(owner, 2);
  owner.stop();
  cr_assert(!open_shared(handle, kSize, nullptr));
  owner.kill();
  expect_phrase(cause_of(open(handle)), "is gone");  // While it was awaited.
  expect_phrase(cause_of(open(handle)), "is gone");  // And before.
  cr_expect(read(span) == pattern(kSize, 1));
}

Test(share, a_damaged_handle_opens_nothing_outside_its_memory) {
  use_machine();
  Child owner(share_on_request);
  const SharedHandle withdrawn = request(owner, 1);
  const SharedHandle handle = request(owner, 2);
  expect_phrase(cause_of(open(withdrawn)), "does not share");
  cr_expect(!open(SharedHandle{}) && !open_shared_segment(handle, 1));

  // Its first 32 bytes are the type, the socket, the secret and the offset.
  for (const size_t byte : {0, 8, 16, 23, 28, 31}) {
    SharedHandle damaged = handle;
    damaged.bytes[byte] ^= std::byte{0x80};
    cr_expect(!open(damaged), "byte %zu", byte);
  }
  expect_phrase(cause_of(open(handle, nullptr, kGiB)), "outside");
  cr_expect(read(must(open(handle))) == pattern(kSize, 2));
}

Test(share, another_user_is_refused) {
  if (::geteuid() != 0) cr_skip_test("becoming another user needs root");
  use_machine();
  Child other_user([](Pipe& pipe) {
    if (::setuid(65534) != 0) throw std::runtime_error("setuid");
    const auto handle = pipe.receive<SharedHandle>();
    const auto opened = patiently([&] { return open_shared_segment(handle, 100); });
    pipe.send(opened ? 0 : opened.error().code);
  });
  const SharedSegment segment = must(create_shared_segment(100));
  other_user.pipe.send(segment.handle);
  cr_expect_eq(other_user.pipe.receive<int>(), FI_EACCES);
}

Test(share, idle_imports_expire_and_held_ones_do_not) {
  use_machine("FI_XE_VERBS_CACHE_IDLE=20ms");
  Child owner(share_on_request);
  Span held = must(open(request(owner, 1)));
  must(open(request(owner, 2)));
  cr_assert(eventually([] { return counts().live_imports == 1; }));
  cr_expect(read(held) == pattern(kSize, 1));
  held = {};
  cr_expect(eventually([] { return counts().live_imports == 0; }));
}

Test(share, a_failed_import_can_be_tried_again) {
  use_machine("XE_SIM_RELEASE=26.14");
  Child owner(share_on_request);
  must(open(request(owner, 1)));
  for (const char* call : {"zeMemAllocDevice:1", "zeMemGetAllocProperties:1"}) {
    const SharedHandle handle = request(owner, 2);
    // The owner has freed what it shared before. Its revocation closes descriptors here.
    cr_assert(eventually([] { return counts().live_imports == 0; }));
    await_running_reclaim();
    size_t descriptors = 0;
    with_async_blocked([&] { descriptors = open_descriptors(); });
    sim().set("XE_SIM_FAIL", call);
    expect_phrase(cause_of(open(handle)), "out of device memory");
    cr_expect_eq(open_descriptors(), descriptors, "%s", call);
    cr_expect(read(must(open(handle))) == pattern(kSize, 2));
  }
}

Test(share, an_import_waits_for_descriptors_while_another_is_in_use) {
  use_machine();
  Child first(share_on_request);
  Child second(share_on_request);
  const Span in_use = must(open(request(first, 1)));
  const SharedHandle handle = request(second, 2);
  limit_descriptors(open_descriptors() + 20);
  std::vector<UniqueFd> hoard;
  while (hoard.emplace_back(::dup(STDERR_FILENO))) continue;
  const auto early = open_shared(handle, kSize, devices()[0]);
  hoard.clear();
  cr_expect(!early && early.error().code == FI_EAGAIN, "%s", cause_of(early).c_str());
  cr_expect(read(must(open(handle))) == pattern(kSize, 2));
}

Test(share, an_owner_out_of_descriptors_still_answers) {
  use_machine("XE_SIM_DEVICES=0");
  Child owner([](Pipe& pipe) {
    const SharedSegment segment = must(create_shared_segment(kSize));
    limit_descriptors(open_descriptors() + 4);
    std::vector<UniqueFd> hoard;
    while (hoard.emplace_back(::dup(STDERR_FILENO))) continue;
    pipe.send(segment.handle);
    pipe.await_close();
  });
  const auto handle = owner.pipe.receive<SharedHandle>();
  cr_expect(patiently([&] { return open_shared_segment(handle, kSize); }));
}

// The owner closes as soon as it has answered, which a poll in between can take for a refusal.
Test(share, an_answer_is_never_lost_to_the_close_behind_it) {
  const auto owner = std::make_shared<Cached>();
  const auto fd_export = must(FdExport::make(owner, {STDERR_FILENO}));
  const auto end = Clock::now() + std::chrono::seconds(1);
  for (size_t delivered = 0; delivered == 0 || Clock::now() < end;) {
    const auto reply = fetch_fds(fd_export->fd_key());
    if (!reply && reply.error().code != FI_EAGAIN) {
      cr_assert_fail("after %zu: %s", delivered, cause_of(reply).c_str());
    }
    delivered += reply.has_value();
  }
}

Test(share, host_segments_need_no_gpu) {
  use_machine("XE_SIM_DEVICES=0");
  Child owner([](Pipe& pipe) {
    const SharedSegment segment = must(create_shared_segment(kSize));
    pipe.send(segment.handle);
    pipe.receive<bool>();
    pipe.send(segment.memory->address[kSize - 1]);
  });
  const auto handle = owner.pipe.receive<SharedHandle>();
  cr_expect(!patiently([&] { return open_shared_segment(handle, 2 * kSize); }));
  const Buffer memory = must(patiently([&] { return open_shared_segment(handle, kSize); }));
  cr_expect(memory->address[kSize - 1] == std::byte{0});
  memory->address[kSize - 1] = std::byte{42};
  owner.pipe.send(true);
  cr_expect(owner.pipe.receive<std::byte>() == std::byte{42});
}
