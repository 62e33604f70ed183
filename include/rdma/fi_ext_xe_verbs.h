/* SPDX-License-Identifier: BSD-2-Clause
 *
 * Extensions of the xe_verbs libfabric provider; see fi_xe_verbs(7).
 *
 * Calls return zero, or a negative FI_E* number. Tables only ever grow at their end: `size` tells
 * how much of one the loaded provider has.
 */
#ifndef FI_EXT_XE_VERBS_H
#define FI_EXT_XE_VERBS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fid_ep;

enum fi_xe_verbs_kind {
  FI_XE_VERBS_HOST,
  FI_XE_VERBS_HOST_USM,
  FI_XE_VERBS_SHARED_USM,
  FI_XE_VERBS_DEVICE
};

/* ---- For task runtimes: fi_open_ops(&ep->fid, FI_XE_VERBS_EP_OPS, 0, &ops, NULL) ---- */

#define FI_XE_VERBS_EP_OPS "xe_verbs_ep"

struct fi_xe_verbs_peer {
  int same_node;
  size_t max_payload;         /* The largest message. */
  size_t recommended_payload; /* The largest that travels in one packet, with no round trip. */
};

/* Messages, atomics, and the RMA that its target hears of. The network is quiet when, over all
 * endpoints, nothing is pending and the sums of sent and received are equal, with the same sums
 * twice in a row. */
struct fi_xe_verbs_traffic {
  uint64_t sent;     /* Operations that this endpoint has started. */
  uint64_t received; /* Operations of any peer that have reached it. */
  uint64_t pending;  /* Unfinished operations of either sort; posted receives do not count. */
};

struct fi_xe_verbs_ep_ops {
  size_t size;
  /* `peer` is an fi_addr_t; `kind` is that of the memory to be sent. */
  int (*query_peer)(struct fid_ep* ep, uint64_t peer, enum fi_xe_verbs_kind kind,
                    struct fi_xe_verbs_peer* info);
  int (*query_traffic)(struct fid_ep* ep, struct fi_xe_verbs_traffic* traffic);
};

/* ---- For the whole process: fi_xe_verbs_get_process_ops(), or fi_open_ops on a domain ----
 *
 * These share the provider's Level Zero context and caches. Any thread may call them. */

#define FI_XE_VERBS_PROCESS_OPS "xe_verbs_process"

struct fi_xe_verbs_device; /* A GPU or tile; lives as long as the process. */
struct fi_xe_verbs_hold;   /* Keeps a mapping, export, import or segment valid until released. */
struct fi_xe_verbs_work;   /* A copy or kernel in flight. */

struct fi_xe_verbs_pointer {
  enum fi_xe_verbs_kind kind;
  struct fi_xe_verbs_device* device; /* NULL for host memory and host USM. */
};

/* Plain bytes, which another process of the same user on the same node can open. */
struct fi_xe_verbs_handle {
  unsigned char bytes[64];
};

struct fi_xe_verbs_kernel_arg {
  const void* value;
  size_t size;
};

struct fi_xe_verbs_launch {
  const void* spirv; /* Must stay valid and unchanged: its address keys the compiled module. */
  size_t spirv_size;
  const char* kernel;
  const struct fi_xe_verbs_kernel_arg* args;
  uint32_t arg_count;
  uint32_t group_size; /* One dimension. */
  uint32_t group_count;
};

struct fi_xe_verbs_process_ops {
  size_t size;

  /* Why this thread's last failed call failed. */
  const char* (*last_error)(void);

  /* Reads a counter by the name that FI_XE_VERBS_STATS prints. */
  int (*read_counter)(const char* name, uint64_t* value);
  /* Accounts for device data that the caller is about to move through host memory. `reason` is a
   * fixed phrase. Fails under FI_XE_VERBS_STAGING=never. */
  int (*admit_staging)(uint64_t bytes, const char* reason);
  /* How many xe_verbs endpoints are open: none means that the MPI is not using this provider. */
  int (*endpoint_count)(void);
  /* Equal in processes that can open each other's handles. */
  uint64_t (*node_id)(void);

  /* Zero where the machine has no Level Zero GPU: then every pointer is host memory. */
  int (*device_count)(void);
  struct fi_xe_verbs_device* (*device_at)(int index);
  int (*device_has_fp64)(struct fi_xe_verbs_device* device);
  int (*classify)(const void* address, struct fi_xe_verbs_pointer* pointer);
  /* The device of an application's ze_device_handle_t, or NULL. */
  struct fi_xe_verbs_device* (*device_of_handle)(void* ze_device);

  /* Device memory that is never compressed or pooled, so that it is sent without a bounce. With a
   * NULL device: pinned host memory, for copies and not for kernels. */
  int (*allocate)(struct fi_xe_verbs_device* device, size_t size, void** address);
  /* Fails with FI_ENOENT for memory that allocate did not give. */
  int (*free)(void* address);

  /* A CPU mapping of a device range; fails where there is none. The provider takes the alias for
   * the device memory itself. Reading through it is slow. Call flush after writing through it. */
  int (*map)(const void* address, size_t size, void** alias, struct fi_xe_verbs_hold** hold);
  void (*flush)(const void* alias, size_t size);

  /* Fails for memory that cannot be exported as it is. The handle opens until the release. */
  int (*share)(const void* address, size_t size, struct fi_xe_verbs_handle* handle,
               struct fi_xe_verbs_hold** hold);
  /* A shared range as `device` sees it, for copies and kernels. Imports are cached. Returns
   * -FI_EAGAIN while the owner's descriptor is on its way, and fails without working peer access.
   */
  int (*open)(const struct fi_xe_verbs_handle* handle, size_t size,
              struct fi_xe_verbs_device* device, void** address, struct fi_xe_verbs_hold** hold);

  /* Zeroed host memory shared within the node; it leaves no file. Needs no GPU. open_segment
   * returns -FI_EAGAIN as open does. */
  int (*create_segment)(size_t size, void** address, struct fi_xe_verbs_handle* handle,
                        struct fi_xe_verbs_hold** hold);
  int (*open_segment)(const struct fi_xe_verbs_handle* handle, size_t size, void** address,
                      struct fi_xe_verbs_hold** hold);

  void (*release)(struct fi_xe_verbs_hold* hold);

  /* Both start work that finishes later, in any order. copy takes any two kinds of memory, and
   * sets *work to NULL if it is already done. It counts as staged only what it must itself take
   * through the host, between devices without peer access. */
  int (*copy)(void* to, const void* from, size_t size, struct fi_xe_verbs_work** work);
  int (*launch)(struct fi_xe_verbs_device* device, const struct fi_xe_verbs_launch* launch,
                struct fi_xe_verbs_work** work);
  /* -FI_EAGAIN while the work runs. Any other answer is final and frees it. */
  int (*test)(struct fi_xe_verbs_work* work);

  /* Host USM, which the device's kernels can use. It is given back with free. */
  int (*allocate_host_usm)(struct fi_xe_verbs_device* device, size_t size, void** address);

  /* Call it after freeing or unmapping device memory, with any range that touches that memory. On
   * return no cache on the node keeps the memory allocated, unless its process is stopped. Without
   * the call, the caches notice by themselves a little later. */
  int (*release_freed)(const void* address, size_t size);

  /* Private to libxe_mpi_glue. */
  const struct fi_xe_verbs_glue_ops* glue;
};

/* Exported by libxe_verbs-fi.so. */
const struct fi_xe_verbs_process_ops* fi_xe_verbs_get_process_ops(void);

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_XE_VERBS_H */
