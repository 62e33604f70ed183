#include "rdm/initiator.hpp"

#include "gpu/copy.hpp"
#include "rdm/sink.hpp"
#include "rdm/source.hpp"

namespace xe::rdm {
namespace {

class Push final : public Source, public Operation {
 public:
  Push(Peer& peer, const Ticket& ticket, const wire::Header& header,
       const std::optional<wire::Target>& target, Memory&& payload)
      : Source(peer, std::move(payload)), Operation(ticket), header_(header), target_(target) {}

  void prepare() override {
    const bool needs_copy_engine = !memory().on_host() && memory().size() > gpu::kMaxMappedRead;
    if (needs_copy_engine && peer().is_local() && goes_inline()) fetch_inline();
  }

  bool start() override {
    const Bytes body = target_ ? bytes_of(*target_) : Bytes();
    const bool is_inline = goes_inline();
    const bool awaits_finish =
        !is_inline || target_ || peer().needs_acknowledgement(ticket().flags);
    header_.id = awaits_finish ? id() : 0;
    if (!is_inline) return announce(header_, body);
    if (!send_inline(header_, body, awaits_finish)) return false;
    if (!target_ && !failed_) peer().spend_credit(memory().size());
    return true;
  }

  void withdraw() override { retire(); }

 private:
  // A message that must not complete before its match is announced, since that is answered only
  // once it is matched.
  bool goes_inline() const {
    if (!fits_packet()) return false;
    if (target_ || (ticket().flags & FI_INJECT)) return true;
    return peer().has_credit(memory().size()) && !(ticket().flags & FI_MATCH_COMPLETE);
  }

  void ended(const Status& status) override {
    failed_ = !status;
    peer().conclude(*this, status);
  }

  wire::Header header_;
  std::optional<wire::Target> target_;
  bool failed_ = false;
};

class Request final : public Sink, public Operation {
 public:
  Request(Peer& peer, const Ticket& ticket, const wire::Header& header, Bytes request,
          Memory&& result)
      : Sink(peer, std::move(result)),
        Operation(ticket),
        header_(header),
        request_(request.begin(), request.end()) {}

  bool start() override {
    header_.id = id();
    return peer().try_send(header_, {}, request_);
  }

  void withdraw() override { retire(); }

  bool on_packet(const wire::Header& header, Bytes payload) override {
    if (has_begun()) return Sink::on_packet(header, payload);
    if (header.type == wire::Type::finish) {
      give_up(wire::carried_error(header, payload));
      return true;
    }
    if (header.type != wire::Type::reply ||
        wire::carried_size(header, payload) != memory().size()) {
      return false;
    }
    begin(static_cast<uint32_t>(header.tag), header, payload);
    return true;
  }

 private:
  void ended(const Status& status) override { peer().conclude(*this, status); }

  wire::Header header_;
  std::vector<std::byte> request_;
};

}  // namespace

bool start_push(Peer& peer, const Ticket& ticket, const wire::Header& header,
                const std::optional<wire::Target>& target, Memory&& payload) {
  return peer.submit(
      peer.shop().tasks.create<Push>(peer, ticket, header, target, std::move(payload)));
}

bool start_request(Peer& peer, const Ticket& ticket, const wire::Header& header, Bytes request,
                   Memory&& result) {
  return peer.submit(
      peer.shop().tasks.create<Request>(peer, ticket, header, request, std::move(result)));
}

}  // namespace xe::rdm
