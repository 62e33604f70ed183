#include "window/exposure.hpp"

#include <algorithm>

#include "data/accounting.hpp"
#include "data/combine.hpp"
#include "data/shape_words.hpp"
#include "engine/task.hpp"

namespace xe::glue {
namespace {

// Whether the target's GPU can make the update. Otherwise the target passes through the host.
bool runs_on_device(const Update& update, Device* device) {
  return device != nullptr && update.action != Action::compare_and_swap &&
         (update.action != Action::reduce || can_compute(device, update.reduction));
}

}  // namespace

void Exposure::attach(const void* address, size_t size) {
  memory_.emplace(static_cast<const std::byte*>(address), size);
}

void Exposure::detach(const void* address) {
  const auto found = memory_.find(static_cast<const std::byte*>(address));
  if (found != memory_.end()) memory_.erase(found);
}

// The bytes may run on from one attached range into the next.
bool Exposure::holds(const std::byte* address, size_t size) const {
  const std::byte* end = offset_by(address, size);
  for (auto range = memory_.upper_bound(address); range != memory_.begin();) {
    --range;
    const std::byte* covered = offset_by(range->first, range->second);
    if (covered > address) return covered >= end || holds(covered, end - covered);
  }
  return false;
}

Data Exposure::target_of(const Request& request, const ShapePointer& shape) const {
  if (!shape) refuse(FI_EIO, "the target's datatype did not arrive");
  Data target(offset_by(base_, request.offset), request.count, shape);
  if (holds(target.begin(), target.end() - target.begin())) return target;
  target.each_run(target.bytes(), [&](const std::byte* run, size_t length) {
    if (!holds(run, length)) refuse(ERANGE, "the access leaves the window's attached memory");
  });
  return target;
}

// If anything here fails, the steps still take the payload and answer, with the cause.
void Exposure::serve_access(Schedule& schedule, Request& request, const ShapePointer& shape) {
  const Update& update = request.update;
  Span payload{request.payload.data(), request.payload_size};
  Span reply;
  bool receives = !request.is_inline;
  Status built = attempt([&] {
    const Data target = target_of(request, shape);
    if (update.action == Action::put && target.is_contiguous() && receives) {
      payload = target.span().part(payload.range());
    } else if (receives) {
      const bool on_device = runs_on_device(update, target.device());
      payload = schedule.scratch(on_device ? target.device() : nullptr, payload.size);
    }
    if (std::exchange(receives, false)) schedule.receive(request.origin, payload);
    schedule.fence();
    reply = add_access(schedule, target, update, payload);
  });
  if (!built) schedule.status = std::move(built);
  if (receives) schedule.receive(request.origin, payload);
  schedule.fence();
  schedule.add(Message::send(request.origin, reply));
}

// Returns what the reply carries.
Span Exposure::add_access(Schedule& schedule, const Data& target, const Update& update,
                          Span payload) {
  Device* device = target.device();
  if (update.action == Action::get && target.is_contiguous()) return target.span();
  const bool on_device = runs_on_device(update, device);
  const Span old =
      schedule.scratch(on_device ? device : nullptr, update.fetches ? target.bytes() : 0);
  if (device == nullptr && update.is_atomic()) {
    schedule.call([=, this](Task& task) {
      bool locked = false;
      task.unless_failed([&] {
        // A device update's target may have parts on the host too.
        if (device_is_updating_) return;
        const std::unique_lock lock(mutex_, std::try_to_lock);
        locked = lock.owns_lock();
        if (locked) update_on_host(target, update, payload, old);
      });
      return locked || task.has_failed();
    });
    return old;
  }
  if (on_device && payload.device == nullptr && payload.size != 0) {
    const Span inline_payload = std::exchange(payload, schedule.scratch(device, payload.size));
    schedule.copy(payload, inline_payload);
    schedule.fence();
  }
  if (update.action == Action::get) {
    schedule.transfer(target, old, Direction::pack);
  } else if (update.action == Action::put) {
    schedule.transfer(target, payload, Direction::unpack);
  } else {
    schedule.call([this](Task&) { return !std::exchange(device_is_updating_, true); });
    add_device_update(schedule, target, update, payload, old);
    schedule.fence();
    schedule.call([this](Task&) { return std::exchange(device_is_updating_, false); });
  }
  return old;
}

void Exposure::add_device_update(Schedule& schedule, const Data& target, const Update& update,
                                 Span payload, const Span& old) {
  Device* device = target.device();
  const size_t size = update.operand_size(payload.size);
  const bool on_device = runs_on_device(update, device);
  // `packed` is the target itself where kernels and copies can take that.
  const bool in_place =
      target.is_contiguous() &&
      (update.action != Action::reduce || is_aligned(target.begin(), update.reduction.type));
  const Span packed = in_place ? target.span() : schedule.scratch(device, target.bytes());
  if (!in_place) schedule.transfer(target, packed, Direction::pack);
  schedule.fence();
  if (on_device && update.fetches) schedule.copy(old, packed);
  schedule.fence();
  const Span updated = packed.part({0, size});
  if (!on_device) {
    const Span copy = schedule.scratch(nullptr, packed.size);
    schedule.add(
        step::Count{copy.size, reason_unless_small(copy.size, "an accumulate on the CPU")});
    schedule.copy(copy, packed);
    schedule.fence();
    schedule.call([=](Task& task) {
      task.unless_failed([&] {
        update_on_host({copy.address, MPI_Count(copy.size), byte_shape()}, update, payload, old);
      });
      return true;
    });
    schedule.copy(updated, copy.part({0, size}));
  } else if (update.action == Action::reduce) {
    schedule.reduction = update.reduction;
    schedule.reduce(std::array{payload, updated}, updated);
  } else {
    schedule.copy(updated, payload);
  }
  schedule.fence();
  if (!in_place) schedule.transfer(target, updated, Direction::unpack);
}

// Locks are granted in the order of their requests. But a shared one that has waited for long goes
// ahead of exclusive ones that only wait: two ranks in MPI_Win_lock_all could otherwise each hold
// what keeps the other's turn from coming. A lock whose holder has died is never released.
bool Exposure::may_hold(const Lock& lock) const {
  constexpr std::chrono::milliseconds kPatience{20};
  bool keeps_order = lock.exclusive || std::chrono::steady_clock::now() - lock.since < kPatience;
  bool is_free = true;
  for (const Lock& other : locks_) {
    keeps_order = keeps_order && &other != &lock;
    if (!(other.held || keeps_order) || !(other.exclusive || lock.exclusive)) continue;
    is_free = false;
    if (glue_ops().check_peer(engine_endpoint(), roster_->addresses[other.origin]) != 0) {
      refuse(FI_ECONNRESET, "rank {} was lost while it held the lock", other.origin);
    }
  }
  return is_free;
}

void Exposure::serve_lock(Schedule& schedule, int origin, bool exclusive) {
  const auto lock =
      locks_.insert(locks_.end(), {origin, exclusive, false, std::chrono::steady_clock::now()});
  schedule.call([this, lock](Task& task) {
    task.unless_failed([&] { lock->held = may_hold(*lock); });
    if (!task.has_failed()) return lock->held;
    locks_.erase(lock);
    return true;
  });
  schedule.add(Message::send(origin, {}));
}

void Exposure::unlock(int origin) {
  const auto held = std::ranges::find(locks_, origin, &Lock::origin);
  if (held != locks_.end()) locks_.erase(held);
}

}  // namespace xe::glue
