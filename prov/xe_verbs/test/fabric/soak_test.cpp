// Verified messages of mixed size and kind between two processes, on several threads, with
// one-sided traffic beside them, buffers freed at random and faults injected. XE_SOAK_MESSAGES and
// XE_SOAK_SEED set the run.
#include <atomic>
#include <optional>
#include <random>
#include <thread>

#include "node.hpp"

using namespace xe::test;
using ze_app::sim;

namespace {

constexpr uint32_t kThreads = 2;
constexpr size_t kInFlight = 16;

// The totals that this process prints at the end.
struct Totals {
  std::atomic<uint64_t> messages, on_device, one_sided, bytes, frees, faults, stops;
} totals;

uint64_t number_from(const char* variable, uint64_t fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : fallback;
}

// Both ends work out a message from its stream and number.
Data message_for(uint64_t stream, uint64_t number) {
  const uint64_t mix = (stream * 0x100000001 + number) * 0x9e3779b97f4a7c15;
  const uint64_t rarity = (mix >> 20) % 2000;
  size_t most = 160;
  if (rarity < 200) most = 9 * kKi;
  if (rarity < 20) most = 70 * kKi;
  if (rarity < 1) most = 700 * kKi;
  return pattern((mix >> 40) % most, static_cast<uint32_t>(mix >> 8));
}

// Memory that the peer accesses one-sidedly: bytes to write and read, and a counter.
class Window {
 public:
  static constexpr size_t kSize = 64 * kKi;

  struct Remote {
    uint64_t address;
    uint64_t key;
  };

  Window(Node& node, Buffer::Kind kind)
      : bytes_(&gpu_, kind, kSize),
        bytes_region_(node.register_memory(bytes_.get(), kSize)),
        counter_region_(node.register_memory(&counter_, sizeof counter_)) {}

  std::array<Remote, 2> describe() {
    return {{{address_of(bytes_.get()), fi_mr_key(bytes_region_.get())},
             {address_of(&counter_), fi_mr_key(counter_region_.get())}}};
  }

 private:
  ze_app::Gpu gpu_;
  Buffer bytes_;
  uint64_t counter_ = 0;
  Owned<fid_mr> bytes_region_;
  Owned<fid_mr> counter_region_;
};

// Writes to the peer's window, reads the bytes back, and then adds one to its counter.
class OneSidedRound {
 public:
  OneSidedRound(Node& node, const std::array<Window::Remote, 2>& peer)
      : node_(node), bytes_(peer[0]), counter_(peer[1]) {}

  bool is_running() const { return step_ != Step::idle; }

  void start(std::mt19937& random) {
    written_ = pattern(1 + random() % (random() % 16 == 0 ? Window::kSize / 2 : 200), random());
    address_ = bytes_.address + random() % (Window::kSize / 2);
    step_ = Step::writing;
    node_.post([this] {
      const iovec local{written_.data(), written_.size()};
      const fi_rma_iov remote{address_, written_.size(), bytes_.key};
      const fi_msg_rma write{&local, nullptr, 1, 0, &remote, 1, this, 0};
      return fi_writemsg(node_.ep.get(), &write, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    });
  }

  void on_completed() {
    ++totals.one_sided;
    if (step_ == Step::writing) {
      step_ = Step::reading;
      read_.assign(written_.size(), 0);
      node_.post([this] {
        return fi_read(node_.ep.get(), read_.data(), read_.size(), nullptr, 0, address_, bytes_.key,
                       this);
      });
    } else if (step_ == Step::reading) {
      REQUIRE(read_ == written_);
      step_ = Step::adding;
      node_.post([this] {
        static constexpr uint64_t kOne = 1;
        return fi_fetch_atomic(node_.ep.get(), &kOne, 1, nullptr, &fetched_, nullptr, 0,
                               counter_.address, counter_.key, FI_UINT64, FI_SUM, this);
      });
    } else {
      REQUIRE(fetched_ == rounds_++);
      step_ = Step::idle;
    }
  }

 private:
  enum class Step { idle, writing, reading, adding };

  Node& node_;
  Window::Remote bytes_;
  Window::Remote counter_;
  Step step_ = Step::idle;
  uint64_t address_ = 0;
  Data written_;
  Data read_;
  uint64_t fetched_ = 0;
  uint64_t rounds_ = 0;
};

// One thread's endpoint, which sends a stream to its peer in the other process and receives one.
class Worker {
 public:
  Worker(Node& node, uint64_t sent_stream, uint64_t received_stream, uint64_t count,
         const std::array<Window::Remote, 2>& peers_window)
      : node_(node),
        one_sided_(node, peers_window),
        streams_{sent_stream, received_stream},
        count_(count),
        random_(sent_stream) {}

  void run() {
    for (size_t i = 0; i < slots_.size(); ++i) start(i);
    while (ended_ < 2 * count_ || one_sided_.is_running()) {
      const Entry entry = node_.success();
      if (entry.op_context == &one_sided_) {
        one_sided_.on_completed();
        continue;
      }
      if (!one_sided_.is_running()) one_sided_.start(random_);
      const auto index = address_of(entry.op_context);
      Slot& slot = slots_[index];
      if (index >= kInFlight) {
        REQUIRE(entry.len == slot.data.size() && slot.buffer->read(entry.len) == slot.data);
        ++totals.messages;
        totals.on_device += slot.kind >= Buffer::shared_usm;
        totals.bytes += entry.len;
      }
      ++ended_;
      start(index);
    }
  }

 private:
  struct Slot {
    std::optional<Buffer> buffer;
    Buffer::Kind kind = Buffer::host;
    Data data;
  };

  // The first kInFlight slots send, and the rest receive.
  void start(size_t index) {
    const bool receives = index >= kInFlight;
    if (started_[receives] == count_) return;
    const uint64_t number = started_[receives]++;
    Slot& slot = slots_[index];
    slot.data = message_for(streams_[receives], number);
    if (!slot.buffer || slot.buffer->size() < slot.data.size() || random_() % 64 == 0) {
      reallocate(slot);
    }
    if (receives) {
      const fi_addr_t source = random_() % 4 == 0 ? FI_ADDR_UNSPEC : 0;
      return node_.receive(slot.buffer->get(), slot.buffer->size(), source, number,
                           context_of(index));
    }
    slot.buffer->write(slot.data);
    node_.send(slot.buffer->get(), slot.data.size(), 0, number, context_of(index));
  }

  void reallocate(Slot& slot) {
    slot.kind = static_cast<Buffer::Kind>(random_() % 8 == 0 ? random_() % 5 : 0);
    const size_t size = slot.data.size() + random_() % 300;
    totals.frees += slot.buffer.has_value();
    slot.buffer.reset();
    // The injected faults fail the application's own allocations too.
    for (int tries = 0; !slot.buffer; ++tries) {
      try {
        slot.buffer.emplace(&gpu_, slot.kind, size);
      } catch (const std::runtime_error&) {
        if (tries == 100) throw;
      }
    }
  }

  Node& node_;
  OneSidedRound one_sided_;
  ze_app::Gpu gpu_;
  std::array<Slot, 2 * kInFlight> slots_;
  std::array<uint64_t, 2> streams_;
  std::array<uint64_t, 2> started_{};
  uint64_t ended_ = 0;
  uint64_t count_;
  std::mt19937 random_;
};

// Faults that the provider has to survive without an error: imports, exports and allocations that
// fail, and mappings that are refused. The other process is also stopped now and then.
void inject_faults(const std::atomic<uint32_t>& running, uint64_t seed, const Child* other) {
  std::mt19937 random(seed);
  while (running != 0) {
    const std::string nth = std::to_string(1 + random() % 3);
    sim().set("XE_SIM_FAIL",
              ((random() % 2 ? "zeMemAllocDevice:" : "zeMemGetIpcHandle:") + nth).c_str());
    sim().set("XE_SIM_MAPPINGS", random() % 4 == 0 ? "refuse" : "allow");
    const bool stops = other != nullptr && random() % 16 == 0;
    ++totals.faults;
    totals.stops += stops;
    if (stops) other->stop();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (stops) other->resume();
  }
  sim().set("XE_SIM_FAIL", "");
}

void play(Pipe& pipe, uint64_t side, const Child* other) {
  const uint64_t seed = number_from("XE_SOAK_SEED", 1);
  const uint64_t count =
      number_from("XE_SOAK_MESSAGES", over_verbs() ? 1000 : 20000) / kThreads / 2;
  std::vector<std::unique_ptr<Node>> nodes(kThreads);
  std::deque<Window> windows;
  std::vector<std::array<Window::Remote, 2>> peers_windows;
  for (auto& node : nodes) {
    // They are made on another thread, so that each is polled by its own worker alone.
    std::thread([&] { node = std::make_unique<Node>(); }).join();
    node->meet(pipe);
    pipe.send(windows.emplace_back(*node, windows.empty() ? Buffer::host : Buffer::exportable)
                  .describe());
    peers_windows.push_back(pipe.receive<std::array<Window::Remote, 2>>());
  }
  std::atomic<uint32_t> running{kThreads};
  {
    std::vector<std::jthread> workers;
    workers.reserve(kThreads);
    for (uint64_t i = 0; i < kThreads; ++i) {
      workers.emplace_back([&, i] {
        const uint64_t pair = 2 * (seed * kThreads + i);
        nodes[i]->move_here();
        Worker(*nodes[i], pair + side, pair + 1 - side, count, peers_windows[i]).run();
        poll_until([&] { return nodes[i]->traffic().pending == 0; });
        --running;
      });
    }
    inject_faults(running, seed + side, other);
  }
  for (const auto& node : nodes) {
    REQUIRE(node->traffic().sent > count && node->traffic().received >= count &&
            node->entries.empty());
  }
  std::printf(
      "soak: verified=%lu on_device=%lu one_sided=%lu bytes=%lu frees=%lu faults_set=%lu stops=%lu "
      "imports=%lu registrations=%lu staged_bytes=%lu\n",
      totals.messages.load(), totals.on_device.load(), totals.one_sided.load(), totals.bytes.load(),
      totals.frees.load(), totals.faults.load(), totals.stops.load(), nodes[0]->counted("imports"),
      nodes[0]->counted("registrations"), nodes[0]->counted("staged_bytes"));
  std::fflush(stdout);
  pipe.send(true);
  pipe.receive<bool>();
}

// A driver that pools and recycles keeps descriptors and mappings of its own for that storage.
void play_and_leak_nothing(Pipe& pipe, uint64_t side, const Child* other,
                           bool driver_keeps_storage) {
  const size_t before = open_descriptors();
  play(pipe, side, other);
  // The async thread, the fd server and the NIC keep a few descriptors for the process, and
  // the device keeps the probe buffer that peers test their copies on.
  constexpr size_t kLasting = 12;
  xe_sim_counts left{};
  const bool clean = eventually([&] {
    left = ze_app::counts();
    const bool let_go = left.live_mappings == 0 && open_descriptors() <= before + kLasting;
    return left.live_allocations <= 1 && left.live_imports + left.pending == 0 &&
           (let_go || driver_keeps_storage);
  });
  if (clean) return;
  std::fprintf(stderr, "left: %lu allocations, %lu imports, %lu mappings, %zu descriptors\n",
               left.live_allocations, left.live_imports, left.live_mappings,
               open_descriptors() - before);
  REQUIRE(clean);
}

void soak(const std::string& profile, bool driver_keeps_storage) {
  use_machine(profile + " FI_XE_VERBS_CACHE_IDLE=200ms FI_XE_VERBS_CACHE_ENTRIES=16" +
              " FI_XE_VERBS_CHUNK_SIZE=128k FI_XE_VERBS_EAGER_CREDIT=48k");
  Child child([&](Pipe& pipe) { play_and_leak_nothing(pipe, 0, nullptr, driver_keeps_storage); });
  play_and_leak_nothing(child.pipe, 1, &child, driver_keeps_storage);
  cr_expect(child.succeeded());
}

}  // namespace

Test(soak, on_max) { soak("XE_SIM_PROFILE=max", false); }
Test(soak, on_battlemage) { soak("XE_SIM_PROFILE=battlemage", true); }
Test(soak, on_a_driver_that_only_compresses) {
  soak("XE_SIM_PROFILE=battlemage XE_SIM_POOLING=0 XE_SIM_RECYCLING=0", false);
}

// All the threads use one endpoint and one queue.
Test(soak, eight_threads_share_an_endpoint) {
  use_machine("XE_SIM_PROFILE=battlemage");
  Node node({.hints = [](fi_info& hints) { hints.domain_attr->threading = FI_THREAD_SAFE; },
             .wait = FI_WAIT_UNSPEC});
  node.insert(node.name());
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (uint32_t tag = 0; tag < 8; ++tag) {
    threads.emplace_back([&node, tag] {
      const ze_app::Gpu gpu;
      for (uint32_t round = 0; round < (over_verbs() ? 3 : 20); ++round) {
        const Data data = pattern(100 + 3000 * round, tag + 8 * round);
        Buffer from(&gpu, Buffer::device, data.size());
        Buffer to(&gpu, Buffer::device, data.size());
        from.write(data);
        std::atomic<int> ends{0};
        node.receive(to.get(), data.size(), 0, tag, &ends);
        node.send(from.get(), data.size(), 0, tag, &ends);
        while (ends < 2) {
          fi_cq_tagged_entry entry{};
          const ssize_t got = fi_cq_sread(node.cq.get(), &entry, 1, nullptr, 1);
          REQUIRE(got != -FI_EAVAIL);
          if (got == 1) ++*static_cast<std::atomic<int>*>(entry.op_context);
        }
        REQUIRE(to.read() == data);
      }
    });
  }
  threads.clear();
  cr_expect_eq(ze_app::counts().violations, 0);
}
