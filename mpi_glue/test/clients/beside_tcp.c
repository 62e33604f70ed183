/* A library that opens the provider in $NEIGHBOUR by name inside an MPI program, as Mercury does,
 * and sends itself a message on loopback. It does so before MPI starts, and again while MPI runs.
 */
#include <mpi.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void must(ssize_t result, const char* call) {
  if (result >= 0) return;
  fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
  exit(1);
}
#define MUST(call) must(call, #call)

static void exchange(struct fid_ep* ep, struct fid_av* av, struct fid_cq* cq) {
  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  fi_addr_t self = 0;
  MUST(fi_getname(&ep->fid, name, &size));
  MUST(fi_av_insert(av, name, 1, &self, 0, NULL));
  char received[8] = "";
  struct fi_cq_entry entry;
  ssize_t result = 0;
  MUST(fi_recv(ep, received, sizeof received, NULL, FI_ADDR_UNSPEC, NULL));
  while ((result = fi_send(ep, "hello", 6, NULL, self, NULL)) == -FI_EAGAIN)
    fi_cq_read(cq, NULL, 0);
  MUST(result);
  for (int done = 0; done < 2; ++done) {
    while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN) continue;
    MUST(result);
  }
  MUST(strcmp(received, "hello") == 0 ? 0 : -FI_EIO);
}

static void use_neighbour(void) {
  struct fi_info* hints = fi_allocinfo();
  struct fi_info* info = NULL;
  const char* provider = getenv("NEIGHBOUR");
  hints->caps = FI_MSG;
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup(provider != NULL ? provider : "tcp");
  MUST(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
  struct fid_fabric* fabric = NULL;
  struct fid_domain* domain = NULL;
  struct fid_av* av = NULL;
  struct fid_cq* cq = NULL;
  struct fid_ep* ep = NULL;
  MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
  MUST(fi_domain(fabric, info, &domain, NULL));
  MUST(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
  MUST(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
  MUST(fi_endpoint(domain, info, &ep, NULL));
  MUST(fi_ep_bind(ep, &av->fid, 0));
  MUST(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  MUST(fi_enable(ep));
  exchange(ep, av, cq);
  printf("a message went through %s.\n", info->fabric_attr->prov_name);
  struct fid* const opened[] = {&ep->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid};
  for (size_t i = 0; i < 5; ++i) MUST(fi_close(opened[i]));
  fi_freeinfo(info);
  fi_freeinfo(hints);
}

int MPI_Init(int* argc, char*** argv) {
  use_neighbour();
  const int code = PMPI_Init(argc, argv);
  use_neighbour();
  return code;
}
