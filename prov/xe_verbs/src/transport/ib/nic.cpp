// Opens a NIC, registers memory with it, and reads its asynchronous events.
#include "transport/ib/nic.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstdlib>
#include <vector>

#include "topo/pci.hpp"
#include "util/counters.hpp"
#include "util/log.hpp"

namespace xe::ib {
namespace {

// Relaxed ordering is safe for host memory, because nobody looks at the data before the completion
// that follows all of it. Device memory is strictly ordered, or a flush read could pass the writes.
constexpr unsigned kHostAccess = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;
constexpr unsigned kDeviceAccess = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_LOCAL_WRITE;

Result<Owned<ibv_context>> open_context(const std::string& name) {
  int count = 0;
  const auto devices = create("ibv_get_device_list", [&] { return ibv_get_device_list(&count); });
  if (!devices) return fail(devices);
  for (int i = 0; i < count; ++i) {
    ibv_device* device = devices->get()[i];
    if (name != ibv_get_device_name(device)) continue;
    return create("ibv_open_device", [&] { return ibv_open_device(device); });
  }
  return fail(FI_EIO, "the NIC {} has gone", name);
}

// Probes for ibv_reg_dmabuf_mr by passing it an invalid descriptor. A driver that has the verb gets
// as far as refusing the descriptor, which gives a different errno.
bool has_dmabuf_verb(ibv_pd* pd) {
  errno = 0;
  const Owned<ibv_mr> none(ibv_reg_dmabuf_mr(pd, 0, 1, 0, -1, IBV_ACCESS_LOCAL_WRITE));
  return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT && errno != ENOSYS;
}

}  // namespace

Result<Nic*> Nic::open(const std::string& name) {
  static auto& opened = *new std::vector<std::unique_ptr<Nic>>;
  Result<Nic*> result;
  with_async_blocked([&] {
    for (const auto& nic : opened) {
      if (nic->name_ != name || nic->process_ != ::getpid()) continue;
      result = nic.get();
      return;
    }
    auto nic = std::make_unique<Nic>();
    result = nic->start(name).map([&] { return opened.emplace_back(std::move(nic)).get(); });
  });
  return result;
}

Status Nic::start(const std::string& name) {
  name_ = name;
  pci_ = topo::nic_device(name);
  Status status = store(context_, open_context(name));
  if (status) status = check_verb("ibv_query_device", ibv_query_device(context(), &limits_));
  if (status) status = store(pd_, create("ibv_alloc_pd", [&] { return ibv_alloc_pd(context()); }));
  if (status)
    status = store(keepalive_byte_, allocate(1, IBV_ACCESS_REMOTE_READ, kKeepaliveAddress));
  if (status) status = store(discard_byte_, allocate(1));
  if (!status) return status;
  takes_dmabufs_ = has_dmabuf_verb(pd());
  return store(events_, on_readable(context_->async_fd, [this] { read_event(); }));
}

Result<PinnedMemory> Nic::allocate(size_t size, unsigned access, uint64_t address) const {
  PinnedMemory memory;
  if (auto mapped = store(memory.mapping, Mapping::anonymous(size)); !mapped) return fail(mapped);
  // Before Linux 5.12, copy-on-write after a fork would move the parent off the pages that the NIC
  // uses.
  ::madvise(memory.data(), size, MADV_DONTFORK);
  if (address == 0) address = reinterpret_cast<uintptr_t>(memory.data());
  const auto registered =
      store(memory.mr, create("ibv_reg_mr", [&] {
              return ibv_reg_mr_iova2(pd(), memory.data(), size, address, access);
            }));
  if (!registered) return fail(registered);
  return memory;
}

Result<mr::MrRef> Nic::register_host(const mr::Range& range, mr::Access access) {
  const unsigned flags = kHostAccess | (access == mr::Access::write ? IBV_ACCESS_LOCAL_WRITE : 0);
  return adopt("ibv_reg_mr",
               ibv_reg_mr(pd(), reinterpret_cast<void*>(range.start), range.size(), flags));
}

// In its fork-safe mode, libibverbs keeps every registered page from a forked child.
bool Nic::may_register_more() const {
  static const bool harmless = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED &&
                               std::getenv("RDMAV_FORK_SAFE") == nullptr &&
                               std::getenv("IBV_FORK_SAFE") == nullptr;
  return harmless;
}

Result<mr::MrRef> Nic::register_dmabuf(int fd, size_t size, uint64_t address) {
  return adopt("ibv_reg_dmabuf_mr", ibv_reg_dmabuf_mr(pd(), 0, size, address, fd, kDeviceAccess));
}

Result<mr::MrRef> Nic::adopt(const char* verb, ibv_mr* mr) const {
  if (mr == nullptr) return fail_call(verb);
  count(Counter::registrations);
  const std::shared_ptr<ibv_mr> owner(mr, [this](ibv_mr* dropped) {
    // A forked child shares the device context, and must not deregister its parent's MR.
    if (process_ == ::getpid()) ibv_dereg_mr(dropped);
  });
  const auto both = std::make_shared<std::pair<mr::MrKeys, std::shared_ptr<ibv_mr>>>(
      mr::MrKeys{mr->lkey, mr->rkey}, owner);
  return mr::MrRef(both, &both->first);
}

topo::Check Nic::check_dmabuf() {
  if (takes_dmabufs_) return {};
  return topo::Problem{
      fmt::format("the NIC {} cannot register a dma-buf", name_),
      "use a NIC whose driver has ibv_reg_dmabuf_mr (mlx5, irdma, bnxt_re), with a current kernel "
      "and rdma-core"};
}

// Reads one asynchronous event. Only the failure of the whole device is acted on here: an error on
// one QP also appears in its completions, and is handled there.
void Nic::read_event() {
  ibv_async_event event{};
  if (ibv_get_async_event(context(), &event) != 0) {
    if (errno == EAGAIN || errno == EINTR) return;
    failed_ = true;
    events_ = {};
    return;
  }
  const ibv_event_type type = event.event_type;
  ibv_ack_async_event(&event);
  if (type == IBV_EVENT_DEVICE_FATAL) failed_ = true;
  // An access error is what a peer's RMA meets in a region that has just been closed.
  if (type != IBV_EVENT_QP_LAST_WQE_REACHED && type != IBV_EVENT_COMM_EST &&
      type != IBV_EVENT_QP_ACCESS_ERR) {
    log_warn("{}: {}", name_, ibv_event_type_str(type));
  }
}

Result<AsyncHandler> on_readable(int fd, std::function<void()> callback) {
  if (::fcntl(fd, F_SETFL, O_NONBLOCK) != 0) return fail_call("fcntl");
  return AsyncHandler::readable(fd, std::move(callback));
}

}  // namespace xe::ib
