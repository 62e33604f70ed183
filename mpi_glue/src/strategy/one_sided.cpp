#include "strategy/one_sided.hpp"

#include <cstring>

#include "data/combine.hpp"
#include "data/reduction.hpp"
#include "strategy/staging.hpp"

namespace xe::glue {
namespace {

constexpr const char* kOnCpu = "an accumulate on the CPU";

struct Opened {
  std::shared_ptr<Window> window;
  WindowAccess access;
};

// Has MPI check the arguments, by making its call on MPI_PROC_NULL. Returns nothing where MPI's own
// call does all there is to do.
std::optional<Opened> open(Call& call, const Target& target, Action action, const Buffer* origin,
                           const Buffer* result) {
  auto window = window_of(target.win);
  if (!window) {
    for (const Buffer* buffer : {origin, result}) {
      if (buffer != nullptr && buffer->plausible() && buffer->on_device()) refuse_device_window();
    }
    return std::nullopt;
  }
  if (!window->has_rank(target.rank)) return std::nullopt;
  const int rank = std::exchange(target.rank, MPI_PROC_NULL);
  call.call_library_now();

  const Data at_zero =
      target.count == 0 ? Data(nullptr, 0, MPI_BYTE) : Data(nullptr, target.count, target.type);
  WindowAccess access{
      rank, at_zero.moved_by(target.place * window->part(rank).unit), {action, result != nullptr}};
  if (origin != nullptr) access.origin = origin->message();
  if (result != nullptr) access.result = result->message();
  const size_t size = access.target.bytes();
  if ((access.origin && access.origin->bytes() > size) ||
      (access.result && access.result->bytes() < size)) {
    refuse(FI_ETRUNC, "the data does not fit its destination");
  }
  return Opened{std::move(window), std::move(access)};
}

void start(Call& call, const Opened& opened) {
  if (auto task = opened.window->start(opened.access)) call.complete_with(std::move(task));
}

Data data_of(const Span& span) { return {span.address, MPI_Count(span.size), MPI_BYTE}; }

void run(Window& window, const WindowAccess& access) {
  const auto task = window.start(access);
  if (!task) return;
  task->wait();
  require(task->result());
}

// A server cannot call MPI, which alone knows types such as long double. So the origin computes the
// update, and swaps it in unless the target has changed meanwhile.
void accumulate_at_origin(Window& window, const WindowAccess& access, const Data& origin,
                          MPI_Op op) {
  const size_t size = origin.bytes();
  if (origin.device() != nullptr) admit_staging(size, kOnCpu);
  const Scratch operand = scratch_on(nullptr, size);
  const Scratch old = scratch_on(nullptr, access.target.bytes());
  const Scratch payload = scratch_on(nullptr, 2 * size);
  const Span updated = payload.part({0, size});
  const Span expected = payload.part({size, size});
  pack(origin, operand);
  run(window, {access.rank, access.target, {Action::fetch, true}, {}, data_of(old)});
  do {
    for (const Span& half : {updated, expected}) std::memcpy(half.address, old.address, size);
    combine(op, access.target.shape().element, operand, updated);
    run(window, {access.rank,
                 access.target,
                 {Action::compare_and_swap, true},
                 data_of(payload),
                 data_of(old)});
  } while (std::memcmp(old.address, expected.address, size) != 0);
  if (access.result) unpack(old, *access.result);
}

}  // namespace

void put(Call& call, const Buffer& origin, const Target& target) {
  if (const auto opened = open(call, target, Action::put, &origin, nullptr)) start(call, *opened);
}

void get(Call& call, const Buffer& result, const Target& target) {
  if (const auto opened = open(call, target, Action::get, nullptr, &result)) start(call, *opened);
}

void accumulate(Call& call, const Buffer& origin, const std::optional<Buffer>& result,
                const Target& target, MPI_Op op) {
  const Action action = op == MPI_NO_OP     ? Action::fetch
                        : op == MPI_REPLACE ? Action::replace
                                            : Action::reduce;
  if (action == Action::reduce && is_supplied_half(target.type) && !window_of(target.win)) {
    refuse(EDOM, "this MPI cannot accumulate the glue's 16-bit types in a window of its own");
  }
  auto opened = open(call, target, action, action != Action::fetch ? &origin : nullptr,
                     result ? &*result : nullptr);
  if (!opened) return;
  WindowAccess& access = opened->access;
  if (action == Action::fetch && !result) return;
  if (action != Action::reduce || !access.origin || access.origin->bytes() == 0) {
    if (action == Action::reduce) access.update.action = Action::fetch;
    return start(call, *opened);
  }
  MPI_Datatype element = access.target.shape().element;
  if (element == MPI_DATATYPE_NULL) {
    refuse(FI_EINVAL, "the datatype is made of more than one predefined type");
  }
  const auto reduction = reduction_of(op, element);
  if (!reduction) return accumulate_at_origin(*opened->window, access, *access.origin, op);
  access.update.reduction = *reduction;
  start(call, *opened);
}

void compare_and_swap(Call& call, const Buffer& origin, const Buffer& compare, const Buffer& result,
                      const Target& target) {
  if (!window_of(target.win) && compare.plausible() && compare.on_device()) refuse_device_window();
  auto opened = open(call, target, Action::compare_and_swap, &origin, &result);
  if (!opened) return;
  // The request takes a copy of a payload this small.
  std::array<std::byte, sizeof(Request::payload)> both;
  size_t size = 0;
  for (const Data& data : {origin.data(), compare.data()}) {
    if (size + data.bytes() > both.size())
      refuse(FI_EINVAL, "the datatype is too large to compare");
    if (data.device() != nullptr) admit_staging(data.bytes(), kOnCpu);
    pack(data, span_of(both).part({size, data.bytes()}));
    size += data.bytes();
  }
  opened->access.origin = data_of(span_of(both).part({0, size}));
  start(call, *opened);
}

}  // namespace xe::glue
