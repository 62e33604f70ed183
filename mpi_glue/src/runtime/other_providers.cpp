#include "runtime/other_providers.hpp"

#include <rdma/fabric.h>
#include <strings.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "common/hidden_providers.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/redirect.hpp"

namespace xe::glue {
namespace {

constinit thread_local bool choosing_for_mpi = false;

// fi_getinfo has a version for each layout of fi_info, and each caller must keep its own.
struct Version {
  decltype(&fi_getinfo) get_info;
  decltype(&fi_freeinfo) free_info;
};
constexpr size_t kMaxVersions = 32;
constinit std::array<Version, kMaxVersions> versions{};

bool is_ours(const char* provider) {
  return provider != nullptr && strcasecmp(provider, "xe_verbs") == 0;
}

// A name that starts with a caret is an exclusion.
bool names_another_provider(const fi_info* hints) {
  if (hints == nullptr || hints->fabric_attr == nullptr) return false;
  const char* name = hints->fabric_attr->prov_name;
  return name != nullptr && *name != '\0' && *name != '^' && !is_ours(name);
}

bool is_unset_or(const char* wanted, const char* name) {
  return wanted == nullptr || (name != nullptr && strcasecmp(wanted, name) == 0);
}

template <class Predicate>
void keep_if(const Version& version, fi_info** link, const Predicate& is_wanted) {
  while (fi_info* info = *link) {
    if (is_wanted(*info)) {
      link = &info->next;
    } else {
      *link = std::exchange(info->next, nullptr);
      version.free_info(info);
    }
  }
}

// Both parts keep their order.
void put_unlayered_first(fi_info** list) {
  fi_info* layered = nullptr;
  fi_info** end = &layered;
  while (fi_info* info = *list) {
    if (std::strchr(info->fabric_attr->prov_name, ';') == nullptr) {
      list = &info->next;
    } else {
      *list = std::exchange(info->next, nullptr);
      *std::exchange(end, &info->next) = info;
    }
  }
  *list = layered;
}

// With that flag libfabric no longer compares the names of the fabric and the domain, nor puts tcp
// before tcp;ofi_rxm.
int get_hidden_info(const Version& version, uint32_t api, const char* node, const char* service,
                    uint64_t flags, const fi_info& hints, fi_info** list) {
  const int result = version.get_info(api, node, service, flags | kIncludeHidden, &hints, list);
  if (result != 0) return result;
  const char* domain = hints.domain_attr != nullptr ? hints.domain_attr->name : nullptr;
  keep_if(version, list, [&](const fi_info& info) {
    return is_unset_or(domain, info.domain_attr->name) &&
           is_unset_or(hints.fabric_attr->name, info.fabric_attr->name);
  });
  put_unlayered_first(list);
  return *list != nullptr ? 0 : -FI_ENODATA;
}

// A layered provider asks for its core by name, through the same symbol.
int get_info(const Version& version, uint32_t api, const char* node, const char* service,
             uint64_t flags, const fi_info* hints, fi_info** list) {
  if (flags == FI_PROV_ATTR_ONLY) return version.get_info(api, node, service, flags, hints, list);
  if (names_another_provider(hints) && is_ours(std::getenv("FI_PROVIDER"))) {
    return get_hidden_info(version, api, node, service, flags, *hints, list);
  }
  const int result = version.get_info(api, node, service, flags, hints, list);
  if (result != 0 || !choosing_for_mpi) return result;
  const auto is_our_info = [](const fi_info& info) { return is_ours(info.fabric_attr->prov_name); };
  const fi_info* first = *list;
  while (first != nullptr && !is_our_info(*first)) first = first->next;
  if (first != nullptr) keep_if(version, list, is_our_info);
  return 0;
}

template <size_t kIndex>
int hook(uint32_t api, const char* node, const char* service, uint64_t flags, const fi_info* hints,
         fi_info** list) {
  return get_info(versions[kIndex], api, node, service, flags, hints, list);
}

constexpr auto kHooks = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array{&hook<kIndex>...};
}
(std::make_index_sequence<kMaxVersions>());

struct Watched {
  std::mutex mutex;
  size_t count = 0;
};

void watch() {
  auto& watched = process_wide<Watched>();
  const std::lock_guard lock(watched.mutex);
  const std::vector<LoadedObject> objects = LoadedObject::all();
  std::vector<Redirection> changes;
  for (const LoadedObject& library : objects) {
    if (!library.soname().starts_with("libfabric.so")) continue;
    std::vector<const Elf64_Sym*> getters;
    void* free_info = nullptr;
    for (const Elf64_Sym& symbol : library.symbols()) {
      // One that points elsewhere has been redirected already.
      if (!is_function(symbol) || !library.holds(library.address_of(symbol))) continue;
      if (library.name_of(symbol) == "fi_getinfo") getters.push_back(&symbol);
      if (library.name_of(symbol) == "fi_freeinfo") free_info = library.address_of(symbol);
    }
    for (const Elf64_Sym* getter : getters) {
      if (free_info == nullptr || watched.count == kMaxVersions) break;
      versions[watched.count] = {
          reinterpret_cast<decltype(&fi_getinfo)>(library.address_of(*getter)),
          reinterpret_cast<decltype(&fi_freeinfo)>(free_info)};
      changes.push_back({&library, getter, reinterpret_cast<void*>(kHooks[watched.count++])});
    }
  }
  redirect(objects, changes);
}

}  // namespace

void watch_provider_choice() noexcept { static_cast<void>(attempt(watch)); }

void set_choosing_for_mpi(bool choosing) { choosing_for_mpi = choosing; }

}  // namespace xe::glue
