// One send or receive on the engine's endpoint.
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
};

// It stays in place from its posting until it ends.
struct Message {
  static Message send(int peer, const Span& data, Stream stream = Stream::data) {
    return {data, peer, true, stream};
  }
  static Message receive(int peer, const Span& data, Stream stream = Stream::data) {
    return {data, peer, false, stream, stream != Stream::data};
  }

  Span data;
  int peer = 0;
  bool is_send = false;
  Stream stream = Stream::data;
  bool may_be_short = false;
  bool is_notice = false;
  Task* task = nullptr;
};

}  // namespace xe::glue
