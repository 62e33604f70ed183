// Writes to libfabric's log and to standard error.
#include "util/log.hpp"

#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>

namespace xe {

fi_provider& provider() {
  static constinit fi_provider self{FI_VERSION(0, 1), 0,       {},     kProviderName,
                                    nullptr,          nullptr, nullptr};
  return self;
}

void write_log(fi_log_level level, fmt::string_view text, fmt::format_args args) {
  if (!fi_log_enabled(&provider(), level, FI_LOG_CORE)) return;
  fi_log(&provider(), level, FI_LOG_CORE, "", 0, "%s\n", fmt::vformat(text, args).c_str());
}

namespace {

constinit std::atomic<bool> is_quiet{false};

}  // namespace

void stop_telling_user() { is_quiet = true; }

void tell_user(std::string_view text) {
  // After this many distinct texts, the rest go only to the log, so as not to flood the terminal.
  constexpr size_t kMaxTexts = 64;
  static constinit std::mutex mutex;
  static auto& told = *new std::set<std::string, std::less<>>;
  const std::lock_guard lock(mutex);
  if (told.size() >= kMaxTexts || is_quiet) {
    log_warn("{}", text);
  } else if (told.emplace(text).second) {
    std::fputs(fmt::format("{}: {}\n", kProviderName, text).c_str(), stderr);
  }
}

}  // namespace xe
