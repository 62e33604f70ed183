/* Gets both tables through fi_open_ops and calls every entry of fi_xe_verbs_ep_ops, as a program
 * built for release 0.1.0 would. Its one endpoint sends a message to itself. */
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_xe_verbs.h>
#include <string.h>

#include "expect.h"

static struct fid_fabric* fabric;
static struct fid_domain* domain;
static struct fid_av* av;
static struct fid_cq* cq;
static struct fid_ep* ep;

/* Returns the endpoint's own address. */
static fi_addr_t open_endpoint(void) {
  struct fi_info* hints = fi_allocinfo();
  struct fi_info* info = NULL;
  hints->caps = FI_MSG;
  hints->fabric_attr->prov_name = strdup("xe_verbs");
  hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
  EXPECT(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) == 0);
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT};
  EXPECT(fi_fabric(info->fabric_attr, &fabric, NULL) == 0);
  EXPECT(fi_domain(fabric, info, &domain, NULL) == 0);
  EXPECT(fi_av_open(domain, &av_attr, &av, NULL) == 0);
  EXPECT(fi_cq_open(domain, &cq_attr, &cq, NULL) == 0);
  EXPECT(fi_endpoint(domain, info, &ep, NULL) == 0);
  EXPECT(fi_ep_bind(ep, &av->fid, 0) == 0);
  EXPECT(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV) == 0);
  EXPECT(fi_enable(ep) == 0);
  fi_freeinfo(info);
  fi_freeinfo(hints);

  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  fi_addr_t self = FI_ADDR_NOTAVAIL;
  EXPECT(fi_getname(&ep->fid, name, &size) == 0);
  EXPECT(fi_av_insert(av, name, 1, &self, 0, NULL) == 1);
  return self;
}

static void close_endpoint(void) {
  struct fid* const objects[] = {&ep->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid, NULL};
  for (int i = 0; objects[i] != NULL; ++i) EXPECT(fi_close(objects[i]) == 0);
}

static void await_completion(void) {
  struct fi_cq_entry entry;
  ssize_t count = 0;
  while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN) continue;
  EXPECT(count == 1);
}

int main(void) {
  const fi_addr_t self = open_endpoint();
  const struct fi_xe_verbs_process_ops* process = NULL;
  EXPECT(fi_open_ops(&domain->fid, FI_XE_VERBS_PROCESS_OPS, 0, (void**)&process, NULL) == 0);
  EXPECT(process->size >= sizeof *process && process->endpoint_count() == 1);
  const struct fi_xe_verbs_ep_ops* ops = NULL;
  EXPECT(fi_open_ops(&ep->fid, FI_XE_VERBS_EP_OPS, 0, (void**)&ops, NULL) == 0);
  EXPECT(ops->size >= sizeof *ops);

  /* The caller allocates these structures, so the provider must not write past their old ends. */
  struct {
    struct fi_xe_verbs_peer peer;
    uint64_t after_peer;
    struct fi_xe_verbs_traffic traffic;
    uint64_t after_traffic;
  } out;
  memset(&out, 0xff, sizeof out);
  EXPECT(ops->query_peer(ep, self, FI_XE_VERBS_HOST, &out.peer) == 0);
  EXPECT(out.peer.same_node == 1 && out.peer.recommended_payload > 0);
  EXPECT(out.peer.max_payload > out.peer.recommended_payload);

  const char sent[] = "released";
  char received[sizeof sent] = "";
  EXPECT(fi_recv(ep, received, sizeof received, NULL, FI_ADDR_UNSPEC, NULL) == 0);
  EXPECT(fi_send(ep, sent, sizeof sent, NULL, self, NULL) == 0);
  await_completion();
  await_completion();
  EXPECT(strcmp(received, sent) == 0);
  EXPECT(ops->query_traffic(ep, &out.traffic) == 0);
  EXPECT(out.traffic.sent == 1 && out.traffic.received == 1 && out.traffic.pending == 0);
  EXPECT(out.after_peer == UINT64_MAX && out.after_traffic == UINT64_MAX);
  close_endpoint();
  return 0;
}
