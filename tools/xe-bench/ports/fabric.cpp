#include "ports/fabric.hpp"

#include <fmt/core.h>
#include <rdma/fi_cm.h>
#include <sys/resource.h>

#include <array>
#include <cstdlib>

#include "ports/open.hpp"
#include "support/installation.hpp"

namespace xe::bench {
namespace {

constexpr size_t kCompletionsPerRead = 64;

void check(ssize_t result, const char* call) {
  if (result != 0) throw_fabric_error(result, call);
}

// Calls a libfabric function that returns an object through an argument, and takes ownership of
// that object.
template <class T>
Owned<T> opened(const char* call, const auto& open) {
  T* object = nullptr;
  check(open(&object), call);
  return Owned<T>(object);
}

// Returns the name of the provider that libfabric will then offer.
std::string select_provider(const std::string& named) {
  ::setenv("FI_PROVIDER", named.empty() ? "xe_verbs" : named.c_str(), named.empty() ? 0 : 1);
  ::setenv("FI_PROVIDER_PATH", tools::find_installation().provider_directory.c_str(), 0);
  return std::getenv("FI_PROVIDER");
}

void raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

class FabricPort final : public Port {
 public:
  FabricPort(const Options& options, const Memory& memory, const PortSetup& setup)
      : setup_(setup),
        domain_(options, memory.gpu() != nullptr ? FI_HMEM : 0, true),
        endpoint_(domain_),
        send_region_(register_if_needed(memory, setup.send_buffer, 1)),
        receive_region_(register_if_needed(memory, setup.receive_buffer, 2)),
        send_descriptor_(send_region_ ? fi_mr_desc(send_region_.get()) : nullptr),
        receive_descriptor_(receive_region_ ? fi_mr_desc(receive_region_.get()) : nullptr) {
    // An inject carries no descriptor, so a provider that needs one would take it for host memory.
    const bool labelled = memory.gpu() != nullptr && send_region_;
    if (setup.use != PortSetup::every_completion && !labelled) {
      inject_below_ = domain_.info->tx_attr->inject_size + 1;
    }
  }

  std::string description() const override { return domain_.description(); }
  std::string address() override { return endpoint_.address(); }
  void connect(const std::string& address) override { peer_ = endpoint_.insert(address); }

  size_t send(size_t size, size_t count) override {
    fid_ep* const endpoint = endpoint_.get();
    if (size >= inject_below_) {
      return post(count, "fi_tsend", [&](void* context) {
        return fi_tsend(endpoint, setup_.send_buffer, size, send_descriptor_, peer_, 0, context);
      });
    }
    size_t started = 0;
    while (started < count &&
           accepted(fi_tinject(endpoint, setup_.send_buffer, size, peer_, 0), "fi_tinject")) {
      ++started;
    }
    return started;
  }

  size_t receive(size_t size, size_t count) override {
    fid_ep* const endpoint = endpoint_.get();
    return post(count, "fi_trecv", [&](void* context) {
      return fi_trecv(endpoint, setup_.receive_buffer, size, receive_descriptor_, FI_ADDR_UNSPEC, 0,
                      0, context);
    });
  }

  size_t poll() override {
    unfinished_ -= endpoint_.poll();
    if (unfinished_ == 0) contexts_used_ = 0;
    return unfinished_;
  }

 private:
  size_t post(size_t count, const char* call, const auto& start) {
    fi_context2* const first = &contexts_[contexts_used_];
    fi_context2* context = first;
    while (context != first + count && accepted(start(context), call)) ++context;
    const size_t started = context - first;
    contexts_used_ += started;
    unfinished_ += started;
    return started;
  }

  Owned<fid_mr> register_if_needed(const Memory& memory, void* buffer, uint64_t key) const {
    const int mode = domain_.info->domain_attr->mr_mode;
    const bool on_gpu = memory.gpu() != nullptr;
    if ((mode & (on_gpu ? FI_MR_LOCAL | FI_MR_HMEM : FI_MR_LOCAL)) == 0) return nullptr;
    return domain_.register_buffer(memory, buffer, setup_.capacity, FI_SEND | FI_RECV, key);
  }

  PortSetup setup_;
  std::array<fi_context2, 2 * kMaxWindow> contexts_{};
  Domain domain_;
  Endpoint endpoint_;
  Owned<fid_mr> send_region_;
  Owned<fid_mr> receive_region_;
  void* send_descriptor_;
  void* receive_descriptor_;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  size_t inject_below_ = 0;
  size_t unfinished_ = 0;
  size_t contexts_used_ = 0;
};

}  // namespace

void throw_fabric_error(ssize_t result, const char* call) {
  throw std::runtime_error(fmt::format("{}: {}", call, fi_strerror(static_cast<int>(-result))));
}

Domain::Domain(const Options& options, uint64_t capabilities, bool may_register) {
  const std::string provider = select_provider(options.provider);
  raise_descriptor_limit();
  const Owned<fi_info> hints(fi_allocinfo());
  hints->caps = FI_TAGGED | capabilities;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                (may_register ? FI_MR_LOCAL | FI_MR_HMEM : 0);
  const std::string search =
      fmt::format("looking for provider '{}'{}", provider,
                  (capabilities & FI_HMEM) != 0 ? " with device memory" : "");
  info = opened<fi_info>(search.c_str(), [&](fi_info** found) {
    return fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), found);
  });
  fabric = opened<fid_fabric>(
      "fi_fabric", [&](fid_fabric** made) { return fi_fabric(info->fabric_attr, made, nullptr); });
  domain = opened<fid_domain>("fi_domain", [&](fid_domain** made) {
    return fi_domain(fabric.get(), info.get(), made, nullptr);
  });
}

std::string Domain::description() const {
  return fmt::format("{} in libfabric {}.{}", info->fabric_attr->prov_name, FI_MAJOR(fi_version()),
                     FI_MINOR(fi_version()));
}

Owned<fid_mr> Domain::register_buffer(const Memory& memory, void* buffer, size_t size,
                                      uint64_t access, uint64_t key) const {
  const iovec range{buffer, size};
  fi_mr_attr attributes{};
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = access;
  attributes.requested_key = key;
  attributes.iface = memory.gpu() != nullptr ? FI_HMEM_ZE : FI_HMEM_SYSTEM;
  attributes.device.ze = static_cast<int>(memory.device_index());
  return opened<fid_mr>("fi_mr_regattr", [&](fid_mr** region) {
    return fi_mr_regattr(domain.get(), &attributes, 0, region);
  });
}

Owned<fid_cntr> Domain::open_counter() const {
  fi_cntr_attr attributes{};
  return opened<fid_cntr>("fi_cntr_open", [&](fid_cntr** made) {
    return fi_cntr_open(domain.get(), &attributes, made, nullptr);
  });
}

Endpoint::Endpoint(const Domain& domain, fid_cntr* counter) {
  fid_domain* const parent = domain.domain.get();
  fi_av_attr table{};
  table.type = FI_AV_TABLE;
  peers_ = opened<fid_av>("fi_av_open",
                          [&](fid_av** made) { return fi_av_open(parent, &table, made, nullptr); });
  fi_cq_attr queue{};
  queue.format = FI_CQ_FORMAT_TAGGED;
  completions_ = opened<fid_cq>(
      "fi_cq_open", [&](fid_cq** made) { return fi_cq_open(parent, &queue, made, nullptr); });
  endpoint_ = opened<fid_ep>("fi_endpoint", [&](fid_ep** made) {
    return fi_endpoint(parent, domain.info.get(), made, nullptr);
  });
  check(fi_ep_bind(get(), &peers_->fid, 0), "fi_ep_bind");
  const uint64_t selective = counter != nullptr ? FI_SELECTIVE_COMPLETION : 0;
  check(fi_ep_bind(get(), &completions_->fid, FI_TRANSMIT | FI_RECV | selective), "fi_ep_bind");
  if (counter != nullptr) check(fi_ep_bind(get(), &counter->fid, FI_READ | FI_WRITE), "fi_ep_bind");
  check(fi_enable(get()), "fi_enable");
}

std::string Endpoint::address() const {
  std::array<char, 256> name{};
  size_t size = name.size();
  check(fi_getname(&get()->fid, name.data(), &size), "fi_getname");
  return {name.data(), size};
}

fi_addr_t Endpoint::insert(const std::string& address) {
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(peers_.get(), address.c_str(), 1, &peer, 0, nullptr);
  if (inserted != 1) throw_fabric_error(inserted < 0 ? inserted : -FI_EINVAL, "fi_av_insert");
  return peer;
}

size_t Endpoint::poll() {
  std::array<fi_cq_tagged_entry, kCompletionsPerRead> entries;
  const ssize_t read = fi_cq_read(completions_.get(), entries.data(), entries.size());
  if (read >= 0) return read;
  if (read == -FI_EAGAIN) return 0;
  fi_cq_err_entry error{};
  if (fi_cq_readerr(completions_.get(), &error, 0) != 1) throw_fabric_error(read, "fi_cq_read");
  const char* cause =
      fi_cq_strerror(completions_.get(), error.prov_errno, error.err_data, nullptr, 0);
  throw std::runtime_error(fmt::format("an operation failed: {} ({})", fi_strerror(error.err),
                                       cause != nullptr ? cause : "no detail"));
}

std::unique_ptr<Port> open_fabric_port(const Options& options, const Memory& memory,
                                       const PortSetup& setup) {
  return std::make_unique<FabricPort>(options, memory, setup);
}

}  // namespace xe::bench
