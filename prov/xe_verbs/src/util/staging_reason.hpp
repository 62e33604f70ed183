// The reasons for which a transfer leaves its direct path, for a bounce buffer or for staging.
//
// A reason travels as its text: in an Error, to the peer in a CTS, and into the statistics, which
// total the staged bytes by text. So a text never holds an address or a size. Two kinds of reason
// are not listed here, and obey the same rule: the failure of a driver, verbs or system call, which
// is the call's name and its error, and a reason that the MPI glue or an application gives.
#pragma once

#include <string_view>

#include "common/error.hpp"

namespace xe {

enum class StagingReason {
  // The user asked for it.
  forced,
  checksum_on,
  cma_off,
  p2p_disabled,

  // The memory has no dma-buf that holds its bytes.
  shared_usm,
  compressed,
  maybe_compressed,
  pooled,
  split_over_tiles,
  several_mappings,
  partial_mapping,
  physical_memory_exported,
  imported_memory,
  dmabuf_not_importable,

  // The driver or the loader cannot export safely.
  no_dmabuf_export,
  driver_leaks_exports,
  no_put_ipc_handle,
  import_has_no_id,
  dmabuf_closed,

  // The receiver cannot import the sender's memory.
  receiver_has_no_gpu,
  no_peer_access,
  peer_access_corrupts,
  probe_buffer_too_small,
  owner_gone,
  other_user,
  not_exported,
  bad_handle,
  outside_shared_memory,

  // The transport cannot read the remote buffer into this memory.
  bad_remote_buffer,
  source_on_host,
  segment_too_short,
  connection_ended,
  no_rdma,

  // The sender has already chosen the path.
  sender_staged,
  sender_streams,
};

std::string_view text_of(StagingReason reason);

// These give the reason's text as the cause of an error.
Error make_error(int code, StagingReason reason);
Failure fail(int code, StagingReason reason);

}  // namespace xe
