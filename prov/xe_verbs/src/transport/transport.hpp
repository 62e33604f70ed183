// The interface between the messaging protocol (rdm/) and the transports that move its bytes. There
// are three: shm/ for peers on this node, ib/ for peers reached through an RDMA NIC, and fallback/
// for those on other nodes where there is no such NIC.
//
// A transport does two things:
//  - It carries packets, reliably and in order. A packet is a wire::Header and a payload of
//    limited size. An eager message, an RTS, a CTS and a FIN are each one packet.
//  - It reads a peer's memory in bulk, which is how a rendezvous moves its data. The sender calls
//    grant_read and puts the resulting remote buffer in its RTS. The receiver passes that to read,
//    and sends a FIN when it is done. The sender then drops the grant.
// It may also access a peer's registered regions directly; see rma.hpp.
// It knows nothing of tags, matching or completion queues, and never interprets a header.
//
//   A transport implements                 The protocol implements
//   Transport  one for each endpoint       Acceptor        told of a peer that connected to us
//   Channel    one for each peer           ChannelHandler  given a channel's packets, and its end
//                                          Completion      told that a read or a send has ended
//
// One thread at a time may use a transport and its channels. The transport calls the protocol only
// from inside Transport::poll, on the thread that called it, and never from the async thread.
#pragma once

#include <memory>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "gpu/share.hpp"
#include "gpu/span.hpp"
#include "wire/address.hpp"
#include "wire/header.hpp"
#include "wire/remote_buffer.hpp"

namespace xe::shm {
class Producer;
}

namespace xe::transport {

class RmaChannel;

// The error of a read that was cut short although the channel lives. The peer must grant it again.
constexpr int kInterrupted = ERESTART;

// Receives the result of one Channel::read or Channel::send_zcopy that has started. It must stay
// alive until then.
class Completion {
 public:
  // Called exactly once, when the transport no longer touches the operation's memory, even if the
  // channel is lost first. The one exception is a transport that is being destroyed: it stops
  // touching the memory, and calls nothing.
  virtual void finished(const Status& status) = 0;

 protected:
  ~Completion() = default;
};

// What the protocol waits for from a peer.
enum class Awaited : uint8_t {
  nothing,
  message,   // A posted receive names the peer.
  transfer,  // An operation has begun, so the peer may be reading our memory.
};

// Receives what happens on one channel. Its functions may call any channel, and
// Transport::connect.
class ChannelHandler {
 public:
  // Called for each packet, in the order of sending. The handler cannot refuse a packet, and must
  // copy what it needs, because the payload is valid only during the call.
  virtual void deliver(const wire::Header& header, Bytes payload) = 0;

  // Called once, after the last delivery, when the channel has ended for any reason. From then on
  // the channel refuses every operation, and the peer can no longer read the memory that we granted
  // it. The code is FI_ESHUTDOWN if the peer closed its endpoint normally.
  virtual void lost(const Error& why) = 0;

  // Between nodes, only a peer that is awaited is checked for being alive.
  virtual Awaited awaits() const = 0;

 protected:
  ~ChannelHandler() = default;
};

// A peer's permission to read a range of our memory.
struct ReadGrant {
  // Describes the range to the peer, which passes it to Channel::read.
  wire::RemoteBuffer buffer;
  // Keeps the range readable, by holding its MR or its exported allocation. Keep it until the peer
  // has finished. It is null if the transport needs to hold nothing.
  std::shared_ptr<void> hold;
  // While this is held, the transport may read the range with this process's CPU. Drop it before
  // the application can unmap the memory.
  std::shared_ptr<void> cpu_access{};
};

// The immediate result of Channel::read. The Completion is called only after `started`.
struct ReadStart {
  enum Outcome {
    started,          // The read is in progress.
    done,             // The bytes are already in place.
    busy,             // Nothing happened. Try again after a poll.
    stale_source,     // The channel has moved to another NIC. The peer must grant it again.
    bad_source,       // This remote buffer cannot be read. The sender must provide another way.
    bad_destination,  // This memory cannot be read into. Read into a bounce buffer, and copy.
  };
  Outcome outcome;
  // Explains bad_source and bad_destination. The cause is a staging reason; see staging_reason.hpp.
  Error why{};
};

// The two-way connection to one peer. The transport owns it, and keeps it until the transport is
// destroyed, so a pointer to a lost channel stays valid. No function waits for the peer to poll.
class Channel {
 public:
  // Sends one packet, whose payload is `body` followed by `payload`. The two parts let the protocol
  // put its own fields before the user's data without a copy. Both must be in host memory, and
  // together no larger than payload_limit().
  //
  // Returns true if the bytes have been copied. They then arrive in order, with no further call on
  // this side. Returns false, with nothing sent, if the channel is connecting, full or lost.
  virtual bool send(const wire::Header& header, Bytes body, Bytes payload) = 0;

  // Sends one packet, in order with the others, whose payload the hardware reads straight from
  // device memory. On success, the memory must stay unchanged until `completion` is called.
  //
  // Fails with FI_EAGAIN where send() would return false. After any other failure, the caller must
  // copy the payload to the host and use send(). A transport need not implement this.
  virtual Status send_zcopy(const wire::Header& /*header*/, const gpu::Span& /*payload*/,
                            Completion& /*completion*/) {
    return Failure(Error{FI_ENOSYS, {}});
  }

  // Lets this peer read `memory`, which is host or device memory of at most kMaxRemoteBuffer bytes.
  // It works before the channel has connected, and never fails with FI_EAGAIN. The cause of a
  // failure is a staging reason.
  virtual Result<ReadGrant> grant_read(const gpu::Span& memory) = 0;

  // Like grant_read, for host memory that is the start of the shared segment `segment`. A peer on
  // this node can map the segment and have its GPU copy from it. Other transports ignore it.
  virtual Result<ReadGrant> grant_segment_read(const gpu::Span& memory,
                                               const gpu::SharedHandle& /*segment*/) {
    return grant_read(memory);
  }

  // Like send, for a packet that names `granted` and that the peer may answer by reading all of
  // `memory` at once. A transport may then send the bytes without waiting to be asked.
  virtual bool send_offer(const wire::Header& header, Bytes body, Bytes payload,
                          const wire::RemoteBuffer& /*granted*/, const gpu::Span& /*memory*/) {
    return send(header, body, payload);
  }

  // Fills `into` with the bytes that start `offset` bytes into the peer's remote buffer `from`. The
  // caller must have checked that the range is not empty and lies inside the buffer. When the read
  // has ended, the bytes are visible to both the CPU and the GPU.
  virtual ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                         Completion& completion) = 0;

  // Returns the ring that send() writes to, if there is one, so that a caller can push a small
  // packet with no function call. It is valid for as long as the channel.
  virtual shm::Producer* outgoing_ring() { return nullptr; }

  // Returns null if the transport has no direct RMA.
  virtual RmaChannel* rma() { return nullptr; }

  // Asks for the service thread of the peer's domain, because the peer seems not to be polling. The
  // request may be lost. Returns false if there is no connection to send it on.
  virtual bool wake_peer() { return false; }

  // Ends the connection because of an error. A later poll calls ChannelHandler::lost with `why`.
  virtual void disconnect(Error why) = 0;

  // The largest payload that send() accepts. It is at least wire::kMinPayloadLimit.
  size_t payload_limit() const { return payload_limit_; }

 protected:
  ~Channel() = default;

  size_t payload_limit_ = wire::kMinPayloadLimit;
};

// The most that one grant may cover. The protocol sends a larger message in several fragments.
constexpr size_t kMaxRemoteBuffer = 1 * kGiB;

// Is told of peers that connect to this endpoint before it connects to them.
class Acceptor {
 public:
  // Returns the handler for the new `channel`. It is called before the channel's first delivery,
  // and only for a peer that has not been passed to Transport::connect.
  virtual ChannelHandler& accept(const wire::Address& peer, Channel& channel) = 0;

 protected:
  ~Acceptor() = default;
};

// One endpoint's instance of a transport. It owns that endpoint's channels.
class Transport {
 public:
  // Tells the connected peers that we have closed, and stops all access to memory.
  virtual ~Transport() = default;

  // Starts connecting to `peer`, which may be this endpoint itself, and returns the channel without
  // waiting. Call it at most once for a peer, and never for one that the Acceptor was given. From
  // now on the transport monitors the peer, and reports any failure through `handler`.
  virtual Result<Channel*> connect(const wire::Address& peer, ChannelHandler& handler) = 0;

  // Makes progress: delivers packets, completes operations, and reports new and lost peers. Returns
  // whether anything happened. With nothing to do, it takes no lock and makes no system call.
  virtual bool poll() = 0;

  // Prepares for the caller to sleep: the next arrival will notify the WakeupSignal that the
  // transport was opened with. The caller must poll once more before it sleeps, to catch an arrival
  // that came just before. The end of its own operations may cause no wake-up, so it must not sleep
  // long while it has any in progress.
  virtual void arm() = 0;

  // Whether every packet that send() accepted has reached its peer, or was lost with the channel.
  // An endpoint polls until this is true before it closes.
  virtual bool drained() = 0;

  // Keeps device memory from being given to a NIC.
  virtual void disable_p2p() {}
};

}  // namespace xe::transport
