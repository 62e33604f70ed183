// An operation takes the first of three paths that can serve it:
//  - the origin's CPU, on host memory that it has mapped;
//  - the provider's RMA, for a put or get of one contiguous range;
//  - a request to the target's server, with the data packed.
#include "data/shape_words.hpp"
#include "window/window.hpp"

namespace xe::glue {
namespace {

Span packed_origin(Schedule& schedule, const Data& origin) {
  if (origin.is_contiguous()) return origin.span();
  const Span packed = schedule.scratch(origin.device(), origin.bytes());
  schedule.transfer(origin, packed, Direction::pack);
  schedule.fence();
  return packed;
}

// `add_arrival` adds the step that fills the span that it is given.
void add_result(Schedule& schedule, const WindowAccess& access, auto add_arrival) {
  if (!access.result) return add_arrival(Span());
  const Data& result = *access.result;
  const size_t size = access.target.bytes();
  if (result.is_contiguous()) return add_arrival(result.span().part({0, size}));
  const Span packed = schedule.scratch(result.device(), size);
  add_arrival(packed);
  schedule.fence();
  schedule.transfer(result, packed, Direction::unpack);
}

// Returns contiguous host memory that stands for the first `size` bytes of `data`.
Scratch host_view(const std::optional<Data>& data, size_t size) {
  if (!data) return {};
  if (!data->is_contiguous() || data->device() != nullptr) return scratch_on(nullptr, size);
  return {data->span().part({0, size}), nullptr};
}

}  // namespace

std::shared_ptr<Task> Window::start(const WindowAccess& access) {
  constexpr size_t kMaxUnfinished = 1024;
  const int rank = access.rank;
  const Data& target = access.target;
  std::unique_lock lock(mutex_);
  check_epoch_for(rank);
  if (target.bytes() == 0 || (access.origin && access.origin->bytes() == 0 && !access.result)) {
    return nullptr;
  }
  if (!is_dynamic() && (reinterpret_cast<intptr_t>(target.begin()) < 0 ||
                        reinterpret_cast<intptr_t>(target.end()) > parts_[rank].size)) {
    refuse(ERANGE, "the access leaves rank {}'s window of {} bytes", rank, parts_[rank].size);
  }
  if (const Storage::Mapped memory = mapped(rank); memory.mutex != nullptr) {
    lock.unlock();
    access_mapped(access, memory);
    return nullptr;
  }

  const auto task = make_task(rank);
  if (!access.update.is_atomic() && !is_dynamic() && target.has_no_gaps()) {
    add_direct(task->schedule, access);
  } else {
    add_request(*task, access);
  }
  auto& tasks = unfinished_[rank].tasks;
  tasks.push_back(task);
  with_unfinished_.insert(rank);
  task->start_in_order();
  if (tasks.front()->is_done() || tasks.size() > kMaxUnfinished) {
    lock.unlock();
    finish_operations(rank, kMaxUnfinished);
  }
  return task;
}

void Window::access_mapped(const WindowAccess& access, const Storage::Mapped& mapped) const {
  const Data target = access.target.moved_by(reinterpret_cast<intptr_t>(mapped.address));
  if (access.update.action == Action::put) return copy(*access.origin, target);
  if (access.update.action == Action::get) return copy(target, *access.result);
  // The result may be the origin's own buffer, so the operand is always a copy in that case.
  const size_t size = access.origin ? access.origin->bytes() : 0;
  const Scratch payload =
      access.result ? scratch_on(nullptr, size) : host_view(access.origin, size);
  if (access.origin) pack(*access.origin, payload);
  const Scratch old = host_view(access.result, target.bytes());
  {
    const std::lock_guard lock(*mapped.mutex);
    update_on_host(target, access.update, payload, old);
  }
  if (access.result) unpack(old, *access.result);
}

void Window::add_direct(Schedule& schedule, const WindowAccess& access) const {
  const RemoteRange& range = schedule.keep(
      RemoteRange{parts_[access.rank].key, reinterpret_cast<uint64_t>(access.target.begin())});
  if (access.origin) {
    schedule.add(Message::put(access.rank, packed_origin(schedule, *access.origin), range));
  } else {
    add_result(schedule, access,
               [&](const Span& into) { schedule.add(Message::get(access.rank, into, range)); });
  }
}

std::shared_ptr<Executor> Window::make_task(int rank) {
  auto task = std::make_shared<Executor>(roster_, ++next_task_);
  task->talk_to(rank, Task::Role::origin);
  return task;
}

// The request is the task's first step, so that requests leave in the order of the calls. The
// caller may change all but its size.
Request& Window::add_header(Executor& task, int rank, const Update& update,
                            size_t inline_size) const {
  Request& request = task.schedule.keep(Request{.window = id_,
                                                .task = task.id(),
                                                .payload_size = inline_size,
                                                .origin = roster_->topology.rank,
                                                .update = update,
                                                .is_inline = inline_size != 0});
  task.schedule.add(
      Message::send(rank, span_of(request).part({0, request.size()}), Stream::request));
  return request;
}

void Window::add_request(Executor& task, const WindowAccess& access) {
  Schedule& schedule = task.schedule;
  const Data& target = access.target;
  const size_t size = access.origin ? access.origin->bytes() : 0;
  const bool is_inline =
      size != 0 && size <= sizeof(Request::payload) && access.origin->device() == nullptr;
  Request& request = add_header(task, access.rank, access.update, is_inline ? size : 0);
  request.payload_size = size;
  request.offset =
      reinterpret_cast<intptr_t>(target.has_no_gaps() ? target.begin() : target.base());
  request.count = target.has_no_gaps() ? target.bytes() : target.count();
  if (is_inline) {
    pack(*access.origin, span_of(request.payload));
  } else if (size != 0) {
    schedule.send(access.rank, packed_origin(schedule, *access.origin));
  }
  add_result(schedule, access,
             [&](const Span& into) { schedule.add(Message::receive(access.rank, into)); });
  if (target.has_no_gaps()) return;

  // Nothing may fail once a slot has changed, or the two ranks would disagree about it.
  auto& [slots, next] = sent_shapes_[access.rank];
  request.shape_slot = std::ranges::find(slots, target.shape_pointer()) - slots.begin();
  if (request.shape_slot != kShapeSlots) return;
  auto& words = schedule.keep(words_of(target.shape()));
  schedule.steps.insert(schedule.steps.begin() + 1,
                        Message::send(access.rank, span_of_array(words), Stream::control));
  request.shape_words = words.size();
  request.shape_slot = std::exchange(next, (next + 1) % kShapeSlots);
  slots[request.shape_slot] = target.shape_pointer();
}

}  // namespace xe::glue
