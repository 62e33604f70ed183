// UCX's tag interface as a --plugin, set up as its own ucx_perftest does for speed: one thread, no
// error handling mode, exact tags, and no callbacks where an operation completes at once.
#include <ucp/api/ucp.h>

#include <stdexcept>

#include "port.hpp"

namespace xe::bench {
namespace {

void check(ucs_status_t status, const char* call) {
  if (status == UCS_OK) return;
  throw std::runtime_error(std::string(call) + ": " + ucs_status_string(status));
}

class UcxPort final : public Port {
 public:
  explicit UcxPort(const PortSetup& setup) : setup_(setup) {
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_TAG;
    check(ucp_init(&features, nullptr, &context_), "ucp_init");
    ucp_worker_params_t threading{};
    threading.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threading.thread_mode = UCS_THREAD_MODE_SINGLE;
    check(ucp_worker_create(context_, &threading, &worker_), "ucp_worker_create");

    on_send_.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    on_send_.user_data = this;
    on_receive_ = on_send_;
    on_send_.cb.send = finish;
    on_receive_.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t*,
                             void* port) { finish(request, status, port); };
    if (setup.use != PortSetup::ping_pong) on_send_.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND;
  }
  UcxPort(const UcxPort&) = delete;
  UcxPort& operator=(const UcxPort&) = delete;
  ~UcxPort() override {
    ucp_worker_destroy(worker_);
    ucp_cleanup(context_);
  }

  std::string description() const override {
    return std::string("UCX ") + ucp_get_version_string();
  }

  std::string address() override {
    ucp_address_t* address = nullptr;
    size_t size = 0;
    check(ucp_worker_get_address(worker_, &address, &size), "ucp_worker_get_address");
    std::string bytes(reinterpret_cast<const char*>(address), size);
    ucp_worker_release_address(worker_, address);
    return bytes;
  }

  void connect(const std::string& address) override {
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = reinterpret_cast<const ucp_address_t*>(address.data());
    check(ucp_ep_create(worker_, &peer, &endpoint_), "ucp_ep_create");
  }

  size_t send(size_t size, size_t count) override {
    for (size_t i = 0; i < count; ++i) {
      track(ucp_tag_send_nbx(endpoint_, setup_.send_buffer, size, 0, &on_send_));
    }
    return count;
  }

  size_t receive(size_t size, size_t count) override {
    for (size_t i = 0; i < count; ++i) {
      track(ucp_tag_recv_nbx(worker_, setup_.receive_buffer, size, 0, ~ucp_tag_t{0}, &on_receive_));
    }
    return count;
  }

  size_t poll() override {
    ucp_worker_progress(worker_);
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
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  ucp_request_param_t on_send_{};
  ucp_request_param_t on_receive_{};
  size_t unfinished_ = 0;
  ucs_status_t failure_ = UCS_OK;
};

}  // namespace
}  // namespace xe::bench

xe::bench::Port* xe_bench_open_port(const xe::bench::PortSetup* setup) {
  return new xe::bench::UcxPort(*setup);
}
