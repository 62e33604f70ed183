// The plugin's entry point.
#include "api/fabric.hpp"
#include "api/info.hpp"
#include "api/statistics.hpp"
#include "base/log.hpp"
#include "base/service.hpp"
#include "base/settings.hpp"

namespace {

void clean_up() noexcept {
  xe::guard([] {
    xe::api::print_statistics();
    xe::stop_service();
    return 0;
  });
}

}  // namespace

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() noexcept {
  using namespace xe::api;
  fi_provider& self = xe::provider();
  // The core skips a provider that declares an older API than the program asks for.
  self.fi_version = fi_version();
  self.getinfo = kGuarded<get_info>;
  self.fabric = kGuarded<open_fabric>;
  self.cleanup = clean_up;
  const int error = xe::guard([] {
    xe::define_settings();
    return 0;
  });
  return error == 0 ? &self : nullptr;
}
