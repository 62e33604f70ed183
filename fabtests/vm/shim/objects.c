/* The verbs that make things: dma-buf registration, smaller limits and other names. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

#undef ibv_reg_mr

enum { SLOTS = 4096 };

static _Atomic long live_pairs;
static _Atomic uint32_t first_psns[SLOTS]; /* By queue pair number. */

static void* failing(int error) {
  errno = error;
  return NULL;
}

struct ibv_device** ibv_get_device_list(int* num_devices) {
  return enter(COUNT_ibv_get_device_list) ? NULL : REAL(ibv_get_device_list)(num_devices);
}

/* With XE_SHIM_RENAME=mlx5_, rxe0 is mlx5_0. */
const char* ibv_get_device_name(struct ibv_device* device) {
  static _Thread_local char renamed[IBV_SYSFS_NAME_MAX];
  const char* stem = getenv("XE_SHIM_RENAME");
  if (stem == NULL) return device->name;
  snprintf(renamed, sizeof renamed, "%s%s", stem,
           device->name + strcspn(device->name, "0123456789"));
  return renamed;
}

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  struct ibv_context* context = enter(COUNT_ibv_open_device) ? NULL : REAL(ibv_open_device)(device);
  if (context != NULL && any_setting()) watch_data_path(context);
  if (context != NULL && setting("XE_SHIM_FATAL", 0)) watch_events(context);
  return context;
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* device_attr) {
  int error = enter(COUNT_ibv_query_device);
  if (error == 0) error = REAL(ibv_query_device)(context, device_attr);
  if (error != 0) return error;
  if (!setting("XE_SHIM_SRQ", 1)) device_attr->max_srq = 0;
  device_attr->max_qp = (int)setting("XE_SHIM_MAX_QP", device_attr->max_qp);
  device_attr->max_cqe = (int)setting("XE_SHIM_MAX_CQE", device_attr->max_cqe);
  return 0;
}

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  return enter(COUNT_ibv_alloc_pd) ? NULL : REAL(ibv_alloc_pd)(context);
}

static struct ibv_mr* register_pages(struct ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                     unsigned access) {
  if (access & IBV_ACCESS_REMOTE_WRITE) count(COUNT_remote_write_keys, 1);
  return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                unsigned access) {
  return enter(COUNT_ibv_reg_mr) ? NULL : register_pages(pd, addr, length, iova, access);
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

/* The error with which the kernel refuses a buffer that may lie only in GPU memory, or zero.
 * Mainline i915, and xe with no peer-to-peer route, refuse to attach the NIC to it. Before Linux
 * 6.19, xe attaches the NIC and then refuses to pin the buffer. */
static int kernel_refusal(void) {
  const char* step = getenv("XE_SHIM_REFUSE");
  if (step == NULL) return 0;
  if (strcmp(step, "attach") == 0) return EOPNOTSUPP;
  if (strcmp(step, "pin") == 0) return EINVAL;
  reject("XE_SHIM_REFUSE is attach or pin, not", step);
}

/* Registers the descriptor's pages under the caller's address, by the real verb's rules. The pins
 * outlive the mapping, which is made with raw system calls so that the simulated GPU driver does
 * not take it for the CPU's. */
struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access) {
  if (enter(COUNT_ibv_reg_dmabuf_mr)) return NULL;
  if (!setting("XE_SHIM_DMABUF", 1)) return failing(EOPNOTSUPP);
  const uint64_t in_page = offset % getpagesize();
  struct stat file;
  if (in_page != iova % getpagesize()) return failing(EINVAL);
  if (fstat(fd, &file) != 0) return NULL;
  const uint64_t size = file.st_size;
  if (length == 0 || offset > size || length > size - offset) return failing(EINVAL);
  if (access & IBV_ACCESS_RELAXED_ORDERING) count(COUNT_relaxed_dmabuf_keys, 1);
  const int refusal = kernel_refusal();
  if (refusal != 0) return failing(refusal);
  /* Where peer-to-peer DMA is misrouted, the registration succeeds and the bytes go elsewhere. */
  const int sharing = setting("XE_SHIM_P2P", 1) ? MAP_SHARED : MAP_PRIVATE;
  char* pages = (char*)syscall(SYS_mmap, NULL, in_page + length, PROT_READ | PROT_WRITE, sharing,
                               fd, offset - in_page);
  if (pages == MAP_FAILED) return failing(EINVAL);
  struct ibv_mr* region = register_pages(pd, pages + in_page, length, iova, access);
  syscall(SYS_munmap, pages, in_page + length);
  return region;
}

int ibv_dereg_mr(struct ibv_mr* mr) {
  const int error = enter(COUNT_ibv_dereg_mr);
  return error ? error : REAL(ibv_dereg_mr)(mr);
}

struct ibv_comp_channel* ibv_create_comp_channel(struct ibv_context* context) {
  return enter(COUNT_ibv_create_comp_channel) ? NULL : REAL(ibv_create_comp_channel)(context);
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int cqe, void* cq_context,
                             struct ibv_comp_channel* channel, int comp_vector) {
  if (enter(COUNT_ibv_create_cq)) return NULL;
  restore_event_fd(context);
  if (cqe > setting("XE_SHIM_MAX_CQE", cqe)) return failing(EINVAL);
  return REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
}

struct ibv_srq* ibv_create_srq(struct ibv_pd* pd, struct ibv_srq_init_attr* srq_init_attr) {
  if (enter(COUNT_ibv_create_srq)) return NULL;
  if (!setting("XE_SHIM_SRQ", 1)) return failing(EOPNOTSUPP);
  return REAL(ibv_create_srq)(pd, srq_init_attr);
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* qp_init_attr) {
  if (enter(COUNT_ibv_create_qp)) return NULL;
  if (has_failed(pd->context)) return failing(EIO);
  if (live_pairs >= setting("XE_SHIM_MAX_QP", live_pairs + 1)) {
    count(COUNT_refused_qps, 1);
    return failing(ENOMEM);
  }
  struct ibv_qp_cap* cap = &qp_init_attr->cap;
  const uint32_t most_inline = setting("XE_SHIM_MAX_INLINE", UINT32_MAX);
  if (cap->max_inline_data > most_inline) return failing(EINVAL);
  if (qp_init_attr->qp_type == IBV_QPT_UD && disturbs_datagrams()) {
    cap->max_send_wr *= 3; /* For the copies, which are sent inline. */
    cap->max_inline_data = 256;
  }
  struct ibv_qp* pair = REAL(ibv_create_qp)(pd, qp_init_attr);
  if (cap->max_inline_data > most_inline) cap->max_inline_data = most_inline;
  if (pair != NULL) ++live_pairs;
  return pair;
}

int ibv_destroy_qp(struct ibv_qp* qp) {
  --live_pairs;
  return REAL(ibv_destroy_qp)(qp);
}

/* With XE_SHIM_LIVE_PSN=0 it reports the PSN that the queue pair was given, as irdma does. */
int ibv_query_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int attr_mask,
                 struct ibv_qp_init_attr* init_attr) {
  int error = enter(COUNT_ibv_query_qp);
  if (error == 0) error = REAL(ibv_query_qp)(qp, attr, attr_mask, init_attr);
  if (!setting("XE_SHIM_LIVE_PSN", 1)) attr->rq_psn = first_psns[qp->qp_num % SLOTS];
  return error;
}

int ibv_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int attr_mask) {
  if (attr_mask & IBV_QP_DEST_QPN) note_loopback(qp, attr->dest_qp_num == qp->qp_num);
  if (attr_mask & IBV_QP_RQ_PSN) first_psns[qp->qp_num % SLOTS] = attr->rq_psn;
  if (attr_mask & IBV_QP_TIMEOUT) record(COUNT_timeout, attr->timeout);
  if (attr_mask & IBV_QP_RETRY_CNT) record(COUNT_retry_cnt, attr->retry_cnt);
  if (attr_mask & IBV_QP_PATH_MTU) record(COUNT_path_mtu, attr->path_mtu);
  if (attr_mask & IBV_QP_AV) record(COUNT_traffic_class, attr->ah_attr.grh.traffic_class);
  const int error = enter(COUNT_ibv_modify_qp);
  return error ? error : REAL(ibv_modify_qp)(qp, attr, attr_mask);
}

struct ibv_ah* ibv_create_ah(struct ibv_pd* pd, struct ibv_ah_attr* attr) {
  return enter(COUNT_ibv_create_ah) ? NULL : REAL(ibv_create_ah)(pd, attr);
}

/* A datagram that is held back still needs its address handle. */
int ibv_destroy_ah(struct ibv_ah* ah) {
  return disturbs_datagrams() ? 0 : REAL(ibv_destroy_ah)(ah);
}
