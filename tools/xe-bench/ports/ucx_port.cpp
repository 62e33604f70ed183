// UCX's tag and RMA interfaces as a --plugin, set up as its own ucx_perftest does for speed: one
// thread, no error handling mode, exact tags, and no callbacks where an operation completes at
// once.
#include <ucp/api/ucp.h>

#include <cstring>
#include <stdexcept>
#include <utility>

#include "port.hpp"
#include "rma_port.hpp"

namespace xe::bench {
namespace {

void check(ucs_status_t status, const char* call) {
  if (status == UCS_OK) return;
  throw std::runtime_error(std::string(call) + ": " + ucs_status_string(status));
}

// One worker, with an endpoint to the other rank.
struct Worker {
  explicit Worker(uint64_t wanted) {
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = wanted;
    check(ucp_init(&features, nullptr, &context), "ucp_init");
    ucp_worker_params_t threading{};
    threading.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threading.thread_mode = UCS_THREAD_MODE_SINGLE;
    check(ucp_worker_create(context, &threading, &handle), "ucp_worker_create");
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    ucp_worker_destroy(handle);
    ucp_cleanup(context);
  }

  static std::string description() { return std::string("UCX ") + ucp_get_version_string(); }

  std::string address() const {
    ucp_address_t* address = nullptr;
    size_t size = 0;
    check(ucp_worker_get_address(handle, &address, &size), "ucp_worker_get_address");
    std::string bytes(reinterpret_cast<const char*>(address), size);
    ucp_worker_release_address(handle, address);
    return bytes;
  }

  void connect(const std::string& address) {
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = reinterpret_cast<const ucp_address_t*>(address.data());
    check(ucp_ep_create(handle, &peer, &endpoint), "ucp_ep_create");
  }

  ucp_context_h context = nullptr;
  ucp_worker_h handle = nullptr;
  ucp_ep_h endpoint = nullptr;
};

class UcxPort final : public Port {
 public:
  explicit UcxPort(const PortSetup& setup) : setup_(setup) {
    on_send_.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    on_send_.user_data = this;
    on_receive_ = on_send_;
    on_send_.cb.send = finish;
    on_receive_.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t*,
                             void* port) { finish(request, status, port); };
    if (setup.use != PortSetup::ping_pong) on_send_.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND;
  }

  std::string description() const override { return Worker::description(); }
  std::string address() override { return worker_.address(); }
  void connect(const std::string& address) override { worker_.connect(address); }

  size_t send(size_t size, size_t count) override {
    for (size_t i = 0; i < count; ++i) {
      track(ucp_tag_send_nbx(worker_.endpoint, setup_.send_buffer, size, 0, &on_send_));
    }
    return count;
  }

  size_t receive(size_t size, size_t count) override {
    for (size_t i = 0; i < count; ++i) {
      track(ucp_tag_recv_nbx(worker_.handle, setup_.receive_buffer, size, 0, ~ucp_tag_t{0},
                             &on_receive_));
    }
    return count;
  }

  size_t poll() override {
    ucp_worker_progress(worker_.handle);
    check(failure_, "a UCX operation");
    return unfinished_;
  }

 private:
  void track(ucs_status_ptr_t request) {
    if (request == nullptr) return;
    if (UCS_PTR_IS_ERR(request)) check(UCS_PTR_STATUS(request), "starting a UCX operation");
    ++unfinished_;
  }

  static void finish(void* request, ucs_status_t status, void* self) {
    auto& port = *static_cast<UcxPort*>(self);
    --port.unfinished_;
    if (status != UCS_OK) port.failure_ = status;
    ucp_request_free(request);
  }

  PortSetup setup_;
  Worker worker_{UCP_FEATURE_TAG};
  ucp_request_param_t on_send_{};
  ucp_request_param_t on_receive_{};
  size_t unfinished_ = 0;
  ucs_status_t failure_ = UCS_OK;
};

// Requests are freed at once, and one flush completes a whole window.
class UcxRmaPort final : public RmaPort {
 public:
  explicit UcxRmaPort(const RmaSetup& setup)
      : setup_(setup), source_(map(setup.source)), exposed_(map(setup.exposed)) {}
  UcxRmaPort(const UcxRmaPort&) = delete;
  UcxRmaPort& operator=(const UcxRmaPort&) = delete;
  ~UcxRmaPort() override {
    if (key_ != nullptr) ucp_rkey_destroy(key_);
    for (ucp_mem_h memory : {source_, exposed_}) ucp_mem_unmap(worker_.context, memory);
  }

  std::string description() const override { return Worker::description(); }

  std::string address() override {
    void* key = nullptr;
    Remote own{reinterpret_cast<uint64_t>(setup_.exposed), 0};
    check(ucp_rkey_pack(worker_.context, exposed_, &key, &own.key_size), "ucp_rkey_pack");
    std::string bytes(reinterpret_cast<const char*>(&own), sizeof own);
    bytes.append(static_cast<const char*>(key), own.key_size);
    ucp_rkey_buffer_release(key);
    return bytes + worker_.address();
  }

  void connect(const std::string& address) override {
    std::memcpy(&remote_, address.data(), sizeof remote_);
    worker_.connect(address.substr(sizeof remote_ + remote_.key_size));
    check(ucp_ep_rkey_unpack(worker_.endpoint, &address[sizeof remote_], &key_),
          "ucp_ep_rkey_unpack");
  }

  size_t start(RmaOperation operation, size_t size, size_t count) override {
    ucp_request_param_t how{};
    how.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
    how.memh = operation == RmaOperation::get ? exposed_ : source_;
    ucp_ep_h peer = worker_.endpoint;
    const uint64_t at = remote_.address;
    if (operation == RmaOperation::put) {
      repeat(count, [&] { return ucp_put_nbx(peer, setup_.source, size, at, key_, &how); });
    } else if (operation == RmaOperation::get) {
      repeat(count, [&] { return ucp_get_nbx(peer, setup_.exposed, size, at, key_, &how); });
    } else {
      how.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
      how.datatype = ucp_dt_make_contig(sizeof(uint64_t));
      how.reply_buffer = setup_.exposed;
      repeat(count, [&] {
        return ucp_atomic_op_nbx(peer, UCP_ATOMIC_OP_ADD, setup_.source, 1, at, key_, &how);
      });
    }
    const ucp_request_param_t plain{};
    flush_ = checked(ucp_ep_flush_nbx(peer, &plain));
    return count;
  }

  bool poll() override {
    ucp_worker_progress(worker_.handle);
    if (flush_ == nullptr) return true;
    const ucs_status_t status = ucp_request_check_status(flush_);
    if (status == UCS_INPROGRESS) return false;
    ucp_request_free(std::exchange(flush_, nullptr));
    check(status, "ucp_ep_flush_nbx");
    return true;
  }

 private:
  struct Remote {
    uint64_t address;
    size_t key_size;
  };

  static void* checked(ucs_status_ptr_t request) {
    if (UCS_PTR_IS_ERR(request)) check(UCS_PTR_STATUS(request), "starting a UCX operation");
    return request;
  }

  static void repeat(size_t count, const auto& post) {
    for (size_t i = 0; i < count; ++i) {
      if (void* request = post()) ucp_request_free(checked(request));
    }
  }

  ucp_mem_h map(void* buffer) const {
    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    range.address = buffer;
    range.length = setup_.capacity;
    ucp_mem_h memory = nullptr;
    check(ucp_mem_map(worker_.context, &range, &memory), "ucp_mem_map");
    return memory;
  }

  RmaSetup setup_;
  Worker worker_{UCP_FEATURE_RMA | UCP_FEATURE_AMO64};
  ucp_mem_h source_;
  ucp_mem_h exposed_;
  Remote remote_{};
  ucp_rkey_h key_ = nullptr;
  void* flush_ = nullptr;
};

}  // namespace
}  // namespace xe::bench

xe::bench::RmaPort* xe_bench_open_rma_port(const xe::bench::RmaSetup* setup) {
  return new xe::bench::UcxRmaPort(*setup);
}

xe::bench::Port* xe_bench_open_port(const xe::bench::PortSetup* setup) {
  return new xe::bench::UcxPort(*setup);
}
