// The trial transfer between a NIC and a GPU. Over a QP that is connected to itself, the NIC writes
// random bytes to the GPU. The GPU copies them, and the NIC reads the copy back.
#include <algorithm>
#include <thread>

#include "gpu/buffer.hpp"
#include "gpu/copy.hpp"
#include "gpu/device_allocation.hpp"
#include "transport/ib/rc_qp.hpp"
#include "util/random.hpp"

namespace xe::ib {
namespace {

constexpr uint32_t kSize = 256;

class Loopback final : private RcQpOwner {
 public:
  Status open(const Port& port) {
    Status status = rail_.start(port, 0, 0, [] {});
    if (status) with_async_blocked([&] { status = qp_.open(rail_, 0, {.sends = 3}, *this); });
    return status ? qp_.connect_to_itself() : status;
  }

  Status read(ibv_sge into, uint64_t from, uint32_t rkey) {
    using namespace std::chrono_literals;
    if (Status posted = check_verb("ibv_post_send", qp_.read(into, from, rkey, {})); !posted) {
      return posted;
    }
    ibv_wc completion{};
    completion.status = IBV_WC_RESP_TIMEOUT_ERR;
    // The tries are counted, since the clock also runs while the process is stopped.
    for (int tries = 100000; tries > 0 && ibv_poll_cq(rail_.cqs().at(0), 1, &completion) == 0;
         --tries) {
      std::this_thread::sleep_for(100us);
    }
    if (completion.status == IBV_WC_SUCCESS) return {};
    return fail(rail_.is_up() ? FI_EIO : FI_EHOSTUNREACH, "{}",
                ibv_wc_status_str(completion.status));
  }

 private:
  void completed(RcQp& /*qp*/, const WrResources& /*resources*/,
                 ibv_wc_status /*status*/) override {}

  Rail rail_;
  RcQp qp_;
};

Result<Port> port_of(const Nic& nic) {
  const auto is_its_port = [&](const Port& port) {
    return port.device == nic.name() && !port.problem;
  };
  std::vector<Port> ports = choose_ports().value_or(std::vector<Port>());
  if (std::ranges::none_of(ports, is_its_port)) ports = list_ports();
  if (const auto port = std::ranges::find_if(ports, is_its_port); port != ports.end()) return *port;
  return fail(FI_EHOSTUNREACH, "{} has no active port", nic.name());
}

// Only what the NIC does can show that the path is broken.
Failure inconclusive(const Error& error) {
  return fail(error.code == FI_EIO ? FI_EOTHER : error.code, "{}", error.cause);
}

}  // namespace

Status Nic::try_transfer(gpu::Device& device) {
  const auto host = allocate(2 * size_t{kSize}, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
  if (!host) return inconclusive(host.error());
  const auto buffer = gpu::allocate_exportable(device, 64 * kKiB);
  if (!buffer) return inconclusive(buffer.error());
  const gpu::Span& memory = **buffer;
  const uint64_t address = mr::nic_address(memory);
  const auto mr = create("ibv_reg_dmabuf_mr", [&] {
    return ibv_reg_dmabuf_mr(pd(), 0, memory.allocation->size(), address,
                             memory.allocation->dmabuf().value(),
                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
  });
  if (!mr) return inconclusive(mr.error());
  Loopback loopback;
  const Status opened =
      port_of(*this).and_then([&](const Port& port) { return loopback.open(port); });
  if (!opened) return inconclusive(opened.error());

  const std::span<uint64_t> words(reinterpret_cast<uint64_t*>(host->data()),
                                  kSize / sizeof(uint64_t));
  std::ranges::generate(words, random_id);
  Status status =
      loopback.read({address, kSize, (*mr)->lkey}, host->part(0, 0).addr, host->mr->rkey);
  if (status) status = loopback.read(discard_sge(), address + kSize - 1, (*mr)->rkey);
  if (!status) return status;
  status = gpu::start_copy(memory.part(kSize, kSize), memory.part(0, kSize))
               .and_then([](const auto& copy) { return copy->wait(); });
  if (!status) return inconclusive(status.error());
  status = loopback.read(host->part(kSize, kSize), address + kSize, (*mr)->rkey);
  if (!status || std::memcmp(host->data(), host->data() + kSize, kSize) == 0) return status;
  return fail(FI_EIO, "the bytes came back changed");
}

}  // namespace xe::ib
