#include "window/server.hpp"

#include <deque>
#include <unordered_map>

#include "data/shape_words.hpp"
#include "engine/executor.hpp"
#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

// One origin's requests on one window. They are served one at a time, which keeps accumulates in
// order and bounds the scratch memory.
struct Queue {
  std::shared_ptr<Exposure> exposure;
  std::deque<Request> requests;
  std::unique_ptr<Executor> task;  // It serves the first request, or receives its shape.
  std::vector<int64_t> words;
  std::array<ShapePointer, kShapeSlots> shapes;
};

struct Served {
  std::shared_ptr<Exposure> exposure;
  std::unordered_map<int, std::shared_ptr<Queue>> queues;
};

// This task is never done, and keeps no thread awake.
class Server final : public Task {
 public:
  explicit Server(std::shared_ptr<const Roster> roster) : Task(std::move(roster), 0) {}

  void listen() { post(message_); }

  std::unordered_map<uint64_t, Served> windows;

 private:
  void restart() override {}
  void on_received(const Message& /*message*/, bool succeeded) override {
    arrived_ = true;
    if (!succeeded) request_.window = 0;
  }

  bool advance() override {
    if (std::exchange(arrived_, false)) {
      const Request request = request_;
      listen();
      accept(request);
    }
    active_.remove_if([this](const auto& queue) { return serve(*queue); });
    return false;
  }

  void accept(const Request& request) {
    const auto window = windows.find(request.window);
    if (window == windows.end()) return;
    auto& [exposure, queues] = window->second;
    auto& queue = queues[request.origin];
    if (!queue) queue = std::make_shared<Queue>(Queue{exposure, {}, {}, {}, {}});
    if (queue->requests.empty()) active_.push_back(queue);
    queue->requests.push_back(request);
  }

  // Returns true once the queue is empty.
  bool serve(Queue& queue) {
    while (!queue.requests.empty()) {
      Request& request = queue.requests.front();
      if (!queue.task) start(queue, request);
      if (!queue.task->is_done()) return false;
      const bool succeeded = std::exchange(queue.task, {})->result().has_value();
      if (std::exchange(request.shape_words, 0) == 0) {
        queue.requests.pop_front();
      } else {
        queue.shapes.at(request.shape_slot) = succeeded ? shape_from(queue.words) : nullptr;
        queue.words = std::vector<int64_t>();
      }
    }
    return true;
  }

  void start(Queue& queue, Request& request) {
    Exposure& exposure = *queue.exposure;
    auto task = std::make_unique<Executor>(exposure.roster(), request.task);
    task->talk_to(request.origin, Role::target, this);
    const Action action = request.update.action;
    if (request.shape_words != 0) {
      queue.words.resize(request.shape_words);
      task->schedule.add(
          Message::receive(request.origin, span_of_array(queue.words), Stream::control));
    } else if (action == Action::unlock) {
      exposure.unlock(request.origin);
    } else if (action >= Action::lock_shared) {
      exposure.serve_lock(task->schedule, request.origin, action == Action::lock_exclusive);
    } else {
      const bool is_contiguous = request.shape_slot == Request::kContiguous;
      exposure.serve_access(task->schedule, request,
                            is_contiguous ? byte_shape() : queue.shapes.at(request.shape_slot));
    }
    queue.task = std::move(task);
    queue.task->start_locked();
  }

  Request request_;
  Message message_ = Message::receive(Message::kAnyPeer, span_of(request_), Stream::request);
  bool arrived_ = false;
  std::list<std::shared_ptr<Queue>> active_;
};

std::unique_ptr<Server>& server() { return process_wide<std::unique_ptr<Server>>(); }

}  // namespace

void serve_window(uint64_t id, std::shared_ptr<Exposure> exposure) {
  if (!server()) {
    server() = std::make_unique<Server>(exposure->roster());
    server()->listen();
  }
  server()->windows[id].exposure = std::move(exposure);
  expect_requests(true);
}

void stop_serving(uint64_t id) {
  server()->windows.erase(id);
  expect_requests(!server()->windows.empty());
}

void forget_server() {
  server().reset();
  expect_requests(false);
}

}  // namespace xe::glue
