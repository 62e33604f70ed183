// Serves peers' atomics. The CPU computes them under the domain's lock, so they are atomic with
// respect to each other within one domain, but not with respect to the application's own accesses.
#include <algorithm>

#include "gpu/copy.hpp"
#include "rdm/atomic_arithmetic.hpp"
#include "rdm/rma_target.hpp"

namespace xe::rdm {
namespace {

uint64_t rights_for(const wire::AtomicCall& call) {
  return (call.operation == FI_ATOMIC_READ ? 0 : FI_REMOTE_WRITE) |
         (call.fetches ? FI_REMOTE_READ : 0);
}

// To an endpoint's counters a fetching atomic is a read. A region's counter counts every operation
// that may change it, and OpenSHMEM sleeps on that one.
void report_atomic(Peer& peer, const wire::Header& header, const wire::AtomicCall& call,
                   size_t size, const Region* region) {
  report_access(peer, header, FI_ATOMIC | (call.fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE), size,
                region);
  if (call.fetches && call.operation != FI_ATOMIC_READ && region != nullptr &&
      region->writes != nullptr && !(header.flags & wire::kPartial)) {
    region->writes->add(true);
  }
}

// Whether the operation, its type, the target's size and the arguments agree.
bool is_consistent(const wire::AtomicCall& call, size_t size, Bytes arguments) {
  const size_t element = element_size(call.datatype, call.operation);
  const size_t arrays = compares(call.operation) ? 2 : call.operation != FI_ATOMIC_READ;
  return element != 0 && size % element == 0 && arguments.size() == arrays * size;
}

// Applies the operation to `held`, which is the target's bytes or a copy of them.
void apply(const wire::AtomicCall& call, std::byte* held, Bytes arguments, size_t size) {
  const std::byte* comparands = compares(call.operation) ? arguments.data() + size : nullptr;
  apply_atomic(call.datatype, call.operation, held, arguments.data(), comparands, size);
}

// Sends the reply, with the old values if the atomic fetches, and reports the access.
void send_reply(Peer& peer, const wire::Header& header, const wire::AtomicCall& call,
                const Access& access, Bytes before) {
  peer.send_ctrl({.type = wire::Type::reply, .id = header.id}, {}, call.fetches ? before : Bytes());
  report_atomic(peer, header, call, access.memory.size(), access.region.get());
}

// Runs an atomic on device memory that the CPU cannot reach. Once it is first in the domain's
// AtomicQueue, it copies the target to the host, computes, and copies the result back.
class AtomicTargetOp final : public Request {
 public:
  AtomicTargetOp(Peer& peer, const wire::Header& header, const wire::AtomicCall& call,
                 Bytes arguments, Access&& access)
      : Request(peer),
        header_(header),
        call_(call),
        arguments_(arguments.begin(), arguments.end()),
        access_(std::move(access)),
        queue_(peer.ep().domain().atomic_queue()) {
    queue_.push(*this);
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): as for Memory.
  ~AtomicTargetOp() override { leave_queue(); }

  void advance() override {
    if (!queue_.is_first(*this)) return;
    const auto progress = step();
    if (progress == Progress::blocked) return schedule();
    if (progress) {
      send_reply(peer(), header_, call_, access_, before_);
    } else {
      peer().send_fin(header_.id, fail(progress));
    }
    leave_queue();
    retire();
  }

  // The operation needs nothing more from the peer, and soon ends by itself.
  bool on_packet(const wire::Header& /*header*/, Bytes /*payload*/) override { return false; }
  void on_lost(const Error& /*why*/) override {}

 private:
  Result<Progress> step() {
    if (!copy_) {
      auto taken = peer().ep().domain().bounce_pool().take(nullptr, access_.memory.size());
      if (!taken) return fail(taken);
      copy_ = std::move(*taken);
      if (const auto started = copy_.start_copy_in(access_.memory); !started) return fail(started);
    }
    const auto copied = copy_.done();
    if (!copied) return fail(copied);
    if (!*copied) return Progress::blocked;
    // `before_` is filled between the two copies, so this was the copy back.
    if (!before_.empty()) return Progress::done;
    before_.assign(copy_.bytes().begin(), copy_.bytes().end());
    if (call_.operation == FI_ATOMIC_READ) return Progress::done;
    apply(call_, copy_.data(), arguments_, before_.size());
    return copy_.start_copy_out(access_.memory).map([] { return Progress::blocked; });
  }

  void leave_queue() {
    if (!access_.region) return;
    copy_ = {};
    access_ = {};
    queue_.remove(*this);
  }

  wire::Header header_;
  wire::AtomicCall call_;
  std::vector<std::byte> arguments_;
  std::vector<std::byte> before_;
  Access access_;
  Bounce copy_;
  AtomicQueue& queue_;
};

}  // namespace

bool try_serve_small_atomic(Peer& peer, const wire::Header& header, Bytes payload) {
  wire::AtomicRequest request;
  if (payload.size() < sizeof request) return false;
  std::memcpy(&request, payload.data(), sizeof request);
  payload = payload.subspan(sizeof request);
  const auto& [target, call] = request;
  if (target.size - 1 >= kMaxSmallAtomic) return false;
  const Region* region = peer.ep().domain().regions().find(target.key);
  if (region == nullptr || region->dmabuf.allocation || (rights_for(call) & ~region->access)) {
    return false;
  }
  const uint64_t offset = target.address - region->remote_base;
  std::byte* held = region->at(offset);
  if (!region->holds(offset, target.size) || !is_small_host_buffer(held, target.size) ||
      !is_consistent(call, target.size, payload)) {
    return false;
  }
  peer.ep().count_received();
  std::array<std::byte, kMaxSmallAtomic> before;
  copy_few_bytes(before.data(), held, target.size);
  apply(call, held, payload, target.size);
  peer.send_ctrl({.type = wire::Type::reply, .id = header.id}, {},
                 {before.data(), call.fetches ? target.size : 0});
  report_atomic(peer, header, call, target.size, region);
  return true;
}

void serve_atomic(Peer& peer, const wire::Header& header, Bytes payload) {
  Bytes arguments = payload.subspan(sizeof(wire::Target));
  const auto call = take<wire::AtomicCall>(arguments).value_or(wire::AtomicCall{});
  const bool only_reads = call.operation == FI_ATOMIC_READ;
  auto access = check_access(peer, header, payload, rights_for(call));
  if (!access) return;

  const Memory& memory = access->memory;
  const size_t size = memory.size();
  if (!is_consistent(call, size, arguments)) {
    return peer.send_fin(header.id,
                         fail(FI_EINVAL, "the atomic's operation, type and size disagree"));
  }

  std::array<std::byte, wire::kEagerLimit> before;
  std::array<std::byte, gpu::kMaxMappedRead> after;
  if (memory.on_host()) {
    if (call.fetches) memory.gather(before.data());
    if (size != 0) apply(call, memory.segments()[0].address, arguments, size);
    return send_reply(peer, header, call, *access, {before.data(), size});
  }
  // A small target with a CPU mapping is updated at once, unless that would overtake queued
  // atomics.
  if (peer.ep().domain().atomic_queue().empty() && size <= after.size() &&
      memory.gather(before.data())) {
    std::copy_n(before.data(), size, after.data());
    apply(call, after.data(), arguments, size);
    if (only_reads || memory.scatter(after.data())) {
      return send_reply(peer, header, call, *access, {before.data(), size});
    }
  }
  peer.ep()
      .requests()
      .create<AtomicTargetOp>(peer, header, call, arguments, std::move(*access))
      .advance();
}

}  // namespace xe::rdm
