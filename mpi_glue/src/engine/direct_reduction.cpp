#include "engine/direct_reduction.hpp"

#include <boost/container/static_vector.hpp>

namespace xe::glue {

DirectReduction::DirectReduction(Task& task, const step::DirectReduce& step,
                                 kernels::Reduction reduction)
    : task_(task),
      step_(step),
      reduction_(reduction),
      members_(task.roster().topology.local_ranks().size()),
      own_(members_[task.roster().topology.index()]) {
  Offer& offer = own_.offer;
  offer.size = step.input.size;
  offer.has_output = step.output.size != 0;
  offer.declines = task.has_failed() || step.input.device == nullptr ||
                   !share(step.input, offer.input) ||
                   (offer.has_output && !share(step.output, offer.output));
  exports_ = holds_.size();
  exchange(&Member::offer, offer.declines ? 1 : sizeof offer, Stream::control);
}

bool DirectReduction::share(const Span& buffer, fi_xe_verbs_handle& handle) {
  fi_xe_verbs_hold* hold = nullptr;
  if (ops().share(buffer.address, buffer.size, &handle, &hold) != 0) return false;
  holds_.emplace_back(hold);
  return true;
}

template <class Field>
void DirectReduction::exchange(Field Member::*field, size_t size, Stream stream) {
  const int* rank = task_.roster().topology.local_ranks().data();
  for (Member& member : members_) {
    const int peer = *rank++;
    if (&member == &own_) continue;
    const Span room = size != 0 ? span_of(member.*field) : Span();
    task_.post(member.sent = Message::send(peer, span_of(own_.*field).part({0, size}), stream));
    task_.post(member.received = Message::receive(peer, room, stream));
  }
}

// Returns false while a descriptor is on its way.
bool DirectReduction::open_all() {
  bool waits = false;
  const auto open = [&](const fi_xe_verbs_handle& handle, void*& address) {
    if (address != nullptr || !own_.opened_all) return;
    fi_xe_verbs_hold* hold = nullptr;
    const int code = ops().open(&handle, step_.input.size, step_.input.device, &address, &hold);
    if (code == 0) holds_.emplace_back(hold);
    waits = waits || code == -FI_EAGAIN;
    own_.opened_all = code == 0 || code == -FI_EAGAIN;
  };
  own_.opened_all = own_.opened_all && !task_.has_failed();
  for (Member& member : members_) {
    if (&member == &own_ || step_.share.size == 0) continue;
    open(member.offer.input, member.input);
    if (member.offer.has_output) open(member.offer.output, member.output);
  }
  return !waits || !own_.opened_all;
}

// Only this rank touches its share of any buffer, so the inputs may be the outputs.
void DirectReduction::start_kernel() {
  if (step_.share.size == 0) return;
  own_.input = step_.input.address;
  boost::container::static_vector<const void*, kernels::kMaxInputs> inputs;
  boost::container::static_vector<void*, kernels::kMaxInputs> results;
  if (step_.result.size != 0) results.push_back(step_.result.address);
  for (const Member& member : members_) {
    inputs.push_back(offset_by(member.input, step_.share.offset));
    if (member.output != nullptr) results.push_back(offset_by(member.output, step_.share.offset));
  }
  task_.work().add(require(kernels::reduce(
      ops(), step_.input.device, reduction_, {inputs.data(), inputs.size()},
      {results.data(), results.size()}, step_.share.size / size_of(reduction_.type))));
  const size_t own_buffers = 1 + (step_.result.size != 0 ? 1 : 0);
  glue_ops().count_ipc((inputs.size() + results.size() - own_buffers) * step_.share.size);
}

DirectReduction::Outcome DirectReduction::advance() {
  const auto declined_if = [this](auto&& objects) {
    const bool declined = std::any_of(members_.begin(), members_.end(), objects);
    if (declined) holds_.clear();
    return declined;
  };
  if (own_.offer.declines) return Outcome::declined;
  while (task_.is_settled()) {
    switch (phase_) {
      case Phase::offering:
        if (declined_if([this](const Member& member) {
              const Offer& offer = member.offer;
              return offer.declines || (offer.size != 0 && offer.size != step_.input.size);
            })) {
          return Outcome::declined;
        }
        phase_ = Phase::opening;
        break;
      case Phase::opening:
        if (!open_all()) {
          task_.poll_again();
          return Outcome::waiting;
        }
        exchange(&Member::opened_all, sizeof(bool), Stream::control);
        phase_ = Phase::voting;
        break;
      case Phase::voting:
        if (declined_if([](const Member& member) { return !member.opened_all; })) {
          return Outcome::declined;
        }
        task_.unless_failed([this] { start_kernel(); });
        phase_ = Phase::reducing;
        break;
      case Phase::reducing:
        // A peer may free its buffer as soon as it returns, and expects the memory back.
        holds_.resize(exports_);
        exchange(&Member::opened_all, 0, Stream::data);
        phase_ = Phase::leaving;
        break;
      case Phase::leaving:
        holds_.clear();
        return Outcome::done;
    }
  }
  return Outcome::waiting;
}

}  // namespace xe::glue
