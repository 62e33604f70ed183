// Cuts a direct RMA into steps, and takes each through its bounce buffer and the transport.
#include "rdm/direct_transfer.hpp"

#include <algorithm>

#include "gpu/device_allocation.hpp"
#include "gpu/query_pointer.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

using transport::AccessStart;

// The owner advances at once, so that failures are handled in the order in which they are reported.
void DirectTransfer::Step::finished(const Status& status) {
  state = moved;
  transfer.owner_.peer().ep().transfer_ended();
  if (!status) transfer.give_up(status.error());
  transfer.owner_.advance();
}

void DirectTransfer::give_up(const Error& why) {
  if (!error_) error_ = why;
}

bool DirectTransfer::is_handed_over() const {
  return begun_ == memory_.size() &&
         std::ranges::all_of(steps_, [](const Step& step) { return step.state >= Step::moving; });
}

void DirectTransfer::advance() {
  while (!error_ && begun_ < memory_.size() && begin_step() == Progress::done) {
  }
  steps_.remove_if([this](Step& step) {
    const auto progress = advance_step(step);
    if (!progress) give_up(progress.error());
    return progress != Progress::blocked;
  });
}

// Starts the next bytes in place, or opens a step that will bounce them. It also returns
// Progress::done if it has only chosen the next way to try.
Progress DirectTransfer::begin_step() {
  // Steps are limited because each in mapped virtual memory holds a descriptor and an MR.
  constexpr size_t kMaxOpenSteps = 128;
  if (steps_.size() >= kMaxOpenSteps) {
    owner_.schedule();
    return Progress::blocked;
  }
  gpu::Span span = gpu::first_mapping(memory_.run_at(begun_, transport::kMaxRemoteBuffer));
  if (bounce_ != Bouncing::none) {
    BounceCredits::Credit credit = owner_.peer().rma_bounce_credits().take(owner_);
    if (!credit) return Progress::blocked;
    span.size = std::min<size_t>(span.size, settings().chunk_size);
    Step& step = steps_.emplace_back(*this, begun_, std::move(span));
    step.state = Step::needs_buffer;
    step.credit = std::move(credit);
    begun_ += step.span.size;
    return Progress::done;
  }
  Step& step = steps_.emplace_back(*this, begun_, std::move(span));
  const AccessStart outcome = start_access(step, step.span);
  if (outcome <= AccessStart::done) {
    begun_ += step.span.size;
    return Progress::done;
  }
  steps_.pop_back();
  return outcome == AccessStart::busy ? Progress::blocked : Progress::done;
}

// Gives the step to the transport, and acts on a refusal.
AccessStart DirectTransfer::start_access(Step& step, const gpu::Span& local) {
  if (!grant_->covers(call_.target, call_.right())) {
    give_up({FI_EACCES, grant_->refusal});
    return AccessStart::refused;
  }
  transport::RemoteRegion& region = *grant_->region;
  const transport::RmaAccess access{call_.target.address - grant_->base + step.offset, call_.writes,
                                    (call_.flags & FI_MORE) != 0};
  const AccessStart outcome = local.on_host() && local.size <= transport::kMaxSmallAccess
                                  ? region.start_small(access, local.address, local.size, step)
                                  : region.start(access, local, step);
  switch (outcome) {
    case AccessStart::started:
      step.state = Step::moving;
      owner_.peer().ep().transfer_started();
      break;
    case AccessStart::done:
      step.state = Step::moved;
      break;
    case AccessStart::busy:
      owner_.schedule();
      break;
    case AccessStart::needs_bounce:
      if (step.bounce && local.on_host()) give_up(region.why());
      bounce_further(local, region.why().cause);
      break;
    case AccessStart::refused:
      give_up(region.why());
      // A bad address concerns this access alone. Any other refusal would only be repeated.
      if (region.why().code != FI_EFAULT) {
        grant_->rights = 0;
        grant_->refusal = region.why().cause;
      }
      break;
  }
  return outcome;
}

// Within a node a bounce is needed only for a region on the host, so a device buffer cannot help.
void DirectTransfer::bounce_further(const gpu::Span& refused, std::string reason) {
  const bool may_stay_on_device = bounce_ == Bouncing::none && !refused.on_host() &&
                                  memory_.size() > wire::kEagerLimit && !owner_.peer().is_local();
  bounce_ = may_stay_on_device ? Bouncing::on_device : Bouncing::on_host;
  bounce_reason_ = std::move(reason);
}

// Takes the step's bounce buffer, and for a write starts to fill it.
Status DirectTransfer::take_buffer(Step& step) {
  const gpu::Span& span = step.span;
  BouncePool& pool = owner_.peer().ep().domain().bounce_pool();
  gpu::Device* device =
      bounce_ == Bouncing::on_device && !span.on_host() ? span.allocation->device() : nullptr;
  auto taken = pool.take(device, span.size);
  if (!taken && device != nullptr) {
    bounce_further(span, taken.error().cause);
    taken = pool.take(device = nullptr, span.size);
  }
  if (!taken) return fail(taken);
  if (device != nullptr) {
    count(Counter::device_bounce_bytes, span.size);
  } else if (memory_.size() <= wire::kEagerLimit) {
    Memory(span).count_eager();
  } else if (!span.on_host() && !owner_.peer().is_local()) {
    if (auto admitted = owner_.peer().ep().admit_staging(span.size, bounce_reason_); !admitted)
      return admitted;
  }
  step.bounce = std::move(*taken);
  step.state = Step::ready;
  if (!call_.writes || (device == nullptr && read_by_cpu(step.bounce.data(), span))) return {};
  return step.bounce.start_copy_in(Memory(span));
}

// Runs a step as far as it can go. After a failure no new copy or access starts, but a running one
// is awaited.
Result<Progress> DirectTransfer::advance_step(Step& step) {
  if (step.state == Step::needs_buffer && !error_) {
    if (const Status taken = take_buffer(step); !taken) return fail(taken);
  }
  const auto copied = step.bounce.done();
  if (!copied) return fail(copied);
  if (*copied && step.state == Step::ready && !error_) {
    if (start_access(step, step.bounce.span()) == AccessStart::needs_bounce) {
      step.state = Step::needs_buffer;
    }
  }
  if (step.state == Step::moving) return Progress::blocked;
  if (*copied && (error_ || step.state == Step::copying_out)) return Progress::done;
  if (step.state == Step::moved) {
    if (call_.writes || !step.bounce) return Progress::done;
    const Memory destination(step.span);
    if (step.bounce.span().on_host() && destination.scatter(step.bounce.data())) {
      return Progress::done;
    }
    if (const Status started = step.bounce.start_copy_out(destination); !started) {
      return fail(started);
    }
    step.state = Step::copying_out;
  }
  owner_.schedule();
  return Progress::blocked;
}

}  // namespace xe::rdm
