#include "core/settings.hpp"

#include <level_zero/ze_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "common/values.hpp"

namespace xe::sim {
namespace {

using Text = std::string_view;

// Stores the position of `value` among the words of `choices`.
template <class Stored, class Target>
bool choose(Target& target, Text value, Text choices) {
  const auto words = split(choices, '|');
  const auto found = std::find(words.begin(), words.end(), value);
  if (found == words.end()) return false;
  target = static_cast<Stored>(found - words.begin());
  return true;
}

bool read_override(std::optional<bool>& target, Text value) {
  target = parse_switch(value);
  return target || value == "auto";
}

bool read_count(std::optional<uint64_t>& target, Text value, uint64_t least, uint64_t most) {
  target = parse_number(value);
  return target && *target >= least && *target <= most;
}

bool read_release(Settings& all, Text value) {
  const auto parts = split(value, '.');
  if (parts.size() != 2 || parts[1].size() != 2) return false;
  const auto year = parse_number(parts[0]);
  const auto week = parse_number(parts[1]);
  if (!year || !week || *year > 99) return false;
  all.release = *year * 100 + *week;
  return true;
}

bool read_pci(Settings& all, Text value) {
  for (const Text item : split(value, ',')) {
    PciAddress at{};
    char rest = 0;
    if (std::sscanf(std::string(item).c_str(), "%x:%x:%x.%x%c", &at.domain, &at.bus, &at.device,
                    &at.function, &rest) != 4) {
      return false;
    }
    all.pci.push_back(at);
  }
  return true;
}

bool read_faults(Settings& all, Text value) {
  std::vector<Fault> faults;
  for (const Text item : split(value, ',')) {
    auto parts = split(item, ':');
    if (parts.size() != 2 && parts.size() != 3) return false;
    const bool repeats = parts[1].ends_with('+');
    parts[1].remove_suffix(repeats ? 1 : 0);
    const auto nth = parse_number(parts[1]);
    const auto result = parts.size() == 3
                            ? parse_number(parts[2])
                            : std::optional<uint64_t>(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    if (!nth || *nth == 0 || !result || *result == 0 || *result > INT32_MAX) return false;
    faults.push_back({std::string(parts[0]), *nth, repeats, static_cast<uint32_t>(*result)});
  }
  all.faults = std::move(faults);
  return true;
}

bool read_loss(Settings& all, Text value) {
  const auto count = parse_number(value);
  if (!count && value != "never") return false;
  all.commands_until_loss = count;
  return true;
}

bool read_stats(Settings& all, Text value) {
  const auto on = parse_switch(value);
  all.stats = on ? Text(*on ? "1" : "") : value;
  return true;
}

struct Knob {
  const char* name;
  const char* accepted;
  bool live;
  bool (*read)(Settings& all, Text value, Text accepted);
};

#define READS(...) \
  [](Settings& all, Text value, [[maybe_unused]] Text accepted) -> bool { return __VA_ARGS__; }

constexpr Knob kKnobs[] = {
    {"XE_SIM_PROFILE", "max|battlemage|mixed", false,
     READS(choose<Profile>(all.profile, value, accepted))},
    {"XE_SIM_DEVICES", "0 to 16", false, READS(read_count(all.cards, value, 0, 16))},
    {"XE_SIM_TILES", "1 to 4", false, READS(read_count(all.tiles, value, 1, 4))},
    {"XE_SIM_INTEGRATED", "0 to 15", false, READS(read_count(all.integrated, value, 0, 15))},
    {"XE_SIM_PCI", "a list such as 0000:18:00.0,0000:28:00.0", false, READS(read_pci(all, value))},
    {"XE_SIM_RELEASE", "YY.WW, such as 26.09", false, READS(read_release(all, value))},
    {"XE_SIM_EXPORT_FD", "driver|caller", false,
     READS(choose<bool>(all.caller_owns_exports, value, accepted))},
    {"XE_SIM_POOLING", "auto|0|1", false, READS(read_override(all.pooling, value))},
    {"XE_SIM_RECYCLING", "auto|0|1", false, READS(read_override(all.recycling, value))},
    {"XE_SIM_COMPRESSION", "auto|0|1", false, READS(read_override(all.compression, value))},
    {"XE_SIM_DECOMPRESSION", "0|1", false, READS(choose<bool>(all.decompression, value, accepted))},
    {"XE_SIM_BACKING", "host|cuda", false, READS(choose<bool>(all.cuda, value, accepted))},
    {"XE_SIM_SEED", "a number", false,
     READS(all.seed = parse_number(value).value_or(0), parse_number(value).has_value())},
    {"XE_SIM_RING", "1 to 1000000", false, READS(read_count(all.ring, value, 1, 1'000'000))},
    {"XE_SIM_STATS", "0, 1 or a file", false, READS(read_stats(all, value))},
    {"XE_SIM_CACHE", "a directory", false, READS(all.cache = value, true)},
    {"XE_SIM_COMPLETION", "late|eager|held", true,
     READS(choose<Completion>(all.completion, value, accepted))},
    {"XE_SIM_PEER", "ok|none|fail|corrupt", true, READS(choose<Peer>(all.peer, value, accepted))},
    {"XE_SIM_MAPPINGS", "allow|refuse", true,
     READS(choose<bool>(all.refuse_mappings, value, accepted))},
    {"XE_SIM_VIOLATIONS", "report|abort", true,
     READS(choose<bool>(all.abort_on_violation, value, accepted))},
    {"XE_SIM_FAIL", "FUNCTION:N[+][:RESULT],...", true, READS(read_faults(all, value))},
    {"XE_SIM_LOSE_DEVICE", "never, or a number of commands", true, READS(read_loss(all, value))},
};

Settings* read_environment() {
  auto* all = new Settings;
  for (const Knob& knob : kKnobs) {
    const Text value = environment(knob.name);
    if (value.empty() || knob.read(*all, value, knob.accepted)) continue;
    std::fprintf(stderr, "xe_sim: %s=%s is not accepted; give %s\n", knob.name, value.data(),
                 knob.accepted);
    all->valid = false;
  }
  return all;
}

}  // namespace

Settings& settings() {
  static auto* const all = read_environment();
  return *all;
}

bool change_setting(Text name, Text value) {
  for (const Knob& knob : kKnobs) {
    if (knob.live && name == knob.name) return knob.read(settings(), value, knob.accepted);
  }
  return false;
}

Text environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::vector<Text> split(Text text, char separator) {
  std::vector<Text> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string user_cache() {
  const std::string base(environment("XDG_CACHE_HOME"));
  return (base.empty() ? std::string(environment("HOME")) + "/.cache" : base) + "/xe_verbs";
}

}  // namespace xe::sim
