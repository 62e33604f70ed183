#include "engine/task.hpp"

#include <sched.h>

#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {

namespace {

// The low bits of a tag are the stream, and whether the message goes from a target to its origin.
constexpr uint64_t kToOrigin = 4;
constexpr uint64_t kLowBits = 7;

}  // namespace

void Task::talk_to(int peer, Role role, Task* parent) {
  peer_ = peer;
  role_ = role;
  parent_ = parent;
}

void Task::await_peer(bool waits) const {
  if (role_ != Role::any)
    glue_ops().await_peer(engine_endpoint(), roster_->addresses[peer_], waits);
}

void Task::start() {
  const LockedEngine engine;
  start_locked();
}

void Task::start_in_order() {
  const LockedEngine engine;
  start_locked();
  while (!backlog_.empty()) LockedEngine::poll();
}

void Task::start_locked() {
  restart();
  tag_ = mix(id_ + starts_++) & ~kLowBits;
  notices_.clear();
  result_ = {};
  failed_elsewhere_ = false;
  done_.store(false, std::memory_order_relaxed);
  await_peer(true);
  LockedEngine::admit();
  LockedEngine::advance(*this);
}

Task* Task::announce_done() {
  await_peer(false);
  Task* parent = parent_;
  // Its owner may destroy it from here on.
  done_.store(true, std::memory_order_release);
  return parent;
}

bool Task::test() const {
  if (!is_done()) poll_engine();
  if (!is_done()) progress();
  return is_done();
}

void Task::wait() const {
  // A peer that has a core of its own mostly answers before the first turn of MPI's progress, and
  // one that shares this core cannot answer before a yield.
  constexpr unsigned kPollsForEachProgress = 32;
  constexpr unsigned kPollsBeforeYield = 256;
  for (unsigned idle = 1; !is_done(); ++idle) {
    if (poll_engine()) idle = 1;
    if (idle % kPollsForEachProgress != 0) continue;
    progress();
    if (idle >= kPollsBeforeYield && !is_done()) sched_yield();
  }
}

void Task::post(Message& message) {
  if (message.remote != nullptr && has_failed()) return;
  message.task = this;
  ++unfinished_;
  if (!backlog_.empty() || !try_post(message)) backlog_.push_back(&message);
}

uint64_t Task::tag_of(const Message& message) const {
  const auto stream = static_cast<uint64_t>(message.stream);
  if (message.stream == Stream::request) return stream;
  return tag_ | stream | (role_ == (message.is_send ? Role::target : Role::origin) ? kToOrigin : 0);
}

// Returns false if the endpoint has no room for it now.
bool Task::try_post(Message& message) {
  const bool replaced = has_failed() && message.stream == Stream::data;
  message.is_notice = replaced && message.is_send;
  const Span data = replaced ? Span() : message.data;
  const GlueMessage posted{
      data.address,
      data.size,
      data.device == nullptr,
      message.peer == Message::kAnyPeer ? kAnyGluePeer : roster_->addresses[message.peer],
      tag_of(message),
      message.is_notice ? uint64_t(result_.error().code) : 0,
      &message};
  const int code =
      message.remote != nullptr
          ? glue_ops().access(engine_endpoint(), &posted, message.is_send, message.remote->key,
                              message.remote->offset)
          : (message.is_send ? glue_ops().send : glue_ops().receive)(engine_endpoint(), &posted);
  if (code == -FI_EAGAIN) return false;
  if (code < 0 && !replaced && message.stream == Stream::data) {
    // If the buffer was at fault, the peer must still be kept in step.
    fail_with_peer(message, -code);
    return try_post(message);
  }
  if (code != 0) end(message, {&message, 0, 0, code < 0 ? -code : 0});
  return true;
}

void Task::post_cause(int peer, bool sends, int code) {
  Notice& notice = notices_.emplace_back();
  notice.code = code;
  Span text = span_of(notice.text).part({0, notice.text.size() - 1});
  if (sends) {
    std::string cause = result_.error().cause;
    if (!failed_elsewhere_) cause = fmt::format("rank {}: {}", roster_->topology.rank, cause);
    text.size = cause.copy(notice.text.data(), text.size);
  }
  static_cast<Message&>(notice) = sends ? Message::send(peer, text, Stream::cause)
                                        : Message::receive(peer, text, Stream::cause);
  post(notice);
}

void Task::end(Message& message, const GlueCompletion& completion) {
  --unfinished_;
  if (!message.is_send) last_received_size_ = completion.size;
  if (completion.error != 0) {
    fail_with_peer(message, completion.error);
    // The data may never have left, and its receiver would wait for ever.
    if (message.is_send && message.stream == Stream::data && !message.is_notice) post(message);
  } else if (message.is_send) {
    if (message.is_notice) post_cause(message.peer, true, 0);
  } else if (message.stream == Stream::cause) {
    const Notice& notice = static_cast<const Notice&>(message);
    if (!has_failed()) fail({notice.code, notice.text.data()});
    failed_elsewhere_ = failed_elsewhere_ || result_.error().cause == notice.text.data();
  } else if (completion.data != 0) {
    post_cause(message.peer, false, static_cast<int>(completion.data));
  } else if (completion.size < message.data.size && !message.may_be_short) {
    fail_with_peer(message, FI_ETRUNC);
  }
  if (!message.is_send) on_received(message, completion.error == 0 && completion.data == 0);
}

void Task::complete(Message& message, const GlueCompletion& completion) noexcept {
  if (Status ended = attempt([&] { end(message, completion); }); !ended) {
    fail(std::move(ended.error()));
  }
}

void Task::fail(Error error) {
  // A notice's code must be positive, and an error that MPI has raised already is not.
  if (error.code <= 0) error.code = FI_EIO;
  if (!has_failed()) result_ = Failure(std::move(error));
}

void Task::fail_with_peer(const Message& message, int code) {
  if (has_failed()) return;
  const int size = roster_->topology.size();
  const std::string peer = message.peer < size ? fmt::format("rank {}", message.peer)
                                               : fmt::format("remote rank {}", message.peer - size);
  fail({code, code == FI_ETRUNC
                  ? fmt::format("the ranks disagree on a size: {} did not send the {} bytes that "
                                "were expected",
                                peer, message.data.size)
                  : fmt::format("a message with {} failed: {}", peer, ops().last_error())});
}

bool Task::is_settled() {
  if (!work_.poll()) return false;
  if (Status worked = work_.take_result(); !worked) fail(std::move(worked.error()));
  return unfinished_ == 0;
}

Task::State Task::run() noexcept {
  polls_again_ = false;
  auto finished = attempt([this] {
    while (!backlog_.empty() && try_post(*backlog_.front())) backlog_.pop_front();
    return advance() && is_settled();
  });
  if (!finished) fail(std::move(finished.error()));
  if (finished.value_or(false)) return State::done;
  const bool polls = !finished || polls_again_ || !backlog_.empty() || !work_.empty();
  return polls ? State::runnable : State::waiting;
}

}  // namespace xe::glue
