// The optional part of a transport that lets an initiator read and write a target's registered
// region directly, with no work by the target. docs/design/rma.md describes the exchanges.
//
// The transport enforces only that a region stops being accessed when it is closed. The protocol
// checks keys, ranges and rights, and repeats in software whatever fails here.
#pragma once

#include <climits>
#include <memory>
#include <vector>

#include "transport/transport.hpp"

namespace xe::transport {

// Host memory up to this size is accessed without being registered.
constexpr size_t kMaxSmallAccess = 128;

// A region at the target. No NIC reaches the memory once this has been destroyed.
struct ExposedRegion {
  gpu::Span memory;
  bool readable = false;
  bool writable = false;
  std::shared_ptr<void> registrations;  // The verbs transport keeps its MRs here.
};

// Which accesses to one peer take effect in the order in which they start, whatever their regions.
enum class RmaOrdering : uint8_t {
  none,
  short_reads,  // No read passes an earlier one of at most wire::kEagerLimit bytes.
  all,
};

struct RmaAccess {
  uint64_t offset;  // From the start of the region.
  bool writes;
  bool more;  // The transport may hold it back until a later access, or until the next poll.
};

// The immediate result of an access. The Completion is called only after `started`.
enum class AccessStart : uint8_t {
  started,
  done,
  busy,          // Nothing happened. Try again after a poll.
  needs_bounce,  // The local memory cannot be used. RemoteRegion::why() is a staging reason.
  refused,       // RemoteRegion::why() says why the region cannot be reached.
};

// Learns the results of RemoteRegion::try_inject, from inside Transport::poll.
class InjectHandler {
 public:
  virtual void injects_done(uint32_t writes, size_t bytes) = 0;
  // The write has not happened. `payload` is valid only during the call.
  virtual void inject_failed(uint64_t address, uint64_t key, Bytes payload, const Error& why) = 0;

 protected:
  ~InjectHandler() = default;
};

// A peer's region, at the initiator. When a write has ended, its bytes are visible to the target's
// CPU and GPU. An access that ends with a failure may have moved some bytes, unless it is small.
// This object may be destroyed while its accesses are in progress.
class RemoteRegion {
 public:
  virtual ~RemoteRegion() = default;

  // Both take a range that is not empty and lies in the region. `local` must stay valid until the
  // access ends. It has at most kMaxSmallAccess bytes for the first, and kMaxRemoteBuffer for the
  // second.
  virtual AccessStart start_small(RmaAccess access, std::byte* local, size_t size,
                                  Completion& completion) = 0;
  virtual AccessStart start(RmaAccess access, const gpu::Span& local, Completion& completion) = 0;

  // A cheaper start_small for one write among many, which keeps a copy of the bytes. `address` and
  // `key` serve only to report a failure. Returns kNotInjected, having done nothing, if it does not
  // apply. Otherwise the write has started, and a result other than zero goes to on_inject_error().
  static constexpr int kNotInjected = INT_MIN;
  virtual int try_inject(uint64_t offset, const void* bytes, size_t size, uint64_t address,
                         uint64_t key) = 0;
  virtual void on_inject_error(int /*result*/) {}

  // Whether the connection that it was opened on has broken, so that it must be asked for again.
  virtual bool is_stale() const { return false; }
  const Error& why() const { return why_; }

 protected:
  AccessStart decline(AccessStart outcome, Error why) {
    why_ = std::move(why);
    return outcome;
  }

 private:
  Error why_;
};

// What the two sides exchange to connect whatever carries the accesses. It is empty where there is
// nothing to connect.
using RmaSetup = std::vector<std::byte>;

class RmaChannel {
 public:
  // The initiator's offer travels with a request for a grant, and the target's answer with the
  // grant. The offer fails with FI_EAGAIN while an earlier connection is still being drained.
  virtual Result<RmaSetup> offer_rma() { return {}; }
  virtual Result<RmaSetup> accept_rma(Bytes /*offer*/) { return {}; }
  virtual Status connect_rma(Bytes /*answer*/) { return {}; }

  // At the target: describes the region to this peer, registering it if that has not been done.
  virtual Result<wire::RemoteBuffer> expose(ExposedRegion& region) = 0;
  // At the initiator: opens what expose() returned.
  virtual Result<std::unique_ptr<RemoteRegion>> open_region(const wire::RemoteBuffer& buffer,
                                                            RmaOrdering ordering,
                                                            InjectHandler& injects) = 0;

  // Where a deregistration cannot stop an initiator, these three do. The target calls revoke(), and
  // tells the initiator. That starts no access until it has called note_revocation(). The target
  // keeps the memory until has_stopped() is true for the number that revoke() returned.
  virtual uint64_t revoke() { return 0; }
  virtual void note_revocation() {}
  virtual bool has_stopped(uint64_t /*revocation*/) { return true; }

  // Whether every packet that send() accepted has reached the peer, so that no access can overtake
  // one. It becomes true by polling.
  virtual bool packets_have_arrived() { return true; }

 protected:
  ~RmaChannel() = default;
};

}  // namespace xe::transport
