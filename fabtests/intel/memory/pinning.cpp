#include "memory/pinning.hpp"

#include <cstdlib>
#include <fstream>
#include <string>

namespace xe::intel {

bool can_pin(pid_t process, uint64_t address, uint64_t size, bool for_writing) {
  std::ifstream maps("/proc/" + std::to_string(process) + "/maps");
  if (!maps) return true;  // The system call will say what is wrong.
  const uint64_t end = address + size;
  // A line is "start-end rights offset device inode name", in the order of addresses.
  for (std::string line; address < end && std::getline(maps, line);) {
    char* rest = nullptr;
    const uint64_t from = std::strtoull(line.c_str(), &rest, 16);
    const uint64_t to = std::strtoull(rest + 1, &rest, 16);
    if (to <= address) continue;
    const bool permitted = rest[1] == 'r' && (!for_writing || rest[2] == 'w');
    if (from > address || !permitted || line.find("/memfd:xe_sim:") != std::string::npos) break;
    address = to;
  }
  return address >= end;
}

}  // namespace xe::intel
