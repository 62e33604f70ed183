// Derives the node id from the kernel's boot id and the process's namespaces.
#include "util/process.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <fstream>
#include <string>

#include "util/checksum.hpp"
#include "util/random.hpp"

namespace xe {
namespace {

ino_t namespace_number(const char* path) {
  struct stat status {};
  return ::stat(path, &status) == 0 ? status.st_ino : 0;
}

uint64_t compute_node_id() {
  std::string boot;
  // Without a boot id the process takes a random id, so that it treats every peer as remote.
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot)) return random_id();
  const std::string identity = fmt::format("{} {} {}", boot, namespace_number("/proc/self/ns/net"),
                                           namespace_number("/proc/self/ns/pid"));
  return checksum(bytes_at(identity.data(), identity.size()));
}

}  // namespace

uint64_t node_id() {
  static const uint64_t id = compute_node_id();
  return id;
}

}  // namespace xe
