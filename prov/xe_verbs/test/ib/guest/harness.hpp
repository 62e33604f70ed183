// Endpoints of the bare verbs transport, in this process and in others, for the scenarios to drive.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/unique_fd.hpp"
#include "fabtests/support/scenario.hpp"
#include "transport/ib/open.hpp"
#include "util/async_thread.hpp"

namespace xe::scenario {

using namespace std::chrono_literals;
using ::test::list_argument;
using ::test::number_argument;
using ::test::text_argument;

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().cause);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

bool mentions(const Error& error, const char* text);

// Returns bytes that differ by seed and by position.
std::vector<std::byte> pattern(size_t size, uint64_t seed);

// These read a counter of the verbs shim, and tell the shim which call or device to fail.
uint64_t shim_count(const char* name);
void shim_fail(const std::string& rule);
void shim_fail_device(const char* name);

// One side's view of a peer. It checks that packets arrive whole and in order, and none after the
// loss.
struct Contact : transport::ChannelHandler {
  void deliver(const wire::Header& header, Bytes payload) override;
  void lost(const Error& why) override;
  transport::Awaited awaits() const override { return awaited; }

  bool try_send(size_t size);
  // Sends until the channel takes no more. Returns how many it took.
  size_t fill(size_t size);
  bool lost_with(int code) const { return loss && loss->code == code; }

  transport::Channel* channel = nullptr;
  transport::Awaited awaited = transport::Awaited::message;
  uint64_t sent = 0;
  uint64_t received = 0;
  std::optional<Error> loss;
};

// Records the result of one operation, and checks that it is reported only once.
struct Outcome : transport::Completion {
  void finished(const Status& result) override;

  std::optional<Status> status;
};

class Node : private transport::Acceptor {
 public:
  static Result<std::unique_ptr<Node>> try_open();
  static std::unique_ptr<Node> open() { return must(try_open()); }
  virtual ~Node();

  // Connects, unless the peer has been connected or accepted.
  Result<Contact*> try_contact(const wire::Address& peer);
  Contact& contact(const wire::Address& peer) { return *must(try_contact(peer)); }
  Contact& contact(const Node& peer) { return contact(peer.address); }

  wire::Address address;
  WakeupSignal wakeup;
  bool polled = true;
  std::map<uint64_t, Contact> contacts;
  std::unique_ptr<transport::Transport> verbs;

 private:
  Node() = default;
  transport::ChannelHandler& accept(const wire::Address& peer,
                                    transport::Channel& channel) override;
};

// Polls every node of this process until the condition holds; throws if that takes too long.
void until(const std::function<bool()>& condition, Clock::duration patience = 60s);
void poll_for(Clock::duration time);

void send(Contact& to, size_t size);

// Starts a read as soon as the channel lets it, and waits for its end.
Status read(Contact& from, const wire::RemoteBuffer& remote, uint64_t offset,
            const gpu::Span& into);

// A forked process, with a pipe each way. It is killed with this object.
class Child {
 public:
  explicit Child(const std::function<void(Child&)>& body);
  Child(const Child&) = delete;
  ~Child();

  void signal(int number) const;
  void join();  // Requires that the body has returned.

  template <class T>
  void tell(const T& value) const {
    EXPECT(::write(out_.get(), &value, sizeof value) == sizeof value);
  }

  // Returns whether hear() has something to read.
  bool has_news() const;

  // Polls while it waits.
  template <class T>
  T hear() const {
    T value{};
    until([&] { return ::read(in_.get(), &value, sizeof value) == sizeof value; }, 600s);
    return value;
  }

 private:
  pid_t process_ = 0;
  UniqueFd in_;
  UniqueFd out_;
};

}  // namespace xe::scenario
