// Logging through libfabric, so that FI_LOG_LEVEL and FI_LOG_PROV apply.
#pragma once

#include <fmt/core.h>
#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <string_view>

namespace xe {

constexpr const char* kProviderName = "xe_verbs";

// Returns the structure that identifies this provider to libfabric's core, which owns its
// `context`.
fi_provider& provider();

// Formats and logs a message if `level` is enabled. Use log_warn or log_info instead.
void write_log(fi_log_level level, fmt::string_view text, fmt::format_args args);

template <class... Args>
void log_warn(fmt::format_string<Args...> text, Args&&... args) {
  write_log(FI_LOG_WARN, text, fmt::make_format_args(args...));
}

template <class... Args>
void log_info(fmt::format_string<Args...> text, Args&&... args) {
  write_log(FI_LOG_INFO, text, fmt::make_format_args(args...));
}

// Writes `text` to standard error whatever the log level, once for each distinct text. Use it only
// to say why the provider refuses a request or cannot go on, or that a setting is unknown.
void tell_user(std::string_view text);
// From now on such texts go only to the log.
void stop_telling_user();

}  // namespace xe
