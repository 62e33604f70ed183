#include "rdm/target.hpp"

#include "rdm/sink.hpp"
#include "rdm/source.hpp"

namespace xe::rdm {
namespace {

class ServedWrite final : public Sink {
 public:
  ServedWrite(Peer& peer, const wire::Header& header, Access&& access)
      : Sink(peer, Memory(access.memory)), header_(header), access_(std::move(access)) {}

  void on_closed(const Region& region) override {
    if (access_.region.get() == &region) give_up(region_closed());
  }

 private:
  void ended(const Status& status) override {
    if (status) report_access(peer(), header_, FI_RMA | FI_REMOTE_WRITE, access_);
    access_ = {};
  }

  wire::Header header_;
  Access access_;
};

class ServedRead final : public Source {
 public:
  ServedRead(Peer& peer, const wire::Header& header, Access&& access)
      : Source(peer, Memory(access.memory)), header_(header), access_(std::move(access)) {
    set_sink(header.id);
  }

  void advance() override {
    if (replied_) return Source::advance();
    wire::Header reply{.type = wire::Type::reply, .id = header_.id};
    if (fits_packet()) {
      replied_ = send_inline(reply, {}, false);
    } else {
      // Closing the region does not wait for the reader, who must learn whether it was in time.
      reply.flags = wire::kConfirmed;
      reply.tag = id();
      replied_ = announce(reply, {});
    }
    if (!replied_) schedule();
  }

  void on_closed(const Region& region) override {
    if (access_.region.get() != &region) return;
    if (!replied_) return end(Failure(region_closed()));
    if (fits_packet()) return;  // The link is sending it, and soon done.
    abort(region_closed());
    access_ = {};
  }

 private:
  void ended(const Status& status) override {
    if (replied_ ? !fits_packet() : !status) peer().finish(header_.id, status);
    if (status && access_.region) report_access(peer(), header_, FI_RMA | FI_REMOTE_READ, access_);
    access_ = {};
  }

  wire::Header header_;
  Access access_;
  bool replied_ = false;
};

}  // namespace

std::optional<Access> admit_access(Peer& peer, const wire::Header& header, Bytes& payload,
                                   uint64_t rights) {
  ++peer.shop().received;
  const wire::Target target = take<wire::Target>(payload).value_or(wire::Target{});
  auto access = peer.shop().commons.regions.access(target, rights);
  if (access) return std::move(*access);
  peer.finish(header.id, fail(access));
  return std::nullopt;
}

void report_access(Peer& peer, const wire::Header& header, uint64_t kind, const Access& access) {
  const Outlets& outlets = peer.shop().outlets;
  const bool wrote = kind & FI_REMOTE_WRITE;
  const Report report{
      {nullptr, kind | FI_REMOTE_CQ_DATA, access.memory.size(), nullptr, header.data, 0},
      peer.source};
  (wrote ? outlets.remote_write : outlets.remote_read)
      .succeed(report, header.flags & wire::kHasData);
  if (wrote && access.region->writes != nullptr) access.region->writes->add(true);
}

void serve_write(Peer& peer, const wire::Header& header, Bytes payload) {
  auto access = admit_access(peer, header, payload, FI_REMOTE_WRITE);
  if (!access) return;
  if (!(header.flags & wire::kAnnounced) && access->memory.scatter(payload.data())) {
    peer.finish(header.id, {});
    return report_access(peer, header, FI_RMA | FI_REMOTE_WRITE, *access);
  }
  peer.shop()
      .tasks.create<ServedWrite>(peer, header, std::move(*access))
      .begin(header.id, header, payload);
}

void serve_read(Peer& peer, const wire::Header& header, Bytes payload) {
  auto access = admit_access(peer, header, payload, FI_REMOTE_READ);
  if (access) peer.shop().tasks.create<ServedRead>(peer, header, std::move(*access)).advance();
}

}  // namespace xe::rdm
