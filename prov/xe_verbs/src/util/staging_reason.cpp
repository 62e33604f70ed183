// The text of each staging reason. The compiler refuses the switch if one is missing.
#include "util/staging_reason.hpp"

namespace xe {

std::string_view text_of(StagingReason reason) {
  using enum StagingReason;
  switch (reason) {
    case forced:
      return "FI_XE_VERBS_STAGING=always";
    case checksum_on:
      return "FI_XE_VERBS_CHECKSUM is on";
    case cma_off:
      return "FI_XE_VERBS_CMA is off";
    case p2p_disabled:
      return "FI_OPT_FI_HMEM_P2P is FI_HMEM_P2P_DISABLED";
    case no_rdma:
      return "the peer is on another node, and there is no RDMA NIC";
    case shared_usm:
      return "shared USM cannot be exported";
    case compressed:
      return "the allocation is compressed";
    case maybe_compressed:
      return "the allocation may be compressed, and the driver cannot tell";
    case pooled:
      return "the allocation is part of one of the driver's pools";
    case split_over_tiles:
      return "the allocation is split over several tiles";
    case several_mappings:
      return "the range spans several mappings of virtual memory";
    case partial_mapping:
      return "the mapping covers only part of its physical memory";
    case physical_memory_exported:
      return "the application has exported the physical memory itself";
    case imported_memory:
      return "the memory is another process's";
    case dmabuf_not_importable:
      return "no GPU can import the dma-buf";
    case no_dmabuf_export:
      return "the Level Zero driver exports no dma-buf";
    case driver_leaks_exports:
      return "drivers before 23.17 never free what they exported";
    case no_put_ipc_handle:
      return "exporting virtual memory needs zeMemPutIpcHandle";
    case import_has_no_id:
      return "the driver gives imported memory no id";
    case dmabuf_closed:
      return "the driver closed the dma-buf while it was being exported";
    case receiver_has_no_gpu:
      return "the receiving process sees no GPU";
    case no_peer_access:
      return "the GPUs have no peer access";
    case peer_access_corrupts:
      return "copies between the GPUs deliver wrong bytes";
    case probe_buffer_too_small:
      return "the peer's probe buffer is too small";
    case owner_gone:
      return "the process that owns the memory is gone";
    case other_user:
      return "the memory belongs to another user";
    case not_exported:
      return "the memory's owner does not share it";
    case bad_handle:
      return "the handle is malformed";
    case outside_shared_memory:
      return "the range lies outside the shared memory";
    case bad_remote_buffer:
      return "the peer's remote buffer is malformed";
    case source_on_host:
      return "the source is on the host";
    case segment_too_short:
      return "the segment is too short";
    case connection_ended:
      return "the connection ended during the transfer";
    case sender_staged:
      return "the sender staged it";
    case sender_streams:
      return "the sender streams it";
  }
  return {};
}

Error make_error(int code, StagingReason reason) { return {code, std::string(text_of(reason))}; }

Failure fail(int code, StagingReason reason) { return Failure(make_error(code, reason)); }

}  // namespace xe
