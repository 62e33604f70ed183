// The two rings between this endpoint and one peer on its node, and reads of that peer's memory.
#pragma once

#include <list>
#include <optional>

#include "gpu/copy.hpp"
#include "transport/shm/doorway.hpp"
#include "transport/shm/shared_read.hpp"
#include "transport/transport.hpp"

namespace xe::shm {

class Channel final : public transport::Channel {
 public:
  Channel(const wire::Address& self, const wire::Address& peer, RingShape shape,
          Attention& attention);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  bool send(const wire::Header& header, Bytes body, Bytes payload) override;
  Result<transport::ReadGrant> grant_read(const gpu::Span& memory) override;
  Result<transport::ReadGrant> grant_segment_read(const gpu::Span& memory,
                                                  const gpu::SharedHandle& segment) override;
  transport::ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                            transport::Completion& completion) override;
  void disconnect(Error why) override;

  void set_listener(transport::ChannelHandler& listener) { listener_ = &listener; }
  void call_peer();
  void adopt(Lane<Consumer> lane);
  void arm();

  bool poll() {
    constexpr uint32_t kBatch = 32;
    bool worked = in_.ring.has_packet();
    if (worked) receive(kBatch);
    if (reading_ || claiming_ ||
        out_.ring.control().help.unclaimed.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      if (claiming_ && !worked) claiming_ = out_.ring.claim_data();
      worked |= move_bulk();
    }
    return worked;
  }

  // Lets go of the memory of a ring that has long been idle.
  void rest(Clock::time_point now);

  // A peer's last ring may still be at the doorway when it dies. So the link first asks which
  // channels have ended, then takes its callers, and only then lets those channels say so.
  bool has_ended() const;
  void report_end();

 private:
  struct DeviceRead {
    transport::Completion* completion;
    std::shared_ptr<const void> source;  // Keeps the import or the segment.
    std::unique_ptr<gpu::Work> work;
  };

  void pair_rings();
  Side side() const { return self_.endpoint < peer_.endpoint ? kLower : kHigher; }
  void receive(uint32_t most);
  void break_off(Error why);
  bool send_slowly(const wire::Header& header, Bytes body, Bytes payload);
  bool after_push();
  bool wake_consumer();
  void close(Closure closure);
  Error why_ended() const;

  transport::ReadStart read_host(uint64_t from, const gpu::Span& into,
                                 transport::Completion& completion);
  transport::ReadStart read_device(const wire::RemoteBuffer& from, uint64_t offset,
                                   const gpu::Span& into, transport::Completion& completion);
  transport::ReadStart read_segment(const wire::RemoteBuffer& from, uint64_t offset,
                                    const gpu::Span& into, transport::Completion& completion);
  Status check_source() const;
  bool move_bulk();

  Lane<Producer> out_;
  Lane<Consumer> in_;
  transport::ChannelHandler* listener_ = nullptr;
  bool reading_ = false;
  bool claiming_ = false;
  bool helps_ = true;
  bool ended_ = false;
  std::optional<Error> failure_;

  std::optional<SharedRead> shared_read_;
  transport::Completion* shared_read_completion_ = nullptr;
  std::list<DeviceRead> device_reads_;

  uint64_t written_at_last_look_ = 0;
  Clock::time_point idle_since_;

  const wire::Address& self_;
  wire::Address peer_;
  RingShape shape_;
  Attention& attention_;
};

}  // namespace xe::shm
