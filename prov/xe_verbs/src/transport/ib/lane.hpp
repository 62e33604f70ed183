// One reliable queue pair, and what is outstanding on it.
#pragma once

#include <vector>

#include "transport/ib/buffers.hpp"
#include "transport/ib/greeting.hpp"
#include "transport/ib/rail.hpp"

namespace xe::ib {

class Lane;
struct Transfer;

// A stretch of a transfer.
struct Piece {
  Transfer* transfer = nullptr;
  uint32_t offset = 0;
  uint32_t size = 0;
};

// What a request holds until it completes.
struct Load {
  SendBuffer* buffer = nullptr;
  Piece piece;
};

// A request's wr_id is the address of one of these.
struct Work {
  Lane* lane = nullptr;
  uint32_t number = 0;  // Among the lane's requests.
  Load load;

  static Work& of(const ibv_wc& completion) { return *reinterpret_cast<Work*>(completion.wr_id); }
};

class LaneOwner {
 public:
  // A request has ended, well or badly, and with it all those before it.
  virtual void completed(Lane& lane, const Load& load, ibv_wc_status status) = 0;

 protected:
  ~LaneOwner() = default;
};

constexpr uint32_t kMaxInline = 256;

struct LaneShape {
  uint32_t sends = 0;  // One less than a power of two: some drivers add one and round up.
  uint32_t inline_size = 0;
  uint32_t receives = 0;
  ibv_srq* shared_receives = nullptr;
};

// Completions can name a lane after it is closed, so it lives as long as its rail is polled.
class Lane {
 public:
  // Only on the async thread, or between its callbacks.
  Status open(Rail& rail, size_t rail_index, const LaneShape& shape, LaneOwner& owner);
  RailOffer offer() const;
  Status join(const RailOffer& peer, uint32_t own_sequence, uint32_t peer_sequence);

  // Makes every request end soon, in error.
  Status halt();

  // The NIC has let go of all memory when this returns. Gives what the unfinished requests held.
  std::vector<Load> close();

  bool is_open() const { return pair_ != nullptr; }
  bool is_joined() const { return is_open() && joined_; }
  ibv_qp* pair() const { return pair_.get(); }
  Rail& rail() const { return *rail_; }
  size_t rail_index() const { return rail_index_; }
  uint32_t inline_size() const { return inline_size_; }

  uint32_t posted() const { return posted_; }
  uint32_t outstanding() const { return posted_ - finished_; }
  bool has_finished(uint32_t number) const { return posted_ - number >= outstanding(); }
  // Whether the last request will make a completion, or has.
  bool last_is_signalled() const { return signalled_ == posted_; }

  // One place more is kept for a last request: a goodbye, or the marker that ends a halt.
  bool has_room() const { return outstanding() < capacity_; }
  // Reads leave half of the queue to packets.
  bool has_room_to_read() const { return has_room() && reads_ < (capacity_ + 1) / 2; }
  uint32_t reads() const { return reads_; }

  // Whether the next request has room and needs no completion, which only some ask for.
  bool is_quiet() const { return posted_ != last_quiet_; }

  // These post an inline send, and return what ibv_post_send does. The first only while quiet.
  int send_quietly(ibv_send_wr& request) {
    request.wr_id = reinterpret_cast<uintptr_t>(&unsignalled_);
    request.send_flags = IBV_SEND_INLINE;
    ++posted_;
    ibv_send_wr* refused;
    return ibv_post_send(pair(), &request, &refused);
  }
  int send_inline(ibv_send_wr& request) {
    return is_quiet() ? send_quietly(request) : post(request, IBV_SEND_INLINE, {});
  }

  // These two always make a completion. After a failure the lane holds nothing of the load, and is
  // fit only to be closed.
  int send(std::span<ibv_sge> parts, const Load& load);
  int read(ibv_sge into, uint64_t from, uint32_t key, const Piece& piece);

  // Hands a completion to the owner of its lane.
  static void complete(const ibv_wc& completion);
  // Only counts it.
  static void retire(const ibv_wc& completion);

 private:
  int post(ibv_send_wr& request, unsigned flags, const Load& load);
  void plan_quiet();
  Status modify(ibv_qp_attr attributes, int mask);

  CompletionRoom room_;
  Owned<ibv_qp> pair_;
  uint32_t posted_ = 0;
  uint32_t finished_ = 0;
  uint32_t signalled_ = 0;
  uint32_t last_quiet_ = 0;
  uint32_t reads_ = 0;  // Outstanding, of transfers.
  uint32_t capacity_ = 0;
  uint32_t signal_mask_ = 0;
  uint32_t inline_size_ = 0;
  bool joined_ = false;
  Work unsignalled_;         // Seen only in errors.
  std::vector<Work> works_;  // A ring, by number.
  Rail* rail_ = nullptr;
  size_t rail_index_ = 0;
  LaneOwner* owner_ = nullptr;
};

// The most inline data, up to what is worth having, with which the NIC makes a queue pair. No
// attribute tells: it has to be tried.
Result<uint32_t> negotiate_inline_size(Rail& rail, ibv_srq* shared_receives);

// A failed completion as a cause.
Error explain_completion(const Lane& lane, ibv_wc_status status);

}  // namespace xe::ib
