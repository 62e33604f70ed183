// The transport contract: ordered packets and bulk reads between two endpoints, with no tags.
// One thread at a time uses a link and its channels.
#pragma once

#include <memory>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "gpu/share.hpp"
#include "gpu/span.hpp"
#include "wire/address.hpp"
#include "wire/header.hpp"
#include "wire/remote_buffer.hpp"

namespace xe::transport {

// Hears the end of one started read or in-place send: exactly once, from inside Transport::poll,
// when the link no longer touches the memory. That holds after a lost channel too. A link that is
// being destroyed stops touching the memory and tells nobody.
class Completion {
 public:
  virtual void finished(const Status& status) = 0;

 protected:
  ~Completion() = default;
};

// The protocol's end of one channel. Called only from inside Transport::poll; it may call any
// channel, and Transport::connect, from there.
class ChannelHandler {
 public:
  // The payload is valid during the call only. Every packet is taken.
  virtual void deliver(const wire::Header& header, Bytes payload) = 0;

  // Called once, after the last delivery. From then on the channel refuses everything, and the
  // peer can no longer read our windows. FI_ESHUTDOWN means that the peer closed in good order.
  virtual void lost(const Error& why) = 0;

 protected:
  ~ChannelHandler() = default;
};

// The window stays readable until the lease is dropped.
struct ReadGrant {
  wire::RemoteBuffer buffer;
  std::shared_ptr<void> mr_ref;
};

struct ReadStart {
  enum Outcome {
    started,          // The completion will hear.
    done,             // The bytes are in place; the completion will not hear.
    busy,             // Try again after a poll.
    bad_source,       // This window cannot be read from here: the sender must offer another kind.
    bad_destination,  // This memory cannot be read into: land the bytes elsewhere and copy them.
  };
  Outcome outcome;
  Error why{};  // For the last two: a fixed phrase, fit for admit_staging.
};

// The way to and from one peer. Its link owns it, and keeps it until the link is destroyed.
class Channel {
 public:
  // Sends `body` then `payload`, both in host memory, as one packet's payload. True: the bytes are
  // copied and will arrive, in order, with no further call on this side. False: nothing happened,
  // because the channel is connecting, full or lost.
  virtual bool send(const wire::Header& header, Bytes body, Bytes payload) = 0;

  // Sends a packet, in order with the others, whose payload the hardware gathers from device
  // memory. Fails with FI_EAGAIN where send() would return false; any other failure means that the
  // caller must copy the payload itself.
  virtual Status send_zcopy(const wire::Header& /*header*/, const gpu::Span& /*payload*/,
                            Completion& /*completion*/) {
    return Failure(Error{FI_ENOSYS, {}});
  }

  // Lets this peer read `memory`, of at most kMaxRemoteBuffer bytes. Never fails with FI_EAGAIN,
  // connected or not. A failure's cause is a fixed phrase, fit for admit_staging.
  virtual Result<ReadGrant> grant_read(const gpu::Span& memory) = 0;

  // The same for the start of a shared segment, which a peer on this node can map.
  virtual Result<ReadGrant> grant_segment_read(const gpu::Span& memory,
                                               const gpu::SharedHandle& /*segment*/) {
    return grant_read(memory);
  }

  // Fills `into` from `from`, starting `offset` bytes in. The caller has checked the range, which
  // is not empty. When the read ends, the bytes are visible to the CPU and to the GPU.
  virtual ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                         Completion& completion) = 0;

  // Gives the peer up. ChannelHandler::lost follows, with this cause, from a later poll.
  virtual void disconnect(Error why) = 0;

  // The most that send() takes behind the header.
  size_t payload_limit() const { return payload_limit_; }

 protected:
  ~Channel() = default;

  size_t payload_limit_ = wire::kMinPayloadLimit;
};

constexpr size_t kMaxRemoteBuffer = 1 * kGiB;

// Hears of peers that call first.
class Acceptor {
 public:
  // Called from inside Transport::poll, before the first delivery, for a peer that
  // Transport::connect has not been given.
  virtual ChannelHandler& accept(const wire::Address& peer, Channel& channel) = 0;

 protected:
  ~Acceptor() = default;
};

class Transport {
 public:
  // Tells connected peers that we have closed, and stops all access to memory.
  virtual ~Transport() = default;

  // The channel to `peer`, which may be this endpoint itself. Called at most once for a peer, and
  // never for one that was accepted. It starts the connection and watches the peer from then on;
  // what goes wrong later arrives as ChannelHandler::lost.
  virtual Result<Channel*> connect(const wire::Address& peer, ChannelHandler& listener) = 0;

  // Delivers what has arrived and ends what has finished. Returns whether anything happened. With
  // nothing to do it takes no lock and makes no system call.
  virtual bool poll() = 0;

  // Asks for the endpoint's wakeup to ring at the next arrival. The caller polls once more before
  // it sleeps, and never sleeps long while it has work of its own outstanding.
  virtual void arm() = 0;

  // Whether every packet that send() took has reached its peer or is lost with it. An endpoint
  // polls until then before it closes.
  virtual bool drained() = 0;
};

}  // namespace xe::transport
