/* Control interface of the simulated Xe driver, for tests and benchmarks.
 *
 * Get the table from zeDriverGetExtensionFunctionAddress(driver, XE_SIM_CONTROL, &table), which
 * fails on any other driver, or from dlsym(library, XE_SIM_CONTROL). Both give a pointer to a
 * const struct xe_sim_control. Every function may be called from any thread. */
#ifndef XE_SIM_H
#define XE_SIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define XE_SIM_CONTROL "xe_sim_control_table"

/* The rig around Intel's driver (docs/intel-driver.md) offers the same table. A count that it
 * cannot keep reads as at least this, and grows with every reading, so that no difference is zero.
 */
#define XE_SIM_NOT_COUNTED (UINT64_C(1) << 62)

/* Totals of this process since the last reset. Copies and kernels count when they are appended. */
#define XE_SIM_TOTALS(X)                                                                     \
  X(device_to_host_bytes)   /* Copied from device memory to any memory that the CPU owns. */ \
  X(host_to_device_bytes)   /* The other way. Shared USM counts as host memory. */           \
  X(device_to_device_bytes) /* Imports count as device memory. */                            \
  X(kernel_host_bytes)      /* Loaded or stored in host memory by kernels, as they run. */   \
  X(mapped_bytes)           /* Of device pages touched through CPU mappings. */              \
  X(mappings)               /* CPU mappings of device memory made. */                        \
  X(copies)                 /* Copy-engine launches: copies and fills. */                    \
  X(kernels)                /* Kernel launches. */                                           \
  X(calls)                  /* Driver calls of any kind. */                                  \
  X(queries)                /* zeMemGetAllocProperties and zeMemGetAddressRange. */          \
  X(exports)                /* Descriptors or IPC handles handed out. */                     \
  X(imports)                /* Descriptors or IPC handles opened. */                         \
  X(allocations)            /* Device, host and shared. */                                   \
  X(violations)             /* Misuses of the API; each is also printed. */

/* What exists now. A reset leaves these alone. */
#define XE_SIM_LEVELS(X)                                               \
  X(live_allocations)                                                  \
  X(live_imports)                                                      \
  X(live_mappings)                                                     \
  X(live_objects) /* Contexts, queues, lists, events, modules, etc. */ \
  X(pending)      /* Commands submitted and not yet complete. */

struct xe_sim_counts {
#define XE_SIM_FIELD(name) uint64_t name;
  XE_SIM_TOTALS(XE_SIM_FIELD)
  XE_SIM_LEVELS(XE_SIM_FIELD)
#undef XE_SIM_FIELD
};

struct xe_sim_control {
  void (*read)(struct xe_sim_counts* counts);
  void (*reset)(void);
  /* Calls of one function, such as "zeMemOpenIpcHandle", since the last reset. UINT64_MAX if the
   * driver has no such function, so that a misspelt name cannot pass for one never called. */
  uint64_t (*calls)(const char* function);
  /* Changes a setting that docs/simulator.md marks as live: set("XE_SIM_PEER", "fail").
   * Returns 0, or -1 for any other name or a bad value. */
  int (*set)(const char* name, const char* value);
  /* Completes everything that has been submitted. */
  void (*drain)(void);
  /* Nonzero when the driver is preloaded, and so sees and can refuse mmap of its descriptors. */
  int (*sees_mappings)(void);
  /* What stands in for the GPU, as a phrase for people: "a simulated driver, no GPU". */
  const char* (*describe)(void);
};

#ifdef __cplusplus
}
#endif

#endif
