#include "strategy/linear.hpp"

#include <algorithm>
#include <optional>

#include "data/scratch.hpp"

namespace xe::glue {
namespace {

constexpr bool kKnownToBeLinear = kMpich;

class Route {
 public:
  Route(const Side& side, int rank) : side_(side), rank_(rank) {
    if (side.blocks == nullptr) return;
    address_ = side.blocks->address.get();
    device_ = on_device(address_, side.pieces);
    packs_ = device_ && !std::all_of(side.pieces.begin(), side.pieces.end(),
                                     [](const Piece& piece) { return is_plain(piece.type); });
    for (size_t i = 0; packs_ && i < side.pieces.size(); ++i) {
      sizes_.push_back(side.peers[i] == rank ? 0 : side.pieces[i].data(address_).bytes());
      total_ += sizes_.back();
    }
  }

  bool device() const { return device_; }
  bool possible() const { return !packs_ || side_.blocks->counts().can_hold(total_); }

  std::optional<Data> own_block() const {
    const size_t own = own_index();
    if (own == side_.peers.size() || side_.blocks->in_place()) return std::nullopt;
    return side_.pieces[own].data(address_);
  }

  void plan(Call& call, Access access) const {
    if (packs_) return plan_packing(call, access);
    const size_t own = own_index();
    if (own == side_.peers.size() || side_.pieces[own].count == 0) return;
    std::vector<MPI_Count> counts;
    for (size_t i = 0; i < side_.peers.size(); ++i) {
      counts.push_back(i == own ? 0 : side_.blocks->counts()[i]);
    }
    side_.blocks->counts().set(call, counts);
  }

 private:
  size_t own_index() const {
    return std::find(side_.peers.begin(), side_.peers.end(), rank_) - side_.peers.begin();
  }

  void plan_packing(Call& call, Access access) const {
    std::vector<std::pair<Data, size_t>> parts;
    fi_xe_verbs_device* device = nullptr;
    size_t offset = 0;
    for (size_t i = 0; i < sizes_.size(); offset += sizes_[i++]) {
      if (sizes_[i] == 0 || side_.peers[i] == MPI_PROC_NULL) continue;
      parts.emplace_back(side_.pieces[i].data(address_), offset);
      if (device == nullptr) device = parts.back().first.device();
    }
    if (parts.size() == 1 && sizes_.size() == 1 && parts[0].first.contiguous()) {
      return side_.blocks->become_bytes(call, parts[0].first.begin(), sizes_);
    }
    const Scratch packed = scratch_on(device, total_);
    side_.blocks->become_bytes(call, packed.get(), sizes_);
    if (access == Access::read) {
      call.before([=] {
        for (const auto& [data, at] : parts) pack(data, packed.get() + at);
      });
    } else {
      call.after([=](auto&) {
        for (const auto& [data, at] : parts) unpack(packed.get() + at, data.bytes(), data);
      });
    }
  }

  const Side& side_;
  int rank_;
  const void* address_ = nullptr;
  bool device_ = false;
  bool packs_ = false;
  std::vector<MPI_Count> sizes_;
  size_t total_ = 0;
};

}  // namespace

Side::Side(const Blocks& side, std::vector<int> ranks)
    : blocks(&side), peers(std::move(ranks)), pieces(side.pieces(peers.size())) {}

bool exchange_linearly(Call& call, const Side& out, const Side& in, int rank) {
  if (!kKnownToBeLinear) return false;
  const Route sending(out, rank);
  const Route receiving(in, rank);
  if (!sending.device() && !receiving.device()) return true;
  if (!sending.possible() || !receiving.possible()) return false;

  const auto from = sending.own_block();
  const auto to = receiving.own_block();
  if (from && to) {
    if (from->bytes() > to->bytes()) {
      refuse(FI_ETRUNC, "this rank sends itself {} bytes and has room for {}", from->bytes(),
             to->bytes());
    }
    call.before([source = *from, target = *to] { copy(source, target); });
  }
  sending.plan(call, Access::read);
  receiving.plan(call, Access::write);
  return true;
}

}  // namespace xe::glue
