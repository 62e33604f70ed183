// The plugin's entry point.
#include "fi/fabric.hpp"
#include "fi/info.hpp"
#include "fi/statistics.hpp"
#include "util/async_thread.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace {

void clean_up() noexcept {
  xe::catch_to_errno([] {
    xe::fi::print_statistics();
    xe::stop_async_thread();
    return 0;
  });
}

}  // namespace

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() noexcept {
  using namespace xe::fi;
  fi_provider& self = xe::provider();
  // The core skips a provider that declares an older API than the program asks for.
  self.fi_version = fi_version();
  self.getinfo = kNoThrow<get_info>;
  self.fabric = kNoThrow<open_fabric>;
  self.cleanup = clean_up;
  const int error = xe::catch_to_errno([] {
    xe::define_settings();
    return 0;
  });
  return error == 0 ? &self : nullptr;
}
