// The libfabric plumbing of the example: an endpoint, and a bootstrap built on one.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

inline void check(ssize_t result) {
  if (result < 0) throw std::runtime_error(fi_strerror(static_cast<int>(-result)));
}

struct Close {
  template <class T>
  void operator()(T* object) const {
    fi_close(&object->fid);
  }
};
template <class T>
using Owned = std::unique_ptr<T, Close>;

template <class T, class Parent, class Attributes>
Owned<T> open(int (*call)(Parent*, Attributes*, T**, void*), const Owned<Parent>& parent,
              Attributes* attr) {
  T* object = nullptr;
  check(call(parent.get(), attr, &object, nullptr));
  return Owned<T>(object);
}

using Name = std::array<char, FI_NAME_MAX>;

struct Endpoint {
  // With a node and service, others can find it by those.
  explicit Endpoint(const char* node = nullptr, const char* service = nullptr) {
    const std::unique_ptr<fi_info, void (*)(fi_info*)> hints(fi_allocinfo(), fi_freeinfo);
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_HMEM | FI_MULTI_RECV;
    hints->fabric_attr->prov_name = strdup("xe_verbs");
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_PROV_KEY;  // Regions are addressed by offset.
    fi_info* info = nullptr;
    check(fi_getinfo(FI_VERSION(1, 17), node, service, FI_SOURCE, hints.get(), &info));
    const std::unique_ptr<fi_info, void (*)(fi_info*)> owner(info, fi_freeinfo);
    fid_fabric* opened = nullptr;
    check(fi_fabric(info->fabric_attr, &opened, nullptr));
    fabric.reset(opened);
    domain = open(fi_domain, fabric, info);
    fi_av_attr av_attr{};
    av = open(fi_av_open, domain, &av_attr);
    fi_cq_attr cq_attr{};
    cq_attr.format = FI_CQ_FORMAT_DATA;
    cq = open(fi_cq_open, domain, &cq_attr);
    ep = open(fi_endpoint, domain, info);
    check(fi_ep_bind(ep.get(), &av->fid, 0));
    check(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV));
    check(fi_enable(ep.get()));
  }

  Name name() const {
    Name name{};
    size_t size = name.size();
    check(fi_getname(&ep->fid, name.data(), &size));
    return name;
  }

  void insert(const std::vector<Name>& names) const {
    for (const Name& name : names) check(fi_av_insert(av.get(), &name, 1, nullptr, 0, nullptr) - 1);
  }

  bool poll(fi_cq_data_entry& entry) const {
    const ssize_t got = fi_cq_read(cq.get(), &entry, 1);
    if (got != -FI_EAGAIN) check(got);
    return got == 1;
  }

  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
  Owned<fid_av> av;
  Owned<fid_cq> cq;
  Owned<fid_ep> ep;
};

// A post that finds no room drives progress itself, so it is enough to repeat it.
inline void retry(const std::function<ssize_t()>& post) {
  ssize_t result = 0;
  while ((result = post()) == -FI_EAGAIN) {
  }
  check(result);
}

// Collectives through rank 0, on an endpoint of their own, so that they do not count as traffic.
class Bootstrap {
 public:
  Bootstrap(size_t rank, size_t ranks, const char* node, const char* service)
      : rank(rank), ranks(ranks), net_(rank == 0 ? node : nullptr, rank == 0 ? service : nullptr) {
    if (rank != 0) check(fi_av_insertsvc(net_.av.get(), node, service, nullptr, 0, nullptr) - 1);
    net_.insert(gather<Name>({net_.name()}));
  }

  // Rank 0 gets everyone's items, in rank order; each may bring any number.
  template <class T>
  std::vector<T> gather(std::vector<T> items) {
    if (rank != 0) {
      send(items, 0, rank);
      return {};
    }
    for (size_t from = 1; from < ranks; ++from) {
      const auto theirs = receive<T>(from);
      items.insert(items.end(), theirs.begin(), theirs.end());
    }
    return items;
  }

  template <class T>
  std::vector<T> broadcast(const std::vector<T>& items) {
    if (rank != 0) return receive<T>(0);
    for (size_t to = 1; to < ranks; ++to) send(items, to, 0);
    return items;
  }

  template <class T>
  std::vector<T> allgatherv(const std::vector<T>& items) {
    return broadcast(gather(items));
  }

  void barrier() { allgatherv<char>({}); }

  const size_t rank;
  const size_t ranks;
  std::function<void()> while_waiting = [] {};

 private:
  template <class T>
  void send(const std::vector<T>& items, fi_addr_t to, uint64_t tag) {
    retry([&] {
      return fi_tsend(net_.ep.get(), items.data(), items.size() * sizeof(T), nullptr, to, tag,
                      nullptr);
    });
    wait();
  }

  template <class T>
  std::vector<T> receive(uint64_t tag) {
    std::vector<T> items(2 * ranks);
    check(fi_trecv(net_.ep.get(), items.data(), items.size() * sizeof(T), nullptr, FI_ADDR_UNSPEC,
                   tag, 0, nullptr));
    items.resize(wait() / sizeof(T));
    return items;
  }

  size_t wait() {
    fi_cq_data_entry entry{};
    while (!net_.poll(entry)) while_waiting();
    return entry.len;
  }

  Endpoint net_;
};
