/* What the shim's parts share. It is C, and linked to nothing, because every process in the guest
 * loads it. */
#ifndef XE_SHIM_INTERNAL_H
#define XE_SHIM_INTERNAL_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define SHIM_HIDDEN __attribute__((visibility("hidden")))

/* clang-format off */
#define SHIM_COUNTERS(X) \
  X(ibv_get_device_list) /* Calls, by verb. */ \
  X(ibv_open_device) \
  X(ibv_query_device) \
  X(ibv_alloc_pd) \
  X(ibv_reg_mr) \
  X(ibv_reg_dmabuf_mr) \
  X(ibv_dereg_mr) \
  X(ibv_create_comp_channel) \
  X(ibv_create_cq) \
  X(ibv_create_srq) \
  X(ibv_create_qp) \
  X(ibv_modify_qp) \
  X(ibv_query_qp) \
  X(ibv_create_ah) \
  X(ibv_post_send) \
  X(ibv_post_recv) \
  X(ibv_post_srq_recv) \
  X(ibv_poll_cq) \
  X(ibv_req_notify_cq) \
  X(failures) /* Planned ones that came about. */ \
  X(refused_qps) /* For XE_SHIM_MAX_QP. */ \
  X(remote_write_keys) \
  X(relaxed_dmabuf_keys) \
  X(timeout) /* What the last RC QP was given. */ \
  X(retry_cnt) \
  X(path_mtu) \
  X(traffic_class) \
  X(datagrams) /* Work requests, by kind. */ \
  X(sends) \
  X(inline_sends) \
  X(signalled_sends) \
  X(writes) \
  X(reads) \
  X(loopback_reads) \
  X(read_bytes_0) /* By device. */ \
  X(read_bytes_1)
/* clang-format on */

enum counter {
#define SHIM_ENUMERATOR(name) COUNT_##name,
  SHIM_COUNTERS(SHIM_ENUMERATOR)
#undef SHIM_ENUMERATOR
      COUNTERS
};

/* Ends the process over a mistake in a test. */
SHIM_HIDDEN _Noreturn void reject(const char* what, const char* text);

SHIM_HIDDEN void count(enum counter counter, uint64_t amount);
SHIM_HIDDEN void record(enum counter counter, uint64_t value);

/* Counts a call. Returns the error number with which it must fail, also left in errno, or zero. */
SHIM_HIDDEN int enter(enum counter verb);

/* The variable's value as a number, or `fallback` where it is not set. */
SHIM_HIDDEN long setting(const char* name, long fallback);
SHIM_HIDDEN bool any_setting(void);

/* The function of that name in whichever libibverbs the process has loaded. */
SHIM_HIDDEN void* find_real(const char* name, void** cached);
#define REAL(function)                                      \
  ({                                                        \
    static void* cached;                                    \
    (__typeof__(&(function)))find_real(#function, &cached); \
  })

/* Lets xe_shim_fail_device() reach the context, and tells whether it has. */
SHIM_HIDDEN void watch_events(struct ibv_context* context);
SHIM_HIDDEN bool has_failed(const struct ibv_context* context);
/* libibverbs passes the context's descriptor to the kernel when it creates a queue. */
SHIM_HIDDEN void restore_event_fd(struct ibv_context* context);

SHIM_HIDDEN void watch_data_path(struct ibv_context* context);
SHIM_HIDDEN void note_loopback(const struct ibv_qp* pair, bool is_loopback);
SHIM_HIDDEN bool disturbs_datagrams(void);

#endif
