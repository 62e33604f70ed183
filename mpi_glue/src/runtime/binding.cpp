#include "runtime/binding.hpp"

#include <fmt/core.h>
#include <glob.h>
#include <sched.h>
#include <unistd.h>

#include <climits>
#include <fstream>
#include <memory>

#include "common/values.hpp"

namespace xe::glue {
namespace {

// The file under a CPU's folder that lists the CPUs of its instance.
const char* list_of(std::string_view name) {
  if (name == "package" || name == "socket" || name == "cpu") return "topology/core_siblings_list";
  if (name == "numanode" || name == "numa" || name == "ddr") return "node*/cpulist";
  if (name == "core") return "topology/thread_siblings_list";
  if (!name.ends_with("cache")) return nullptr;
  if (name.starts_with("l1")) return "cache/index0/shared_cpu_list";
  if (name.starts_with("l2")) return "cache/index2/shared_cpu_list";
  return name.starts_with("l3") ? "cache/index3/shared_cpu_list" : nullptr;
}

// -1 if the machine has no such instance.
int first_cpu_beside(int cpu, const char* list) {
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  const std::string pattern = fmt::format("/sys/devices/system/cpu/cpu{}/{}", cpu, list);
  int first = -1;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) std::ifstream(found.gl_pathv[0]) >> first;
  return first;
}

}  // namespace

int bound_instance(std::string_view resource) {
  cpu_set_t bound{};
  if (sched_getaffinity(getpid(), sizeof bound, &bound) != 0) return 0;
  const std::string name = normalized(resource);
  if (name == "bindset") {
    const std::string_view mask(reinterpret_cast<const char*>(&bound), sizeof bound);
    return static_cast<int>(std::hash<std::string_view>()(mask) & INT_MAX);
  }
  const char* list = list_of(name);
  if (list == nullptr && name != "hwthread" && name != "pu") return 0;
  int instance = 0;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &bound)) continue;
    const int own = 1 + (list != nullptr ? first_cpu_beside(cpu, list) : cpu);
    if (own == 0 || (instance != 0 && own != instance)) return 0;
    instance = own;
  }
  return instance;
}

}  // namespace xe::glue
