// The shared-memory channel to one peer: a ring in each direction for packets, bulk reads of the
// peer's memory, and direct RMA. Only the thread that is using the transport touches a channel.
#pragma once

#include <list>
#include <optional>

#include "gpu/copy.hpp"
#include "transport/rma.hpp"
#include "transport/shm/cma.hpp"
#include "transport/shm/connection.hpp"
#include "transport/shm/pipeline.hpp"

namespace xe::shm {

class Channel final : public transport::Channel, private transport::RmaChannel {
 public:
  // `shape` is that of the outgoing ring. `self` and `events` must outlive the channel.
  Channel(const wire::Address& self, const wire::Address& peer, RingShape shape,
          AsyncEventFlag& events);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  // Waits until the peer has stopped writing to our memory, then marks both rings closed.
  ~Channel();

  bool send(const wire::Header& header, Bytes body, Bytes payload) override;
  Result<transport::ReadGrant> grant_read(const gpu::Span& memory) override;
  Result<transport::ReadGrant> grant_segment_read(const gpu::Span& memory,
                                                  const gpu::SharedHandle& segment) override;
  transport::ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                            transport::Completion& completion) override;
  Producer* outgoing_ring() override { return &out_.ring; }
  transport::RmaChannel* rma() override { return this; }
  bool wake_peer() override;
  void disconnect(Error why) override;

  // Must be called before the first poll.
  void set_handler(transport::ChannelHandler& handler) { handler_ = &handler; }

  // Creates the outgoing ring and sends it to the peer. If the peer's accept queue is full, the
  // next send tries again. Any other failure disconnects the channel.
  void connect_outgoing();

  // Takes the ring that the peer has sent. It is dropped if the channel has one, or has ended.
  void attach_incoming(RingEnd<Consumer> end);

  // Asks the peer for a wake-up with its next packet.
  void arm();

  // Delivers a batch of packets and advances bulk reads, ours and the peer's. If no packet has
  // come, it uses the time to prefetch. Returns whether anything happened.
  bool poll() {
    constexpr uint32_t kBatch = 32;
    bool worked = in_.ring.has_packet();
    if (worked) receive(kBatch);
    const RingControl& control = out_.ring.control();
    if (reading_ || prefetching_ || control.cma.chunks_left.load(std::memory_order_relaxed) != 0 ||
        control.pipeline_state.load(std::memory_order_relaxed) == PipelineState::kRequested)
        [[unlikely]] {
      if (prefetching_ && !worked) prefetching_ = out_.ring.prefetch_data();
      worked |= progress_reads();
    }
    return worked;
  }

  // Frees the outgoing ring's data pages once they have been unused for FI_XE_VERBS_CACHE_IDLE.
  void release_idle_pages(Clock::time_point now);

  // Whether the channel has failed, or the peer has closed or died, and that is not yet reported.
  bool has_ended() const;

  // Delivers the packets that remain, closes the rings and calls ChannelHandler::lost.
  void report_end();

 private:
  class Region;

  // Keeps the target from closing its regions for as long as it exists.
  struct EndAccess {
    void operator()(Channel* channel) const;
  };
  using OpenAccess = std::unique_ptr<Channel, EndAccess>;

  // A read or an RMA access that a GPU copy is carrying out. Destroying it waits for the copy.
  struct DeviceCopy {
    transport::Completion* completion;
    std::shared_ptr<const void> remote;  // Keeps the peer's memory mapped during the copy.
    OpenAccess access;
    std::unique_ptr<gpu::Work> work;
    bool holds_back_reads = false;
  };

  void set_up_fastbox();
  Side side() const { return self_.endpoint < peer_.endpoint ? kLower : kHigher; }
  void receive(uint32_t max_packets);
  void abort_receiving(int code, const char* cause);
  bool send_slow(const wire::Header& header, Bytes body, Bytes payload);
  bool after_push();
  bool wake_consumer();
  void close(EndState state);
  Error end_cause() const;

  transport::ReadStart read_host(uint64_t from, const gpu::Span& into,
                                 transport::Completion& completion);
  transport::ReadStart read_device(const wire::RemoteBuffer& from, uint64_t offset,
                                   const gpu::Span& into, transport::Completion& completion);
  transport::ReadStart read_segment(const wire::RemoteBuffer& from, uint64_t offset,
                                    const gpu::Span& into, transport::Completion& completion);
  Status check_source() const;
  bool progress_reads();
  void release_rings();

  Result<wire::RemoteBuffer> expose(transport::ExposedRegion& region) override;
  Result<std::unique_ptr<transport::RemoteRegion>> open_region(
      const wire::RemoteBuffer& buffer, transport::RmaOrdering ordering,
      transport::InjectHandler& injects) override;
  uint64_t revoke() override;
  void note_revocation() override { ++revocations_seen_; }
  bool has_stopped(uint64_t revocation) override;
  OpenAccess begin_access();

  RingEnd<Producer> out_;
  RingEnd<Consumer> in_;
  transport::ChannelHandler* handler_ = nullptr;
  bool reading_ = false;          // A cooperative read or a device copy is in progress.
  bool prefetching_ = false;      // The outgoing ring may have data lines to prefetch.
  bool can_write_peer_ = true;    // Cleared once process_vm_writev has failed.
  bool has_read_peer_ = false;    // Set once process_vm_readv has worked.
  bool ended_ = false;            // This side has marked the rings closed or aborted.
  std::optional<Error> failure_;  // The first cause that was given to disconnect().

  PipelineReader pipeline_reader_;
  PipelineWriter pipeline_writer_;
  TurnChooser turn_chooser_;
  std::optional<CooperativeRead> cooperative_read_;
  transport::Completion* cooperative_completion_ = nullptr;
  uint32_t accesses_ = 0;  // How many OpenAccess objects exist.
  uint64_t revocations_seen_ = 0;
  std::list<DeviceCopy> device_copies_;

  uint64_t written_at_last_check_ = 0;
  Clock::time_point idle_since_;

  const wire::Address& self_;
  wire::Address peer_;
  RingShape shape_;
  AsyncEventFlag& events_;
};

}  // namespace xe::shm
