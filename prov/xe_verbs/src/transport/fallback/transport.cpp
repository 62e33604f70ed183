// The fallback transport of one endpoint. It polls the other provider's CQ, checks the token of
// each frame, and hands it to its channel.
#include <algorithm>
#include <sstream>
#include <thread>
#include <unordered_map>

#include "common/values.hpp"
#include "transport/fallback/channel.hpp"
#include "transport/fallback/open.hpp"
#include "transport/fallback/watcher.hpp"
#include "util/exceptions.hpp"
#include "util/log.hpp"
#include "util/mapping.hpp"
#include "util/settings.hpp"

namespace xe::fallback {
namespace {

using namespace std::chrono_literals;

// In libfabric 1.17, `net` is what later releases call `tcp`.
constexpr const char* kDefaultProviders = "tcp,net";
constexpr size_t kReceives = 32;
constexpr size_t kReceiveStride = round_up(kMaxFrame, kCacheLine);
constexpr size_t kCompletionsAtOnce = 16;
constexpr auto kCloseTimeout = 1s;

class Transport final : public transport::Transport {
 public:
  Transport(std::unique_ptr<CoreEndpoint> core, transport::Acceptor& acceptor, WakeupSignal& wakeup)
      : acceptor_(acceptor), core_(std::move(core)), watcher_(*core_, wakeup) {
    shared_.core = core_.get();
  }
  ~Transport() override;

  Status start(wire::Address& self);

  Result<transport::Channel*> connect(const wire::Address& peer,
                                      transport::ChannelHandler& handler) override {
    watcher_.begin_use();
    return add_channel(peer).map([&](Channel* channel) {
      channel->attach(handler);
      return channel;
    });
  }
  bool poll() override { return watcher_.is_in_use() && poll_in_use(); }
  void arm() override {
    if (watcher_.is_in_use()) watcher_.arm();
  }
  bool drained() override {
    bool all = true;
    for (const auto& [endpoint, channel] : channels_) all = channel->drained() && all;
    return all;
  }

 private:
  std::byte* buffer_of(const Operation& receive) const {
    return receive_buffers_.data() + (&receive - receives_.data()) * kReceiveStride;
  }
  Result<Channel*> add_channel(const wire::Address& peer);
  bool poll_in_use();
  bool poll_cq();
  void on_completed(Operation& operation, size_t size, const Status& status);
  void post_receives();
  void receive(Bytes bytes);
  void on_hello(const Frame& frame, Bytes rest);
  void refuse(const Hello& hello);

  transport::Acceptor& acceptor_;
  // All that the provider can still touch is declared before its endpoint, and so outlives it.
  Shared shared_;
  Mapping receive_buffers_;
  std::array<Operation, kReceives> receives_;
  std::vector<Operation*> unposted_;
  std::unordered_map<uint64_t, std::unique_ptr<Channel>> channels_;
  bool is_closing_ = false;
  std::unique_ptr<CoreEndpoint> core_;
  Watcher watcher_;
};

Status Transport::start(wire::Address& self) {
  shared_.self = self;
  if (Status named = core_->write_name(shared_.self); !named) return named;
  auto buffers = Mapping::anonymous(kReceives * kReceiveStride);
  if (!buffers) return fail(buffers);
  receive_buffers_ = std::move(*buffers);
  for (Operation& receive : receives_) {
    receive.is_receive = true;
    unposted_.push_back(&receive);
  }
  post_receives();
  return watcher_.start().map([&] { self = shared_.self; });
}

Result<Channel*> Transport::add_channel(const wire::Address& peer) {
  return core_->insert(peer).map([&](fi_addr_t number) {
    return (channels_[peer.endpoint] = std::make_unique<Channel>(shared_, peer, number)).get();
  });
}

// Any that the provider refuses are tried again at the next poll.
void Transport::post_receives() {
  std::erase_if(unposted_, [this](Operation* receive) {
    return fi_recv(core_->ep(), buffer_of(*receive), kMaxFrame, nullptr, FI_ADDR_UNSPEC, receive) ==
           0;
  });
}

[[gnu::noinline]] bool Transport::poll_in_use() try {
  watcher_.note_poll();
  const bool active = poll_cq();
  watcher_.set_poll_due(shared_.unposted_pushes != 0);
  if (watcher_.take_tick()) {
    for (const auto& [endpoint, channel] : channels_) channel->on_tick();
  }
  if (shared_.unsettled.empty()) return active;
  bool settled = false;
  for (Channel* channel : std::exchange(shared_.unsettled, {})) {
    // A loss waits until the CQ is empty, so that it follows the packets that have arrived.
    if (!(active && channel->is_lost()) && channel->settle()) {
      settled = true;
    } else {
      shared_.unsettled.push_back(channel);
    }
  }
  return active || settled;
} catch (...) {
  // Completions that were read but not handled are lost, so no channel can go on.
  for (const auto& [endpoint, channel] : channels_)
    channel->disconnect({FI_ENOMEM, "out of memory"});
  throw;
}

bool Transport::poll_cq() {
  std::array<fi_cq_msg_entry, kCompletionsAtOnce> entries;
  const ssize_t count = fi_cq_read(core_->cq(), entries.data(), entries.size());
  for (ssize_t i = 0; i < count; ++i) {
    on_completed(*static_cast<Operation*>(entries[i].op_context), entries[i].len, {});
  }
  fi_cq_err_entry error{};
  if (count == -FI_EAVAIL && fi_cq_readerr(core_->cq(), &error, 0) == 1 && error.op_context) {
    on_completed(*static_cast<Operation*>(error.op_context), 0,
                 fail(error.err, "{}", fi_strerror(error.err)));
  }
  post_receives();
  return count > 0 || count == -FI_EAVAIL;
}

// A receive that fails names no peer. Its frame shows as a gap in that peer's numbers.
void Transport::on_completed(Operation& operation, size_t size, const Status& status) {
  if (operation.is_receive) {
    if (status) receive({buffer_of(operation), size});
    unposted_.push_back(&operation);
  } else if (operation.channel == nullptr) {
    shared_.give_back(operation);
  } else {
    if (is_closing_) operation.completion = nullptr;
    operation.channel->on_completed(operation, size, status);
  }
}

void Transport::receive(Bytes bytes) {
  const auto frame = take<Frame>(bytes);
  if (!frame || frame->magic != wire::kMagic) return;
  if (frame->version != wire::kVersion) {
    if (frame->token != shared_.self.token) return;
    return tell_user(fmt::format(
        "refusing a connection: the peer speaks wire version {}, this xe_verbs speaks version {}",
        frame->version, wire::kVersion));
  }
  if (is_closing_ && frame->kind != Frame::Kind::closed) return;
  if (frame->kind == Frame::Kind::hello) return on_hello(*frame, bytes);
  const auto known = channels_.find(frame->from);
  if (frame->token == shared_.self.token && known != channels_.end()) {
    known->second->receive(*frame, bytes);
  }
}

void Transport::on_hello(const Frame& frame, Bytes rest) {
  const auto hello = take<Hello>(rest);
  if (!hello || !wire::parse_address(bytes_of(hello->sender)) ||
      hello->sender.endpoint != frame.from) {
    return;
  }
  if (frame.token != shared_.self.token || hello->to != shared_.self.endpoint)
    return refuse(*hello);
  if (!channels_.contains(frame.from)) {
    const auto channel = add_channel(hello->sender);
    if (!channel) return tell_user("cannot set up a connection: " + channel.error().cause);
    (*channel)->attach(acceptor_.accept(hello->sender, **channel));
  }
  channels_.at(frame.from)->receive(frame, {});
}

// The answer only echoes what the sender wrote, so it does not reveal our token. If it cannot be
// sent, the sender's next frames are dropped unanswered.
void Transport::refuse(const Hello& hello) {
  const auto number = core_->insert(hello.sender);
  if (!number) return;
  const Frame frame{.kind = Frame::Kind::refused, .from = hello.to, .token = hello.sender.token};
  Operation& operation = shared_.take_operation();
  operation.channel = nullptr;
  operation.buffer.assign(bytes_of(frame).begin(), bytes_of(frame).end());
  if (fi_send(core_->ep(), operation.buffer.data(), sizeof frame, nullptr, *number, &operation) !=
      0) {
    shared_.give_back(operation);
  }
}

Transport::~Transport() {
  watcher_.stop();
  is_closing_ = true;
  const auto is_told = [](const auto& entry) {
    return entry.second->send_closed() && entry.second->is_idle();
  };
  catch_to_errno([&] {
    const auto deadline = Clock::now() + kCloseTimeout;
    while (std::ranges::count_if(channels_, is_told) != std::ssize(channels_) &&
           Clock::now() < deadline) {
      if (!poll_cq()) std::this_thread::sleep_for(100us);
    }
    return 0;
  });
}

}  // namespace

Result<std::unique_ptr<transport::Transport>> open_transport(wire::Address& self,
                                                             transport::Acceptor& acceptor,
                                                             WakeupSignal& wakeup) {
  if (settings().fallback == "none") return fail(FI_ENODEV, "FI_XE_VERBS_FALLBACK=none");
  std::istringstream names(settings().fallback.value_or(kDefaultProviders));
  std::string causes;
  for (std::string name; std::getline(names, name, ',');) {
    auto opened =
        CoreEndpoint::open(normalized(name)).and_then([&](std::unique_ptr<CoreEndpoint> core) {
          auto made = std::make_unique<Transport>(std::move(core), acceptor, wakeup);
          return made->start(self).map(
              [&] { return std::unique_ptr<transport::Transport>(std::move(made)); });
        });
    if (opened) return opened;
    causes += fmt::format("{}{}: {}", causes.empty() ? "" : "; ", name, opened.error().cause);
  }
  return fail(FI_ENODEV, "{}", causes);
}

}  // namespace xe::fallback
