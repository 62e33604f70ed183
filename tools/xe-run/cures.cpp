#include "xe-run/cures.hpp"

#include <algorithm>
#include <vector>

#include "util/staging_reason.hpp"

namespace xe::run {
namespace {

struct Cure {
  std::string_view advice;
  std::vector<StagingReason> reasons;
  // For the reasons that the glue gives, or that quote a failed call.
  std::vector<std::string_view> phrases{};
};

using enum StagingReason;

std::vector<Cure> cures() {
  return {
      {"Unset that setting.", {forced, checksum_on, cma_off, p2p_disabled}, {"XE_MPI_GLUE_"}},
      {"Use a predefined operation on a predefined type other than long double, and leave "
       "XE_MPI_GLUE_ALGORITHM unset.",
       {},
       {"MPI runs on the CPU", "an accumulate on the CPU"}},
      {"None: a file is read and written from host memory.", {}, {"MPI-IO"}},
      {"Use MPI_Pack and MPI_Unpack, which stay on the device.", {}, {"external32"}},
      {"Reduce in single precision, or use a GPU that has fp64.", {}, {"fp64"}},
      {"Allocate the buffer as device memory.", {shared_usm}},
      {"Allocate the buffer with MPI_Alloc_mem and mpi_memory_alloc_kinds=level_zero:device.",
       {compressed, maybe_compressed, pooled, several_mappings, partial_mapping,
        physical_memory_exported, imported_memory, dmabuf_not_importable}},
      {"Give each rank one tile: leave out --all-devices, or set ZE_FLAT_DEVICE_HIERARCHY=FLAT.",
       {split_over_tiles}},
      {"Update Intel's driver and the Level Zero loader.",
       {no_dmabuf_export, driver_leaks_exports, no_put_ipc_handle, import_has_no_id,
        dmabuf_closed}},
      {"Update Intel's driver and the kernel, and use GPUs under one PCIe switch or host bridge.",
       {no_peer_access, peer_access_corrupts},
       {"copies between the GPUs"}},
      {"Let the receiving rank see a GPU; check its ZE_AFFINITY_MASK.", {receiver_has_no_gpu}},
      {"Run all ranks as one user.", {other_user}},
      {"Bring up an RDMA NIC on both nodes. xe-doctor says why none is usable.", {no_rdma}},
      {"See the reason that the sending rank gives.", {sender_staged, sender_streams}},
      {"Send from device memory too, or allow ptrace between the ranks.", {source_on_host}},
      {"Load the xe module. In a container, make /sys/module visible.", {}, {"module is loaded"}},
      {"Use a NIC whose driver has ibv_reg_dmabuf_mr.", {}, {"cannot register a dma-buf"}},
      {"Boot Linux 6.19 or later with xe, or use Intel's out-of-tree i915. xe-doctor checks it.",
       {},
       {"the kernel refuses to register", "the kernel would move"}},
      {"Use a NIC beside the GPU, or set FI_XE_VERBS_P2P_DISTANCE=any and measure.",
       {},
       {"FI_XE_VERBS_P2P_DISTANCE"}},
      {"Turn ACS redirection off, and put the IOMMU in pass-through mode.", {}, {"trial transfer"}},
  };
}

}  // namespace

std::string_view cure_for(std::string_view reason) {
  const auto has = [&](std::string_view phrase) { return reason.find(phrase) != reason.npos; };
  for (const Cure& cure : cures()) {
    if (std::ranges::any_of(cure.reasons, has, text_of) || std::ranges::any_of(cure.phrases, has)) {
      return cure.advice;
    }
  }
  return "Run xe-doctor on that host, and see docs/troubleshooting.md.";
}

}  // namespace xe::run
