// Reliable endpoints of any libfabric provider.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_tagged.h>

#include <memory>
#include <string>

#include "harness/memory.hpp"
#include "harness/options.hpp"

namespace xe::bench {

[[noreturn]] void throw_fabric_error(ssize_t result, const char* call);

// False for FI_EAGAIN; throws on any other failure.
inline bool accepted(ssize_t result, const char* call) {
  if (result == 0) return true;
  if (result != -FI_EAGAIN) throw_fabric_error(result, call);
  return false;
}

struct CloseFid {
  void operator()(auto* object) const { fi_close(&object->fid); }
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};

template <class T>
using Owned = std::unique_ptr<T, CloseFid>;

// With FI_THREAD_DOMAIN and manual progress, as MPICH asks. Raises the descriptor limit.
struct Domain {
  // Without `may_register`, providers that need buffers registered are refused.
  Domain(const Options& options, uint64_t capabilities, bool may_register);

  std::string description() const;
  Owned<fid_mr> register_buffer(const Memory& memory, void* buffer, size_t size, uint64_t access,
                                uint64_t key) const;
  Owned<fid_cntr> open_counter() const;

  Owned<fi_info> info;
  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
};

// Has its own address vector, and one completion queue for both directions.
class Endpoint {
 public:
  // With a counter, reads and writes report there, and only their errors go to the queue.
  explicit Endpoint(const Domain& domain, fid_cntr* counter = nullptr);

  fid_ep* get() const { return endpoint_.get(); }
  std::string address() const;
  fi_addr_t insert(const std::string& address);

  // Reads the queue once, and returns how many operations have completed.
  size_t poll();

 private:
  Owned<fid_av> peers_;
  Owned<fid_cq> completions_;
  Owned<fid_ep> endpoint_;
};

}  // namespace xe::bench
