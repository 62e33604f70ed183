#include "api/entry.hpp"

#include <cstdio>
#include <new>
#include <set>
#include <system_error>

#include "core/settings.hpp"

namespace xe::sim {
namespace {

// Marks a command list as in use from before the driver's lock is asked for, since that lock would
// hide two threads' use of one list.
class Claim {
 public:
  explicit Claim(const void* list) {
    if (!list) return;
    auto& claimed = the<Claimed>();
    const std::lock_guard held(claimed.lock);
    if (!claimed.lists.insert(list).second) {
      reject("two threads use command list " + hex(address_of(list)) + " at once",
             ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
    }
    list_ = list;
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    if (!list_) return;
    const std::lock_guard held(the<Claimed>().lock);
    the<Claimed>().lists.erase(list_);
  }

 private:
  struct Claimed {
    std::mutex lock;
    std::set<const void*> lists;
  };

  const void* list_ = nullptr;
};

void inject_faults(std::string_view function) {
  for (Fault& fault : settings().faults) {
    if (fault.function != function && fault.function != "*") continue;
    if (fault.countdown == 0 ? fault.repeats : --fault.countdown == 0) {
      throw Refusal{static_cast<ze_result_t>(fault.result)};
    }
  }
}

}  // namespace

CallSite& call_site(const char* function) {
  return *counts().by_function.try_emplace(function).first;
}

bool faults_are_known() {
  const auto& faults = settings().faults;
  return std::all_of(faults.begin(), faults.end(), [](const Fault& fault) {
    if (fault.function == "*" || counts().by_function.contains(fault.function)) return true;
    std::fprintf(stderr, "xe_sim: XE_SIM_FAIL: this driver has no %s\n", fault.function.c_str());
    return false;
  });
}

ze_result_t enter(CallSite& site, const void* list, ze_result_t (*body)(const void*),
                  const void* arguments) {
  try {
    const Claim claim(list);
    const std::lock_guard held(the<DriverLock>());
    ++site.second;
    ++counts().calls;
    inject_faults(site.first);
    return body(arguments);
  } catch (const Refusal& refusal) {
    return refusal.result;
  } catch (const std::bad_alloc&) {
    return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
  } catch (const std::system_error&) {
    return ZE_RESULT_ERROR_UNKNOWN;
  }
}

}  // namespace xe::sim
