// The two rings between this endpoint and one peer on its node, and reads of that peer's memory.
#pragma once

#include <list>
#include <optional>

#include "gpu/copy.hpp"
#include "link/link.hpp"
#include "shm/doorway.hpp"
#include "shm/shared_read.hpp"

namespace xe::shm {

class Channel final : public link::Channel {
 public:
  Channel(const wire::Address& self, const wire::Address& peer, RingShape shape,
          Attention& attention);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  bool send(const wire::Header& header, Bytes body, Bytes payload) override;
  Result<link::Exposure> expose(const gpu::Span& memory) override;
  Result<link::Exposure> expose_segment(const gpu::Span& memory,
                                        const gpu::SharedHandle& segment) override;
  link::ReadStart read(const wire::Window& from, uint64_t offset, const gpu::Span& into,
                       link::Completion& completion) override;
  void abandon(Error why) override;

  void set_listener(link::Listener& listener) { listener_ = &listener; }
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
    link::Completion* completion;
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

  link::ReadStart read_host(uint64_t from, const gpu::Span& into, link::Completion& completion);
  link::ReadStart read_device(const wire::Window& from, uint64_t offset, const gpu::Span& into,
                              link::Completion& completion);
  link::ReadStart read_segment(const wire::Window& from, uint64_t offset, const gpu::Span& into,
                               link::Completion& completion);
  Status check_source() const;
  bool move_bulk();

  Lane<Producer> out_;
  Lane<Consumer> in_;
  link::Listener* listener_ = nullptr;
  bool reading_ = false;
  bool claiming_ = false;
  bool helps_ = true;
  bool ended_ = false;
  std::optional<Error> failure_;

  std::optional<SharedRead> shared_read_;
  link::Completion* shared_read_completion_ = nullptr;
  std::list<DeviceRead> device_reads_;

  uint64_t written_at_last_look_ = 0;
  Clock::time_point idle_since_;

  const wire::Address& self_;
  wire::Address peer_;
  RingShape shape_;
  Attention& attention_;
};

}  // namespace xe::shm
