// Implements the endpoints that the tests drive through libfabric's public calls.
#include "node.hpp"

#include <chrono>
#include <cstring>

namespace xe::test {
namespace {

thread_local std::vector<Node*> nodes;

template <class T, class Open>
Owned<T> opened(Open&& open) {
  T* object = nullptr;
  MUST(open(&object));
  return Owned<T>(object);
}

}  // namespace

void must(ssize_t result, const char* call) {
  if (result >= 0) return;
  const std::string text = std::string(call) + ": " + fi_strerror(static_cast<int>(-result));
  std::fprintf(stderr, "%s\n", text.c_str());
  throw std::runtime_error(text);
}

Info make_hints() {
  static const bool once = ::setenv("FI_PROVIDER_PATH", XE_PROVIDER_FOLDER, 1) == 0 &&
                           ::setenv("FI_PROVIDER", "xe_verbs", 1) == 0 &&
                           ::setenv("FI_TCP_IFACE", "lo", 1) == 0 &&
                           ::setenv("FI_NET_IFACE", "lo", 1) == 0;
  REQUIRE(once);
  Info hints(fi_allocinfo(), fi_freeinfo);
  hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_HMEM | FI_DIRECTED_RECV | FI_SOURCE |
                FI_MULTI_RECV | FI_RMA_EVENT | FI_FENCE;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  return hints;
}

Node::Node(const Options& options) {
  const Info hints = make_hints();
  if (options.hints) options.hints(*hints);
  fi_info* found = nullptr;
  MUST(fi_getinfo(fi_version(), options.service ? "127.0.0.1" : nullptr, options.service,
                  options.service ? FI_SOURCE : 0, hints.get(), &found));
  info.reset(found);
  fabric = opened<fid_fabric>([&](auto out) { return fi_fabric(info->fabric_attr, out, nullptr); });
  domain =
      opened<fid_domain>([&](auto out) { return fi_domain(fabric.get(), found, out, nullptr); });
  fi_av_attr av_attr{};
  av = opened<fid_av>([&](auto out) { return fi_av_open(domain.get(), &av_attr, out, nullptr); });
  fi_cq_attr cq_attr{};
  cq_attr.format = options.format;
  cq_attr.wait_obj = options.wait;
  cq = opened<fid_cq>([&](auto out) { return fi_cq_open(domain.get(), &cq_attr, out, nullptr); });
  ep = opened<fid_ep>([&](auto out) { return fi_endpoint(domain.get(), found, out, nullptr); });
  MUST(fi_ep_bind(ep.get(), &av->fid, 0));
  MUST(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags));
  if (options.before_enable) options.before_enable(*this);
  MUST(fi_enable(ep.get()));
  move_here();
}

void Node::move_here() { nodes.push_back(this); }

Node::~Node() { std::erase(nodes, this); }

Name Node::name() const {
  Name name{};
  size_t size = name.size();
  MUST(fi_getname(&ep->fid, name.data(), &size));
  return name;
}

fi_addr_t Node::insert(const Name& name) const {
  fi_addr_t number = FI_ADDR_NOTAVAIL;
  REQUIRE(fi_av_insert(av.get(), name.data(), 1, &number, 0, nullptr) == 1);
  return number;
}

fi_addr_t Node::meet(Pipe& pipe) const {
  pipe.send(name());
  return insert(pipe.receive<Name>());
}

void Node::poll() {
  for (;;) {
    Entry entry{};
    const ssize_t result = fi_cq_readfrom(cq.get(), &entry, 1, &entry.source);
    if (result == -FI_EAGAIN) return;
    if (result == -FI_EAVAIL) {
      REQUIRE(fi_cq_readerr(cq.get(), &entry, 0) == 1);
      entry.cause = fi_cq_strerror(cq.get(), entry.prov_errno, entry.err_data, nullptr, 0);
    } else {
      MUST(result);
    }
    entries.push_back(std::move(entry));
  }
}

void poll_until(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!holds()) {
    for (Node* node : nodes) node->poll();
    REQUIRE(std::chrono::steady_clock::now() < deadline);
  }
}

void settle() {
  const auto end =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(over_verbs() ? 300 : 20);
  int polls = 0;
  poll_until([&] { return ++polls > 100 && std::chrono::steady_clock::now() > end; });
}

bool over_verbs() {
  const char* local = std::getenv("FI_XE_VERBS_LOCAL");
  return local != nullptr && std::strcmp(local, "0") == 0;
}

Entry Node::next() {
  poll_until([this] { return !entries.empty(); });
  Entry entry = std::move(entries.front());
  entries.pop_front();
  return entry;
}

Entry Node::success() {
  Entry entry = next();
  must(-entry.err, entry.cause.c_str());
  return entry;
}

void Node::post(const std::function<ssize_t()>& call) {
  ssize_t result = 0;
  poll_until([&] { return (result = call()) != -FI_EAGAIN; });
  MUST(result);
}

void Node::send(const void* buffer, size_t size, fi_addr_t to, uint64_t tag, void* context) {
  post([&] { return fi_tsend(ep.get(), buffer, size, nullptr, to, tag, context); });
}

void Node::receive(void* buffer, size_t size, fi_addr_t from, uint64_t tag, void* context) {
  post([&] { return fi_trecv(ep.get(), buffer, size, nullptr, from, tag, 0, context); });
}

Owned<fid_mr> Node::register_memory(const void* buffer, size_t size, uint64_t access) const {
  return opened<fid_mr>([&](auto out) {
    return fi_mr_reg(domain.get(), buffer, size, access, 0, 0, 0, out, nullptr);
  });
}

fid_cntr* Node::add_counter(uint64_t events) {
  fi_cntr_attr attr{};
  attr.wait_obj = FI_WAIT_UNSPEC;
  counters.push_back(
      opened<fid_cntr>([&](auto out) { return fi_cntr_open(domain.get(), &attr, out, nullptr); }));
  MUST(fi_ep_bind(ep.get(), &counters.back()->fid, events));
  return counters.back().get();
}

const fi_xe_verbs_ep_ops& Node::extensions() const {
  void* ops = nullptr;
  MUST(fi_open_ops(&ep->fid, FI_XE_VERBS_EP_OPS, 0, &ops, nullptr));
  return *static_cast<fi_xe_verbs_ep_ops*>(ops);
}

fi_xe_verbs_traffic Node::traffic() const {
  fi_xe_verbs_traffic traffic{};
  MUST(extensions().query_traffic(ep.get(), &traffic));
  return traffic;
}

uint64_t Node::counted(const char* counter) const {
  void* ops = nullptr;
  MUST(fi_open_ops(&domain->fid, FI_XE_VERBS_PROCESS_OPS, 0, &ops, nullptr));
  uint64_t value = 0;
  MUST(static_cast<fi_xe_verbs_process_ops*>(ops)->read_counter(counter, &value));
  return value;
}

Pair::Pair(const Options& options) : a(options), b(options) {
  a.insert(b.name());
  b.insert(a.name());
}

void Pair::transfer(void* to, const void* from, size_t size) {
  b.receive(to, size);
  a.send(from, size, 0);
  a.success();
  REQUIRE(b.success().len == size);
}

}  // namespace xe::test
