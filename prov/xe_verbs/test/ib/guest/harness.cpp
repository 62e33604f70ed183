#include "harness.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <thread>

#include "../../stop_child.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"
#include "xe_shim.h"

namespace xe::scenario {
namespace {

std::vector<Node*> open_nodes;

template <class Function>
Function* from_shim(const char* name) {
  void* function = ::dlsym(RTLD_DEFAULT, name);
  if (function == nullptr) throw std::runtime_error("the verbs shim is not preloaded");
  return reinterpret_cast<Function*>(function);
}

}  // namespace

bool mentions(const Error& error, const char* text) {
  if (error.cause.find(text) != std::string::npos) return true;
  std::fprintf(stderr, "the cause is: %s\n", error.cause.c_str());
  return false;
}

std::vector<std::byte> pattern(size_t size, uint64_t seed) {
  std::vector<std::byte> bytes(round_up(size, sizeof seed));
  for (size_t at = 0; at < size; at += sizeof seed) {
    const uint64_t word = (at + (seed << 32) + seed + 1) * 0x9e3779b97f4a7c15;
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

uint64_t shim_count(const char* name) {
  return from_shim<decltype(xe_shim_count)>("xe_shim_count")(name);
}

void shim_fail(const std::string& rule) {
  from_shim<decltype(xe_shim_fail)>("xe_shim_fail")(rule.c_str());
}

void shim_fail_device(const char* name) {
  from_shim<decltype(xe_shim_fail_device)>("xe_shim_fail_device")(name);
}

void Contact::deliver(const wire::Header& header, Bytes payload) {
  EXPECT(!loss);
  EXPECT(header.tag == received);
  EXPECT(header.data == payload.size());
  EXPECT(payload.empty() || std::memcmp(payload.data(), pattern(payload.size(), received).data(),
                                        payload.size()) == 0);
  ++received;
}

void Contact::lost(const Error& why) {
  EXPECT(!loss);
  loss = why;
}

bool Contact::try_send(size_t size) {
  const auto bytes = pattern(size, sent);
  const size_t body = sent % 3 == 0 ? size / 3 : 0;
  const bool taken = channel->send({.tag = sent, .data = size}, Bytes(bytes).first(body),
                                   Bytes(bytes).subspan(body));
  EXPECT(!taken || !loss);
  sent += taken ? 1 : 0;
  return taken;
}

size_t Contact::fill(size_t size) {
  size_t taken = 0;
  while (try_send(size)) ++taken;
  return taken;
}

void Outcome::finished(const Status& result) {
  EXPECT(!status);
  status = result;
}

Result<std::unique_ptr<Node>> Node::try_open() {
  std::unique_ptr<Node> node(new Node);
  node->address.process = ::getpid();
  node->address.endpoint = random_id();
  node->address.token = random_id();
  auto verbs = ib::open_transport(node->address, *node, node->wakeup);
  if (!verbs) return fail(verbs);
  node->verbs = std::move(*verbs);
  open_nodes.push_back(node.get());
  return node;
}

Node::~Node() { std::erase(open_nodes, this); }

Result<Contact*> Node::try_contact(const wire::Address& peer) {
  const auto [entry, fresh] = contacts.try_emplace(peer.endpoint);
  if (!fresh) return &entry->second;
  const auto channel = verbs->connect(peer, entry->second);
  if (!channel) {
    contacts.erase(entry);
    return fail(channel);
  }
  entry->second.channel = *channel;
  return &entry->second;
}

transport::ChannelHandler& Node::accept(const wire::Address& peer, transport::Channel& channel) {
  const auto [entry, fresh] = contacts.try_emplace(peer.endpoint);
  EXPECT(fresh);
  entry->second.channel = &channel;
  return entry->second;
}

void until(const std::function<bool()>& condition, Clock::duration patience) {
  const auto deadline = Clock::now() + patience;
  while (!condition()) {
    if (Clock::now() > deadline) throw std::runtime_error("a wait did not end in time");
    bool active = false;
    for (Node* node : open_nodes) active = (node->polled && node->verbs->poll()) || active;
    if (!active) std::this_thread::sleep_for(2ms);
  }
}

void poll_for(Clock::duration time) {
  const auto end = Clock::now() + time;
  until([&] { return Clock::now() >= end; }, 2 * time + 60s);
}

void send(Contact& to, size_t size) {
  until([&] {
    if (to.loss) throw std::runtime_error(to.loss->cause);
    return to.try_send(size);
  });
}

Status read(Contact& from, const wire::RemoteBuffer& remote, uint64_t offset,
            const gpu::Span& into) {
  Outcome outcome;
  transport::ReadStart start{transport::ReadStart::busy};
  until([&] {
    start = from.channel->read(remote, offset, into, outcome);
    return start.outcome != transport::ReadStart::busy || from.loss;
  });
  if (start.outcome == transport::ReadStart::stale_source) {
    return fail(transport::kInterrupted, "the grant is for another rail");
  }
  if (start.outcome != transport::ReadStart::started) return Failure(from.loss.value_or(start.why));
  until([&] { return outcome.status.has_value(); });
  return *outcome.status;
}

Child::Child(const std::function<void(Child&)>& body) {
  std::array<int, 2> down{};
  std::array<int, 2> up{};
  EXPECT(::pipe2(down.data(), O_NONBLOCK) == 0 && ::pipe2(up.data(), O_NONBLOCK) == 0);
  process_ = ::fork();
  EXPECT(process_ >= 0);
  if (process_ != 0) std::swap(down, up);
  in_ = UniqueFd(down[0]);
  out_ = UniqueFd(up[1]);
  ::close(down[1]);
  ::close(up[0]);
  if (process_ != 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  open_nodes.clear();
  ::test::fail_on_exception([&] { body(*this); });
  std::_Exit(0);
}

Child::~Child() {
  if (process_ == 0) return;
  signal(SIGKILL);
  ::waitpid(process_, nullptr, 0);
}

void Child::signal(int number) const {
  if (number == SIGSTOP) return xe::test::stop_child(process_);
  ::kill(process_, number);
}

bool Child::has_news() const {
  pollfd readable{in_.get(), POLLIN, 0};
  return ::poll(&readable, 1, 0) == 1;
}

void Child::join() {
  int status = -1;
  until([&] { return ::waitpid(process_, &status, WNOHANG) != 0; });
  process_ = 0;
  EXPECT(status == 0);
}

}  // namespace xe::scenario

int main(int argc, char** argv) {
  const test::Scenario& scenario = test::choose_scenario(argc, argv);
  ::setenv("XE_SHIM_STATS", "0", 0);  // Any setting makes the shim watch the data path.
  test::fail_on_exception([&] {
    xe::scenario::must(xe::check_settings());
    scenario.run();
  });
}
