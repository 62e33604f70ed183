// The baselines with no library at all: a counter in shared memory announces a message, and the
// receiver copies it from the sender's imported buffer, in one step or by way of pinned memory.
#include <sched.h>

#include <array>
#include <atomic>

#include "harness/team.hpp"
#include "ports/open.hpp"
#include "util/mapping.hpp"
#include "util/random.hpp"
#include "util/unix_socket.hpp"

namespace xe::bench {
namespace {

// Written by its owner only.
struct Progress {
  std::atomic<uint64_t> sent;
  std::atomic<uint64_t> received;
};

template <class Attempt>
auto when_ready(const Attempt& attempt) {
  for (;; ::sched_yield()) {
    auto result = attempt();
    if (result || result.error().code != FI_EAGAIN) return or_throw(std::move(result));
  }
}

// Some drivers close the descriptor and some do not, so it is given up either way.
ze_app::Memory import_buffer(const ze_app::Gpu& gpu, UniqueFd descriptor, size_t size) {
  auto imported = ze_app::described<ze_external_memory_import_fd_t>(
      ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
  imported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  imported.fd = descriptor.release();
  auto request =
      ze_app::described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
  request.pNext = &imported;
  void* address = nullptr;
  ZE_APP_CALL(zeMemAllocDevice, gpu.context(), &request, size, 0, gpu.device(), &address);
  return {static_cast<uint8_t*>(address), ze_app::Free{gpu.context()}};
}

class CopyPort final : public Port {
 public:
  CopyPort(const ze_app::Gpu& gpu, const PortSetup& setup, bool staged)
      : gpu_(gpu),
        setup_(setup),
        staging_(staged ? gpu.alloc(setup.capacity, ze_app::Kind::host) : nullptr) {}

  std::string description() const override {
    return staging_ ? "unpipelined copies through pinned memory" : "bare imported copy";
  }

  std::string address() override { return std::to_string(name_); }

  void connect(const std::string& address) override {
    const LocalConnection out = or_throw(connect_local(std::stoull(address)));
    const std::array descriptors{segment_.get(), ze_app::export_fd(gpu_, setup_.send_buffer)};
    or_throw(send_datagram(out.socket.get(), bytes_of(name_), descriptors));

    const LocalConnection in = when_ready([&] { return accept_local(listener_.get()); });
    std::array<std::byte, sizeof name_> name{};
    Datagram given = when_ready([&] { return receive_datagram(in.socket.get(), name); });
    theirs_ = or_throw(map_segment(given.descriptors.at(0).get(), sizeof(Progress)));
    source_ = import_buffer(gpu_, std::move(given.descriptors.at(1)), setup_.capacity);
  }

  size_t send(size_t, size_t count) override {
    progress(ours_).sent += count;
    return count;
  }

  size_t receive(size_t size, size_t count) override {
    size_ = size;
    posted_ += count;
    return count;
  }

  size_t poll() override {
    Progress& ours = progress(ours_);
    const Progress& theirs = progress(theirs_);
    if (ours.received < posted_ && ours.received < theirs.sent) {
      if (staging_) gpu_.copy(staging_.get(), source_.get(), size_);
      gpu_.copy(setup_.receive_buffer, staging_ ? staging_.get() : source_.get(), size_);
      ++ours.received;
    }
    return (posted_ - ours.received) + (ours.sent - theirs.received);
  }

 private:
  static Progress& progress(const Mapping& page) {
    return *reinterpret_cast<Progress*>(page.data());
  }

  const ze_app::Gpu& gpu_;
  PortSetup setup_;
  ze_app::Memory staging_;
  ze_app::Memory source_;
  uint64_t name_ = random_id();
  UniqueFd listener_ = or_throw(listen_local(name_));
  UniqueFd segment_ = or_throw(create_segment(kTool, sizeof(Progress)));
  Mapping ours_ = or_throw(Mapping::shared(segment_.get(), sizeof(Progress)));
  Mapping theirs_;
  uint64_t posted_ = 0;
  size_t size_ = 0;
};

}  // namespace

std::unique_ptr<Port> open_copy_port(const Memory& memory, const PortSetup& setup, bool staged) {
  return std::make_unique<CopyPort>(*memory.gpu(), setup, staged);
}

}  // namespace xe::bench
