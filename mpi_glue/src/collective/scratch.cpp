#include "collective/scratch.hpp"

namespace xe::glue::collective {
namespace {

constexpr size_t kAreaSize = 3 * Scratch::kSlotSize;

fi_xe_verbs_handle& handle_of(const Board& board, int rank) {
  return *reinterpret_cast<fi_xe_verbs_handle*>(board.slot(rank));
}

}  // namespace

void Scratch::set_up(Board& board, Batch& batch, Device* device) {
  if (device != nullptr) device_ = device;
  if (device_ == nullptr && ops().device_count() > 0) device_ = ops().device_at(0);
  loans_.clear();
  areas_.assign(board.size(), {});
  lacks_ = 0;

  board.begin_step(batch);
  agree(board, batch, batch.error() ? 0 : allocate(board));
  const bool worth_opening = !batch.error() && (lacks_ & kMemory) == 0;
  const uint8_t lacks = worth_opening ? open_peers(board) : 0;
  board.begin_step(batch);
  agree(board, batch, lacks);
  if ((lacks_ & (kMemory | kPeerAccess)) != 0) {
    loans_.clear();
    own_ = {};
  }
}

uint8_t Scratch::allocate(Board& board) {
  if (device_ == nullptr) return kMemory;
  Batch attempt;
  const Buffer area = areas_[board.rank()] = own_.get(attempt, device_, kAreaSize);
  if (attempt.error() || !loans_.share(area, kAreaSize, handle_of(board, board.rank())))
    return kMemory;
  return ops().device_has_fp64(device_) != 0 ? 0 : kFp64;
}

uint8_t Scratch::open_peers(const Board& board) {
  for (int peer = 0; peer < board.size(); peer++) {
    if (peer == board.rank()) continue;
    const auto area = loans_.open(handle_of(board, peer), kAreaSize, device_);
    if (!area) return kPeerAccess;
    areas_[peer] = *area;
  }
  return 0;
}

void Scratch::agree(Board& board, Batch& batch, uint8_t lacks) {
  board.post(batch, lacks);
  board.await_all(batch);
  for (int peer = 0; peer < board.size(); peer++) lacks_ |= board.note(peer);
}

const char* Scratch::obstacle(const Task& task) const {
  if ((lacks_ & kMemory) != 0) return "a rank of a collective has no device memory to share";
  if ((lacks_ & kPeerAccess) != 0) return "the devices of a collective lack peer access";
  if ((lacks_ & kFp64) != 0 && task.needs_fp64()) return kNoFp64;
  return nullptr;
}

}  // namespace xe::glue::collective
