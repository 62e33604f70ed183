// The XE_SIM_* variables. docs/simulator.md describes each.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace xe::sim {

enum class Profile { max, battlemage, mixed };
enum class Completion { late, eager, held };
enum class Peer { ok, none, fail, corrupt };

struct PciAddress {
  uint32_t domain, bus, device, function;
};

struct Fault {
  std::string function;  // Or "*".
  uint64_t countdown;
  bool repeats;
  uint32_t result;
};

// The driver's lock guards whatever can change and is not atomic.
struct Settings {
  Profile profile = Profile::max;
  std::optional<uint64_t> cards, tiles;
  std::optional<uint64_t> integrated;  // The card that claims to be.
  std::vector<PciAddress> pci;
  std::optional<unsigned> release;  // 26.31 is 2631.
  bool caller_owns_exports = false;
  std::optional<bool> pooling, recycling, compression;
  bool decompression = false;
  bool cuda = false;
  uint64_t seed = 1;
  std::string stats;  // Empty, "1" or a path.
  std::string cache;
  std::optional<uint64_t> ring;  // This many pending commands block an append to a compute list.

  Completion completion = Completion::late;
  Peer peer = Peer::ok;
  std::vector<Fault> faults;
  std::optional<uint64_t> commands_until_loss;
  std::atomic<bool> refuse_mappings = false;
  std::atomic<bool> abort_on_violation = false;

  bool valid = true;  // False if a variable had a bad value.
};

// Reads the environment on first use.
Settings& settings();

// False unless `name` is a live setting and `value` suits it.
bool change_setting(std::string_view name, std::string_view value);

// A variable's value; empty if it is not set.
std::string_view environment(const char* name);

// The project's folder in the user's cache.
std::string user_cache();

std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace xe::sim
