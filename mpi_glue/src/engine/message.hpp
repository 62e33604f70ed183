// One send, receive, put or get on the engine's endpoint.
#pragma once

#include "data/span.hpp"

namespace xe::glue {

class Task;

// Each stream of a task has a tag of its own. Within one, the messages from one rank to another are
// matched in the order in which both post them.
enum class Stream : uint8_t {
  data,     // A rank that has failed sends a notice in place of each of these.
  control,  // These go as they are, whatever has failed.
  cause,    // The text that follows each notice.
  request,  // To a window's server. It has one tag for all tasks, and is otherwise like `control`.
};

// A place in a peer's registered region.
struct RemoteRange {
  uint64_t key;
  uint64_t offset;
};

// It stays in place from its posting until it ends.
struct Message {
  static constexpr int kAnyPeer = -1;

  static Message send(int peer, const Span& data, Stream stream = Stream::data) {
    return {data, peer, true, stream};
  }
  static Message receive(int peer, const Span& data, Stream stream = Stream::data) {
    return {data, peer, false, stream, stream != Stream::data};
  }
  // These two are left out once the task has failed.
  static Message put(int peer, const Span& data, const RemoteRange& to) {
    return {data, peer, true, Stream::control, true, false, &to};
  }
  static Message get(int peer, const Span& data, const RemoteRange& from) {
    return {data, peer, false, Stream::control, true, false, &from};
  }

  Span data;
  int peer = 0;
  bool is_send = false;
  Stream stream = Stream::data;
  bool may_be_short = false;
  bool is_notice = false;
  const RemoteRange* remote = nullptr;
  Task* task = nullptr;
};

}  // namespace xe::glue
