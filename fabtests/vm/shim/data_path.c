/* Posting and polling. These verbs are inline calls through the context, so its table is patched.
 */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "shim.h"

enum { SLOTS = 4096, HELD_SLOTS = 64, LARGEST_DATAGRAM = 256 };

/* Every device in the guest has the same driver. */
static struct ibv_context_ops driver;
static pthread_once_t driver_saved = PTHREAD_ONCE_INIT;
static struct ibv_context* _Atomic latest_context;

static _Atomic bool loopback[SLOTS]; /* By queue pair number. */
static _Atomic long most_inline;

/* For each queue pair, a datagram that waits to be overtaken by the next. */
static struct held {
  uint32_t pair;
  struct ibv_send_wr request;
  struct ibv_sge part;
  char bytes[LARGEST_DATAGRAM];
} held[HELD_SLOTS];
static pthread_mutex_t held_mutex = PTHREAD_MUTEX_INITIALIZER;

void note_loopback(const struct ibv_qp* pair, bool is_loopback) {
  loopback[pair->qp_num % SLOTS] = is_loopback;
}

bool disturbs_datagrams(void) {
  return setting("XE_SHIM_DROP", 0) || setting("XE_SHIM_REPEAT", 0) ||
         setting("XE_SHIM_REORDER", 0);
}

static bool happens(const char* percent_setting) {
  static unsigned seed;
  if (seed == 0) seed = setting("XE_SHIM_SEED", 1);
  return rand_r(&seed) % 100 < setting(percent_setting, 0);
}

/* An inline and unsignalled copy is one that the sender never hears of. */
static void copy_datagram(struct held* copy, uint32_t pair, const struct ibv_send_wr* request) {
  copy->pair = pair;
  copy->part = (struct ibv_sge){(uintptr_t)copy->bytes, request->sg_list->length, 0};
  memcpy(copy->bytes, (const void*)request->sg_list->addr, copy->part.length);
  copy->request = *request;
  copy->request.sg_list = &copy->part;
  copy->request.send_flags = IBV_SEND_INLINE;
}

static int post_disturbed(struct ibv_qp* pair, struct ibv_send_wr request) {
  struct ibv_send_wr* refused = NULL;
  struct held* earlier = &held[pair->qp_num % HELD_SLOTS];
  pthread_mutex_lock(&held_mutex);
  const bool hold = earlier->pair != pair->qp_num && happens("XE_SHIM_REORDER");
  if (hold) copy_datagram(earlier, pair->qp_num, &request);
  /* Under a wrong key it completes here and is dropped there. */
  if (hold || happens("XE_SHIM_DROP")) request.wr.ud.remote_qkey ^= 1;
  const int result = driver.post_send(pair, &request, &refused);
  if (happens("XE_SHIM_REPEAT")) {
    struct held again;
    copy_datagram(&again, pair->qp_num, &request);
    driver.post_send(pair, &again.request, &refused);
  }
  if (!hold && earlier->pair == pair->qp_num) {
    driver.post_send(pair, &earlier->request, &refused);
    earlier->pair = 0;
  }
  pthread_mutex_unlock(&held_mutex);
  return result;
}

/* Returns whether the request keeps within the limits. */
static bool count_request(const struct ibv_qp* pair, const struct ibv_send_wr* request) {
  long size = 0;
  for (int i = 0; i < request->num_sge; ++i) size += request->sg_list[i].length;
  const bool is_inline = request->send_flags & IBV_SEND_INLINE;
  if (pair->qp_type == IBV_QPT_UD) {
    count(COUNT_datagrams, 1);
  } else if (request->opcode == IBV_WR_RDMA_WRITE) {
    count(COUNT_writes, 1);
  } else if (request->opcode != IBV_WR_RDMA_READ) {
    count(COUNT_sends, 1);
    count(COUNT_inline_sends, is_inline);
    count(COUNT_signalled_sends, (request->send_flags & IBV_SEND_SIGNALED) != 0);
  } else if (loopback[pair->qp_num % SLOTS]) {
    count(COUNT_loopback_reads, 1);
  } else {
    count(COUNT_reads, 1);
    count(strchr(pair->context->device->name, '1') ? COUNT_read_bytes_1 : COUNT_read_bytes_0, size);
  }
  return !is_inline || size <= most_inline;
}

static int post_send(struct ibv_qp* pair, struct ibv_send_wr* first, struct ibv_send_wr** refused) {
  *refused = first;
  const int error = enter(COUNT_ibv_post_send);
  if (error) return error;
  if (has_failed(pair->context)) return EIO;
  for (const struct ibv_send_wr* request = first; request != NULL; request = request->next) {
    if (!count_request(pair, request)) return EINVAL;
  }
  if (pair->qp_type == IBV_QPT_UD && first != NULL && first->next == NULL && first->num_sge == 1 &&
      first->sg_list->length <= LARGEST_DATAGRAM && disturbs_datagrams()) {
    return post_disturbed(pair, *first);
  }
  return driver.post_send(pair, first, refused);
}

static int post_recv(struct ibv_qp* pair, struct ibv_recv_wr* first, struct ibv_recv_wr** refused) {
  *refused = first;
  const int error = enter(COUNT_ibv_post_recv);
  return error ? error : driver.post_recv(pair, first, refused);
}

static int post_srq_recv(struct ibv_srq* queue, struct ibv_recv_wr* first,
                         struct ibv_recv_wr** refused) {
  *refused = first;
  const int error = enter(COUNT_ibv_post_srq_recv);
  return error ? error : driver.post_srq_recv(queue, first, refused);
}

static int poll_cq(struct ibv_cq* queue, int most, struct ibv_wc* completions) {
  return enter(COUNT_ibv_poll_cq) ? -1 : driver.poll_cq(queue, most, completions);
}

static int req_notify_cq(struct ibv_cq* queue, int solicited_only) {
  const int error = enter(COUNT_ibv_req_notify_cq);
  return error ? error : driver.req_notify_cq(queue, solicited_only);
}

static void save_driver(void) { driver = latest_context->ops; }

void watch_data_path(struct ibv_context* context) {
  latest_context = context;
  pthread_once(&driver_saved, save_driver);
  most_inline = setting("XE_SHIM_MAX_INLINE", UINT32_MAX);
  context->ops.post_send = post_send;
  context->ops.post_recv = post_recv;
  context->ops.post_srq_recv = post_srq_recv;
  context->ops.poll_cq = poll_cq;
  context->ops.req_notify_cq = req_notify_cq;
}
