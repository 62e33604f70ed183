// Implements fid_fabric, including fi_trywait.
#include "fi/fabric.hpp"

#include <cstdio>
#include <span>

#include "common/launcher.hpp"
#include "fi/completion_queue.hpp"
#include "fi/counter.hpp"
#include "fi/domain.hpp"
#include "fi/event_queue.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::fi {
namespace {

int try_wait(fid_fabric* /*fabric*/, fid** handles, int count) {
  for (fid* handle : std::span(handles, count)) {
    int result = -FI_EINVAL;
    if (handle->fclass == FI_CLASS_CQ) result = object_of<CompletionQueue>(handle).try_wait();
    if (handle->fclass == FI_CLASS_CNTR) result = object_of<EventCounter>(handle).try_wait();
    if (handle->fclass == FI_CLASS_EQ) result = try_wait_for_event(handle);
    if (result != 0) return result;
  }
  return 0;
}

int open_domain_with_flags(fid_fabric* fabric, fi_info* info, fid_domain** out, uint64_t flags,
                           void* context) {
  return flags == 0 ? open_domain(fabric, info, out, context) : -FI_EBADFLAGS;
}

constinit fi_ops object_ops{sizeof(fi_ops), kNoThrow<close_object<Fabric>>,
                            kUnsupported,   kUnsupported,
                            kUnsupported,   nullptr,
                            kUnsupported};

constinit fi_ops_fabric fabric_ops{
    sizeof(fi_ops_fabric),           kNoThrow<open_domain>, kUnsupported,
    kNoThrow<open_event_queue>,      kUnsupported,          kNoThrow<try_wait>,
    kNoThrow<open_domain_with_flags>};

}  // namespace

const char* copy_text(const char* text, char* buffer, size_t size) {
  if (buffer == nullptr || size == 0) return text;
  std::snprintf(buffer, size, "%s", text);
  return buffer;
}

int open_fabric(fi_fabric_attr* /*attr*/, fid_fabric** out, void* context) {
  if (const auto checked = check_settings(); !checked) return log_and_return(checked.error());
  if (speaks_for_node()) {
    for (const std::string& warning : unknown_settings()) tell_user(warning);
  }
  auto fabric = std::make_unique<Fabric>();
  fabric->ops = &fabric_ops;
  return release_to_caller(std::move(fabric), FI_CLASS_FABRIC, object_ops, context, out);
}

}  // namespace xe::fi
