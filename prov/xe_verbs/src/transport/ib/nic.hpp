// An open NIC: its device context and protection domain (PD). All the endpoints of a process share
// it, so that they also share its MRs.
#pragma once

#include <atomic>
#include <string>

#include "common/bytes.hpp"
#include "mr/registrar.hpp"
#include "transport/ib/verbs.hpp"
#include "util/async_thread.hpp"
#include "util/mapping.hpp"

namespace xe::ib {

// Host memory that the transport has allocated for itself, zeroed and registered with one NIC.
struct PinnedMemory {
  Mapping mapping;
  Owned<ibv_mr> mr;

  std::byte* data() const { return mapping.data(); }
  // Returns the scatter-gather entry for a range of the memory.
  ibv_sge part(size_t offset, size_t size) const {
    return {reinterpret_cast<uintptr_t>(data() + offset), static_cast<uint32_t>(size), mr->lkey};
  }
};

// The address by which peers name the byte that they read as a keep-alive, on every NIC.
constexpr uint64_t kKeepaliveAddress = 1 * kMiB;

// A Nic is never destroyed, because cached MRs can live as long as the process. Any thread may use
// it.
class Nic final : public mr::Registrar {
 public:
  // Returns this process's Nic for the verbs device `name`, opening it on first use.
  static Result<Nic*> open(const std::string& name);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* pd() const { return pd_.get(); }
  const ibv_device_attr& limits() const { return limits_; }
  const std::string& name() const { return name_; }

  // Returns whether the device has reported a fatal error, after which nothing completes.
  bool failed() const { return failed_; }

  // Work requests name the memory by `address`, or by its own address if that is zero.
  Result<PinnedMemory> allocate(size_t size, unsigned access = IBV_ACCESS_LOCAL_WRITE,
                                uint64_t address = 0) const;

  uint32_t keepalive_rkey() const { return keepalive_byte_.mr->rkey; }
  // Returns a one-byte destination for keep-alives and flush reads, whose data is not needed.
  ibv_sge discard_sge() const { return discard_byte_.part(0, 1); }

  // Takes ownership of the MR that `verb` returned, or reports the verb's errno if it is null.
  Result<mr::MrRef> adopt(const char* verb, ibv_mr* mr) const;

  Result<mr::MrRef> register_host(const mr::Range& range, mr::Access access) override;
  bool may_register_more() const override;
  Result<mr::MrRef> register_dmabuf(int fd, size_t size, uint64_t address) override;
  topo::Check check_dmabuf() override;
  Status try_transfer(gpu::Device& device) override;
  const topo::PciDevice& pci() const override { return pci_; }

 private:
  Status start(const std::string& name);
  void read_event();

  const pid_t process_ = ::getpid();
  std::string name_;
  topo::PciDevice pci_;
  Owned<ibv_context> context_;
  ibv_device_attr limits_{};
  Owned<ibv_pd> pd_;
  PinnedMemory keepalive_byte_;
  PinnedMemory discard_byte_;
  bool takes_dmabufs_ = false;
  std::atomic<bool> failed_{false};
  AsyncHandler events_;
};

// Makes `fd` non-blocking, and runs `callback` on the async thread whenever it is readable.
Result<AsyncHandler> on_readable(int fd, std::function<void()> callback);

}  // namespace xe::ib
