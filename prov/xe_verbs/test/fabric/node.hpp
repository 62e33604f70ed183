// Helpers for tests that use the provider through libfabric, as any program does. The same tests
// therefore run over verbs too, in a guest with FI_XE_VERBS_LOCAL=0.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_xe_verbs.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "../harness.hpp"
#include "ze_app.hpp"

namespace xe::test {

using Data = std::vector<uint8_t>;
using Name = std::array<uint8_t, 56>;
using ze_app::pattern;

constexpr size_t kKi = 1024;
constexpr size_t kMi = 1024 * kKi;

// Throws unless a libfabric call returned zero or more. Unlike an assertion it works in a child.
void must(ssize_t result, const char* call);
#define MUST(call) ::xe::test::must(call, #call)
#define REQUIRE(condition) ::xe::test::must((condition) ? 0 : -FI_EOTHER, #condition)

struct Close {
  template <class T>
  void operator()(T* object) const {
    fi_close(&object->fid);
  }
};
template <class T>
using Owned = std::unique_ptr<T, Close>;
using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

// Hints for every capability, with no lock. They also point libfabric at the provider under test.
Info make_hints();

struct Entry : fi_cq_err_entry {
  fi_addr_t source;
  std::string cause;
};

struct Options {
  std::function<void(fi_info&)> hints = nullptr;
  std::function<void(struct Node&)> before_enable = nullptr;
  uint64_t bind_flags = 0;
  fi_wait_obj wait = FI_WAIT_NONE;
  fi_cq_format format = FI_CQ_FORMAT_TAGGED;
  const char* service = nullptr;  // On loopback.
};

// An endpoint, in a domain of its own.
struct Node {
  explicit Node(const Options& options = {});
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Name name() const;
  fi_addr_t insert(const Name& name) const;
  // Exchanges addresses with another process, and inserts that one's.
  fi_addr_t meet(Pipe& pipe) const;

  // Makes the calling thread the one that polls this node. The thread that made it must have ended.
  void move_here();
  // Moves what the queue has to `entries`.
  void poll();
  // These poll every Node of the thread, and throw after a minute.
  Entry next();
  Entry success();
  // Repeats a call that returns -FI_EAGAIN.
  void post(const std::function<ssize_t()>& call);
  void send(const void* buffer, size_t size, fi_addr_t to, uint64_t tag = 0,
            void* context = nullptr);
  void receive(void* buffer, size_t size, fi_addr_t from = FI_ADDR_UNSPEC, uint64_t tag = 0,
               void* context = nullptr);

  Owned<fid_mr> register_memory(const void* buffer, size_t size,
                                uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE) const;
  fid_cntr* add_counter(uint64_t events);
  const fi_xe_verbs_ep_ops& extensions() const;
  fi_xe_verbs_traffic traffic() const;
  uint64_t counted(const char* counter) const;

  Info info{nullptr, fi_freeinfo};
  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
  Owned<fid_av> av;
  Owned<fid_cq> cq;
  std::vector<Owned<fid_cntr>> counters;
  Owned<fid_ep> ep;
  std::deque<Entry> entries;
};

// Two nodes, each of which knows the other as address 0.
struct Pair {
  explicit Pair(const Options& options = {});

  // Sends one message from a to b.
  void transfer(void* to, const void* from, size_t size);

  Node a;
  Node b;
};

void poll_until(const std::function<bool()>& holds);
// Polls for a while, so that packets in flight arrive.
void settle();
bool over_verbs();

// The application's memory, of any kind.
class Buffer {
 public:
  enum Kind { host, host_usm, shared_usm, device, exportable };

  Buffer(const ze_app::Gpu* gpu, Kind kind, size_t size);

  uint8_t* get() { return usm_ ? usm_.get() : host_.data(); }
  size_t size() const { return size_; }
  void write(const Data& data);
  Data read(size_t size = SIZE_MAX);

 private:
  const ze_app::Gpu* gpu_;
  size_t size_;
  Data host_;
  ze_app::Memory usm_;
};

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
inline void* context_of(size_t number) { return reinterpret_cast<void*>(number); }

}  // namespace xe::test
