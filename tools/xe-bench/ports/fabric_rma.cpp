// libfabric's RMA and atomics, completed by a counter as MPICH and OpenSHMEM do.
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include <cstring>

#include "ports/fabric.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

class FabricRmaPort final : public RmaPort {
 public:
  FabricRmaPort(const Options& options, const Memory& memory, const RmaSetup& setup)
      : setup_(setup),
        domain_(options, FI_RMA | FI_ATOMIC | (memory.gpu() != nullptr ? FI_HMEM : 0), true),
        counter_(domain_.open_counter()),
        endpoint_(domain_, counter_.get()),
        source_(domain_.register_buffer(memory, setup.source, setup.capacity, FI_WRITE, 1)),
        exposed_(domain_.register_buffer(memory, setup.exposed, setup.capacity,
                                         FI_READ | FI_REMOTE_READ | FI_REMOTE_WRITE, 2)),
        inject_size_(memory.gpu() != nullptr ? 0 : domain_.info->tx_attr->inject_size) {}

  std::string description() const override { return domain_.description(); }

  std::string address() override {
    const bool by_address = (domain_.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
    const Region own{by_address ? reinterpret_cast<uint64_t>(setup_.exposed) : 0,
                     fi_mr_key(exposed_.get())};
    return std::string(reinterpret_cast<const char*>(&own), sizeof own) + endpoint_.address();
  }

  void connect(const std::string& address) override {
    std::memcpy(&remote_, address.data(), sizeof remote_);
    peer_ = endpoint_.insert(address.substr(sizeof remote_));
  }

  size_t start(RmaOperation operation, size_t size, size_t count) override {
    fid_ep* const endpoint = endpoint_.get();
    void* const source = fi_mr_desc(source_.get());
    void* const result = fi_mr_desc(exposed_.get());
    const auto [address, key] = remote_;
    if (operation == RmaOperation::get) {
      return post(count, "fi_read", [&, address = address, key = key](void* context) {
        return fi_read(endpoint, setup_.exposed, size, result, peer_, address, key, context);
      });
    }
    if (operation == RmaOperation::atomic) {
      return post(count, "fi_fetch_atomic", [&](void* context) {
        return fi_fetch_atomic(endpoint, setup_.source, 1, source, setup_.exposed, result, peer_,
                               remote_.address, remote_.key, FI_UINT64, FI_SUM, context);
      });
    }
    if (size <= inject_size_) {
      return post(count, "fi_inject_write", [&](void* /*context*/) {
        return fi_inject_write(endpoint, setup_.source, size, peer_, remote_.address, remote_.key);
      });
    }
    return post(count, "fi_write", [&](void* context) {
      return fi_write(endpoint, setup_.source, size, source, peer_, remote_.address, remote_.key,
                      context);
    });
  }

  // Only errors reach the CQ, which is read now and then.
  bool poll() override {
    constexpr unsigned kPollsBetweenErrorChecks = 1024;
    if (fi_cntr_read(counter_.get()) == posted_) {
      contexts_used_ = 0;
      return true;
    }
    if (++polls_ % kPollsBetweenErrorChecks == 0) endpoint_.poll();
    return false;
  }

 private:
  struct Region {
    uint64_t address;
    uint64_t key;
  };

  size_t post(size_t count, const char* call, const auto& start) {
    size_t started = 0;
    while (started < count && accepted(start(&contexts_[contexts_used_ + started]), call))
      ++started;
    contexts_used_ += started;
    posted_ += started;
    return started;
  }

  RmaSetup setup_;
  std::array<fi_context2, kMaxWindow> contexts_{};
  Domain domain_;
  Owned<fid_cntr> counter_;
  Endpoint endpoint_;
  Owned<fid_mr> source_;
  Owned<fid_mr> exposed_;
  size_t inject_size_;
  Region remote_{};
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  uint64_t posted_ = 0;
  size_t contexts_used_ = 0;
  unsigned polls_ = 0;
};

}  // namespace

std::unique_ptr<RmaPort> open_fabric_rma_port(const Options& options, const Memory& memory,
                                              const RmaSetup& setup) {
  return std::make_unique<FabricRmaPort>(options, memory, setup);
}

}  // namespace xe::bench
