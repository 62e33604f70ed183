// First contact within a node. The caller makes the ring and sends it along, so it can write at
// once, whatever the peer is doing.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "transport/shm/line.hpp"
#include "transport/shm/ring.hpp"
#include "wire/address.hpp"

namespace xe::shm {

struct Hello {
  wire::Address caller;
  uint64_t token;  // The callee's.
  RingShape shape;
};

template <class Ring>
struct Lane {
  Ring ring;
  std::unique_ptr<Line> line;
};

// Fails with FI_EAGAIN while the peer's queue of callers is full.
Result<Lane<Producer>> call(const wire::Address& self, const wire::Address& peer, RingShape shape,
                            Attention& attention);

// Takes calls on the async thread.
class Doorway {
 public:
  struct Caller {
    wire::Address address;
    Lane<Consumer> lane;
  };

  static Result<std::unique_ptr<Doorway>> open(const wire::Address& self, Attention& attention);

  Doorway(const wire::Address& self, Attention& attention, UniqueFd listener)
      : self_(self), attention_(attention), listener_(std::move(listener)) {}
  ~Doorway();

  // Everyone whose call had been sent when this was called.
  std::vector<Caller> take_callers();

 private:
  struct Knock {
    LocalConnection connection;
    AsyncHandler watch;
  };

  Status listen();
  void answer();
  void pause(const Error& why);
  bool greet(Knock& knock);
  Result<Caller> admit(Knock& knock, const Datagram& datagram, Bytes bytes);

  const wire::Address& self_;
  Attention& attention_;
  UniqueFd listener_;
  // The rest is shared with the async thread.
  bool listening_ = false;
  std::optional<Clock::time_point> failing_since_;
  AsyncHandler listener_watch_;
  std::list<Knock> knocks_;
  std::vector<Caller> callers_;
};

}  // namespace xe::shm
