// A collective, partitioned or one-sided operation, as the engine runs it.
//
// A task that has failed starts no more copies or kernels, but it goes on through its messages. It
// discards what it receives, and sends a notice in place of data. So each peer that needs its data
// fails too instead of waiting, and no message is left over.
#pragma once

#include <boost/intrusive/list.hpp>
#include <list>
#include <optional>

#include "data/work.hpp"
#include "engine/engine.hpp"
#include "engine/message.hpp"
#include "engine/team.hpp"
#include "runtime/errors.hpp"

namespace xe::glue {

class Task : public boost::intrusive::list_base_hook<> {
 public:
  Task(std::shared_ptr<const Roster> roster, uint64_t id) : roster_(std::move(roster)), id_(id) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  // ---- For the owner, which keeps the task until it is done, and may then start it again ----

  // The two ends of a one-sided operation may be on one rank, and each must match only the other.
  enum class Role : uint8_t { any, origin, target };
  // Makes it one end of such an operation. While it runs, the peer's service thread is woken if the
  // peer is late. The engine advances `parent` when this task is done.
  void talk_to(int peer, Role role, Task* parent = nullptr);

  // Makes a task that is done stand for another operation.
  void renumber(uint64_t id) {
    id_ = id;
    starts_ = 0;
  }
  void start();
  // Also waits until the endpoint has taken the first messages, so that no later task's pass them.
  void start_in_order();
  // For a caller that holds the engine's lock.
  void start_locked();
  uint64_t id() const { return id_; }
  bool is_done() const { return done_.load(std::memory_order_acquire); }
  // Both keep MPI going.
  bool test() const;
  void wait() const;
  const Status& result() const { return result_; }
  size_t last_received_size() const { return last_received_size_; }
  const Roster& roster() const { return *roster_; }

  // ---- For the task's steps, which run with the engine's lock ----

  void post(Message& message);
  Work& work() { return work_; }
  // Whether all of its messages and work have ended.
  bool is_settled();
  // Has `advance` called again soon, even if no message ends.
  void poll_again() { polls_again_ = true; }

  bool has_failed() const { return !result_; }
  void fail(Error error);
  template <class Step>
  void unless_failed(Step&& step) {
    if (has_failed()) return;
    if (Status status = attempt(step); !status) fail(std::move(status.error()));
  }

  // ---- For the engine ----

  enum class State { waiting, runnable, done };
  State run() noexcept;
  void complete(Message& message, const GlueCompletion& completion) noexcept;
  // Returns the parent, if it has one.
  Task* announce_done();

 private:
  // The empty message that stands for a failed rank's data, and the cause that follows it.
  struct Notice : Message {
    std::array<char, 400> text{};
    int code = 0;
  };

  virtual void restart() = 0;
  // Takes the steps that can be taken. Returns true once there are no more.
  virtual bool advance() = 0;
  virtual void on_received(const Message& /*message*/, bool /*succeeded*/) {}

  uint64_t tag_of(const Message& message) const;
  bool try_post(Message& message);
  void await_peer(bool waits) const;
  void post_cause(int peer, bool sends, int code);
  void end(Message& message, const GlueCompletion& completion);
  void fail_with_peer(const Message& message, int code);

  std::shared_ptr<const Roster> roster_;
  uint64_t id_;
  uint64_t tag_ = 0;
  Task* parent_ = nullptr;
  int peer_ = 0;
  Role role_ = Role::any;
  uint32_t starts_ = 0;
  uint32_t unfinished_ = 0;      // Messages, including those in the backlog.
  std::list<Message*> backlog_;  // What the endpoint had no room for, in order.
  std::list<Notice> notices_;
  size_t last_received_size_ = 0;
  Work work_;
  Status result_;
  bool failed_elsewhere_ = false;  // The cause already names the rank where it arose.
  bool polls_again_ = false;
  std::atomic<bool> done_ = true;
};

}  // namespace xe::glue
