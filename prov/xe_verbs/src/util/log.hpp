// Logging through libfabric, so that FI_LOG_LEVEL and FI_LOG_PROV apply.
#pragma once

#include <fmt/core.h>
#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <string_view>

namespace xe {

constexpr const char* kProviderName = "xe_verbs";

// The provider as libfabric's core knows it. The core owns its `context`.
fi_provider& provider();

void write_log(fi_log_level level, fmt::string_view text, fmt::format_args args);

template <class... Args>
void log_warn(fmt::format_string<Args...> text, Args&&... args) {
  write_log(FI_LOG_WARN, text, fmt::make_format_args(args...));
}

template <class... Args>
void log_info(fmt::format_string<Args...> text, Args&&... args) {
  write_log(FI_LOG_INFO, text, fmt::make_format_args(args...));
}

// Writes to standard error whatever the log level, once for each text. Only for saying why the
// provider refuses or cannot go on.
void tell_user(std::string_view text);

}  // namespace xe
