// Serves atomics. They are atomic with respect to each other within one domain.
#include <algorithm>

#include "gpu/copy.hpp"
#include "rdm/arithmetic.hpp"
#include "rdm/target.hpp"

namespace xe::rdm {
namespace {

// `held` is the target's bytes, or a copy of them.
void apply(const wire::AtomicCall& call, std::byte* held, Bytes arguments, size_t size) {
  const std::byte* comparands = compares(call.operation) ? arguments.data() + size : nullptr;
  apply_atomic(call.datatype, call.operation, held, arguments.data(), comparands, size);
}

void conclude(Peer& peer, const wire::Header& header, const wire::AtomicCall& call,
              const Access& access, Bytes before) {
  peer.answer({.type = wire::Type::reply, .id = header.id}, {}, call.fetches ? before : Bytes());
  report_access(peer, header, FI_ATOMIC | (call.fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE),
                access);
}

// Copies device memory to the host, computes, and copies it back, while first in the domain's line.
class ServedAtomic final : public Task {
 public:
  ServedAtomic(Peer& peer, const wire::Header& header, const wire::AtomicCall& call,
               Bytes arguments, Access&& access)
      : Task(peer),
        header_(header),
        call_(call),
        arguments_(arguments.begin(), arguments.end()),
        access_(std::move(access)),
        line_(peer.shop().commons.atomic_line) {
    line_.push_back(this);
  }

  ~ServedAtomic() override { leave_line(); }  // NOLINT(bugprone-exception-escape): as for Memory.

  void advance() override {
    if (line_.front() != this) return;
    const auto done = step();
    if (done && !*done) return schedule();
    if (done) {
      conclude(peer(), header_, call_, access_, before_);
    } else {
      peer().finish(header_.id, fail(done));
    }
    leave_line();
    retire();
  }

  // It needs nothing of the peer, and ends soon by itself.
  bool on_packet(const wire::Header& /*header*/, Bytes /*payload*/) override { return false; }
  void on_lost(const Error& /*why*/) override {}

 private:
  Result<bool> step() {
    if (!copy_) {
      auto taken = peer().shop().commons.bounces.take(nullptr, access_.memory.size());
      if (!taken) return fail(taken);
      copy_ = std::move(*taken);
      if (const auto started = copy_.start_fill(access_.memory); !started) return fail(started);
    }
    if (auto done = copy_.done(); !done || !*done || !before_.empty()) return done;
    before_.assign(copy_.bytes().begin(), copy_.bytes().end());
    if (call_.operation == FI_ATOMIC_READ) return true;
    apply(call_, copy_.data(), arguments_, before_.size());
    return copy_.start_empty(access_.memory).map([] { return false; });
  }

  void leave_line() {
    if (!access_.region) return;
    copy_ = {};
    access_ = {};
    line_.erase(std::find(line_.begin(), line_.end(), this));
    if (!line_.empty()) line_.front()->schedule();
  }

  wire::Header header_;
  wire::AtomicCall call_;
  std::vector<std::byte> arguments_;
  std::vector<std::byte> before_;
  Access access_;
  Bounce copy_;
  std::deque<Task*>& line_;
};

}  // namespace

void serve_atomic(Peer& peer, const wire::Header& header, Bytes payload) {
  Bytes arguments = payload.subspan(sizeof(wire::Target));
  const auto call = take<wire::AtomicCall>(arguments).value_or(wire::AtomicCall{});
  const bool only_reads = call.operation == FI_ATOMIC_READ;
  const uint64_t rights = (only_reads ? 0 : FI_REMOTE_WRITE) | (call.fetches ? FI_REMOTE_READ : 0);
  auto access = admit_access(peer, header, payload, rights);
  if (!access) return;

  const Memory& memory = access->memory;
  const size_t size = memory.size();
  const size_t element = element_size(call.datatype, call.operation);
  const size_t arrays = compares(call.operation) ? 2 : !only_reads;
  if (element == 0 || size % element != 0 || arguments.size() != arrays * size) {
    return peer.finish(header.id,
                       fail(FI_EINVAL, "the atomic's operation, type and size disagree"));
  }

  std::array<std::byte, wire::kEagerLimit> before;
  std::array<std::byte, gpu::kMaxMappedRead> after;
  if (memory.on_host()) {
    if (call.fetches) memory.gather(before.data());
    if (size != 0) apply(call, memory.segments()[0].address, arguments, size);
    return conclude(peer, header, call, *access, {before.data(), size});
  }
  if (peer.shop().commons.atomic_line.empty() && size <= after.size() &&
      memory.gather(before.data())) {
    std::copy_n(before.data(), size, after.data());
    apply(call, after.data(), arguments, size);
    if (only_reads || memory.scatter(after.data())) {
      return conclude(peer, header, call, *access, {before.data(), size});
    }
  }
  peer.shop()
      .tasks.create<ServedAtomic>(peer, header, call, arguments, std::move(*access))
      .advance();
}

}  // namespace xe::rdm
