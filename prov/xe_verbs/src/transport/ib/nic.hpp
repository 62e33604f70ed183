// One opened NIC, shared by all the endpoints of a process so that they share its registrations.
#pragma once

#include <atomic>
#include <string>

#include "common/bytes.hpp"
#include "mr/registrar.hpp"
#include "transport/ib/verbs.hpp"
#include "util/async_thread.hpp"
#include "util/mapping.hpp"

namespace xe::ib {

// Zeroed memory of the link's own, registered with one NIC.
struct PinnedMemory {
  Mapping mapping;
  Owned<ibv_mr> region;

  std::byte* data() const { return mapping.data(); }
  ibv_sge part(size_t offset, size_t size) const {
    return {reinterpret_cast<uintptr_t>(data() + offset), static_cast<uint32_t>(size),
            region->lkey};
  }
};

// Lives as long as the process, since cached registrations do. Any thread may use it.
class Nic final : public mr::Registrar {
 public:
  static Result<Nic*> open(const std::string& name);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  const ibv_device_attr& limits() const { return limits_; }
  const std::string& name() const { return name_; }

  // Whether the device has reported a fatal error, after which nothing completes.
  bool failed() const { return failed_; }

  Result<PinnedMemory> allocate(size_t size, unsigned access = IBV_ACCESS_LOCAL_WRITE) const;

  // A byte that peers read to learn that we are still here.
  const ibv_mr& beacon() const { return *beacon_.region; }
  // Where reads land whose byte nobody wants.
  ibv_sge sink() const { return sink_.part(0, 1); }

  Result<mr::Region> register_host(const mr::Range& range, mr::Access access) override;
  Result<mr::Region> register_dmabuf(int fd, size_t size, uint64_t address) override;
  topo::Check check_dmabuf() override;
  const std::string& driver() const override { return driver_; }

 private:
  Status start(const std::string& name);
  Result<mr::Region> adopt(const char* verb, ibv_mr* region) const;
  void read_event();

  const pid_t process_ = ::getpid();
  std::string name_;
  std::string driver_;
  Owned<ibv_context> context_;
  ibv_device_attr limits_{};
  Owned<ibv_pd> domain_;
  PinnedMemory beacon_;
  PinnedMemory sink_;
  bool takes_dmabufs_ = false;
  std::atomic<bool> failed_{false};
  AsyncHandler events_;
};

// Runs `callback` on the async thread while the descriptor is readable. Reading it then never
// blocks.
Result<AsyncHandler> watch_events(int fd, std::function<void()> callback);

}  // namespace xe::ib
