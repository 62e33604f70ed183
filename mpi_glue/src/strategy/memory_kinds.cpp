#include "strategy/memory_kinds.hpp"

#include <charconv>

#include "data/data.hpp"
#include "runtime/info.hpp"
#include "runtime/provider.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {

Device* chosen_device(MPI_Info info) {
  const std::string text = info_value(info, "xe_device").value_or("0");
  int index = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, index).ptr != end || index < 0 ||
      index >= ops().device_count()) {
    refuse(FI_EINVAL, "xe_device is \"{}\"; it takes 0 to {}", text, ops().device_count() - 1);
  }
  return ops().device_at(index);
}

int allocate_memory(MPI_Aint size, MPI_Info info, void* address) {
  return guarded({"MPI_Alloc_mem", {}}, [&] {
    auto kind = info_value(info, "mpi_memory_alloc_kinds");
    if (!kind) kind = info_value(info, "mpi_assert_memory_alloc_kinds");
    if (!kind || !kind->starts_with("level_zero") || size < 0 || address == nullptr) {
      return PMPI_Alloc_mem(size, info, address);
    }
    if (*kind != "level_zero:device" && *kind != "level_zero:host") {
      refuse(FI_EINVAL, "the memory kind \"{}\" is not level_zero:device or level_zero:host",
             *kind);
    }
    if (!gpus_present()) refuse(FI_ENOMEM, "there is no Level Zero GPU for {} memory", *kind);
    require(direct_path());
    const auto allocate = *kind == "level_zero:device" ? ops().allocate : ops().allocate_host_usm;
    require(checked(
        allocate(chosen_device(info), std::max<MPI_Aint>(size, 1), static_cast<void**>(address))));
    return MPI_SUCCESS;
  });
}

int free_memory(void* address) {
  return guarded({"MPI_Free_mem", {}}, [&] {
    const int result = ops().free(address);
    if (result != -FI_ENOENT) {
      require(checked(result));
      return MPI_SUCCESS;
    }
    if (device_at(address) != nullptr) {
      refuse(FI_EINVAL, "this device memory did not come from MPI_Alloc_mem");
    }
    return PMPI_Free_mem(address);
  });
}

int report_memory_kinds(const Site& site, const MPI_Info* info, LibraryStep library) {
  if (const int code = library(); code != MPI_SUCCESS || !devices_supported()) return code;
  return guarded(site, [&] {
    constexpr const char* kDefault = "mpi,system";
    constexpr const char* kKey = "mpi_memory_alloc_kinds";
    std::string kinds = info_value(*info, kKey).value_or(kDefault);
    // A user who has asked for other kinds is told just those, as by the stock MPI.
    if (kinds != kDefault && kinds.find("level_zero") == std::string::npos) return MPI_SUCCESS;
    for (const char* restrictor : {"", ":device", ":host", ":shared"}) {
      const std::string kind = fmt::format(",level_zero{}", restrictor);
      if ((kinds + ',').find(kind + ',') == std::string::npos) kinds += kind;
    }
    return PMPI_Info_set(*info, kKey, kinds.c_str());
  });
}

}  // namespace xe::glue
