// Collective steps, in their blocking, nonblocking, persistent and large-count forms.
#include <numeric>
#include <type_traits>

#include "step.hpp"

namespace test {
namespace {

#if MPI_VERSION >= 4
template <bool kLarge, class Narrow, class Wide>
auto pick(Narrow narrow, Wide wide) {
  if constexpr (kLarge) {
    return wide;
  } else {
    return narrow;
  }
}
#define SIZED(name) pick<kLarge>(name, name##_c)
#define PERSISTENT(name, ...) SIZED(name##_init)(__VA_ARGS__, MPI_INFO_NULL, &request)
#else
#define SIZED(name) name
#define PERSISTENT(name, ...) MPI_ERR_INTERN
#endif

#define COLLECTIVE(name, immediate_name, ...)                                             \
  run(                                                                                    \
      #name, [&] { return SIZED(name)(__VA_ARGS__); },                                    \
      [&](MPI_Request& request) { return SIZED(immediate_name)(__VA_ARGS__, &request); }, \
      [&]([[maybe_unused]] MPI_Request& request) { return PERSISTENT(name, __VA_ARGS__); })

// Associative and not commutative, on whatever the datatype holds.
void keep_left(void* in, void* in_out, int* count, MPI_Datatype* type) {
  int size = 0;
  MPI_Pack_size(*count, *type, MPI_COMM_SELF, &size);
  std::vector<char> packed(size + 1);
  int position = 0;
  MPI_Pack(in, *count, *type, packed.data(), size, &position, MPI_COMM_SELF);
  position = 0;
  MPI_Unpack(packed.data(), size, &position, in_out, *count, *type, MPI_COMM_SELF);
}

template <bool kLarge>
class Collective {
 public:
  explicit Collective(Step& step) : step_(step), family_(step.below(8)) {
    comm_ = step.intra();
    MPI_Comm topology = step.comms.topologies[step.below(step.comms.topologies.size())];
    inter_ = step.one_in(5) && step.comms.inter != MPI_COMM_NULL && family_ < 7;
    if (inter_) comm_ = step.comms.inter;
    if (family_ == 7) comm_ = topology;
    rank_ = rank_in(comm_);
    peers_ = ranks_in(comm_);
    if (inter_) MPI_Comm_remote_size(comm_, &peers_);
    in_place_ = step.one_in(3) && !inter_;
    root_ = step.below(60) % peers_;
    if (inter_) root_ = !step.comms.first_group ? 0 : rank_ == 0 ? MPI_ROOT : MPI_PROC_NULL;
    is_root_ = inter_ ? root_ == MPI_ROOT : root_ == rank_;
    step.note(inter_ ? 2 : in_place_ ? 1 : 0);
  }

  void go() {
    if (family_ == 7) return with_neighbours();
    family_ < 4 ? move() : reduce();
  }

 private:
  using Count = std::conditional_t<kLarge, MPI_Count, int>;
  using Place = std::conditional_t<kLarge, MPI_Aint, int>;

  // Blocks of varying sizes, last first and with gaps.
  struct Varied {
    Varied(Step& step, int n, int unit, Type type, int multiple_base)
        : counts(n), places(n), offsets(n), wide_offsets(n), types(n, type.handle) {
      MPI_Aint low = 0;
      MPI_Aint extent = 0;
      MPI_Type_get_extent(type.handle, &low, &extent);
      int next = 0;
      for (int i = n - 1; i >= 0; --i) {
        counts[i] = multiple_base < 0 ? unit : unit * ((multiple_base + i) % 3);
        places[i] = next;
        offsets[i] = wide_offsets[i] = next * extent;
        next += counts[i] + i % 2;
      }
      buffer = step.buffer(next, type.handle);
    }

    std::vector<Count> counts;
    std::vector<Place> places;
    std::vector<Place> offsets;
    std::vector<MPI_Aint> wide_offsets;
    std::vector<MPI_Datatype> types;
    void* buffer;
  };

  void run(const char* name, auto blocking, auto immediate, auto persistent) {
    const int form = step_.below(MPI_VERSION >= 4 ? 3 : 2);
    step_.describe(name);
    step_.note(form);
    MPI_Request request = MPI_REQUEST_NULL;
    EXPECT((form == 0 ? blocking() : form == 1 ? immediate(request) : persistent(request)) == 0);
    if (form == 1) step_.complete(request);
    for (int round = 0; form == 2 && round < 2; ++round) {
      step_.refill();
      MPI_Start(&request);
      step_.complete(request);
    }
    if (form == 2) MPI_Request_free(&request);
  }

  void move() {
    const Pairing p = step_.pairing();
    MPI_Datatype s = p.out.handle;
    MPI_Datatype r = p.in.handle;
    const int call = step_.below(10);
    const int own = rank_ % 3;  // The multiple that Varied gives this rank's block.
    const auto unless_in_place = [&](void* buffer, bool here) {
      return in_place_ && here ? MPI_IN_PLACE : buffer;
    };
    const auto out = [&](int blocks) { return step_.buffer(blocks * p.out_count, s); };
    const auto in = [&](int blocks) { return step_.buffer(blocks * p.in_count, r); };
    if (call == 0) {
      void* buffer = is_root_ ? out(1) : in(1);
      return COLLECTIVE(MPI_Bcast, MPI_Ibcast, buffer, is_root_ ? p.out_count : p.in_count,
                        is_root_ ? s : r, root_, comm_);
    }
    if (call <= 4) {
      void* from =
          unless_in_place(out(call % 2 == 1 ? 1 : peers_), call > 2 || (call == 1 && is_root_));
      void* to = unless_in_place(in(call == 2 ? 1 : peers_), call == 2 && is_root_);
#define REGULAR from, p.out_count, s, to, p.in_count, r
      if (call == 1) return COLLECTIVE(MPI_Gather, MPI_Igather, REGULAR, root_, comm_);
      if (call == 2) return COLLECTIVE(MPI_Scatter, MPI_Iscatter, REGULAR, root_, comm_);
      if (call == 3) return COLLECTIVE(MPI_Allgather, MPI_Iallgather, REGULAR, comm_);
      return COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, REGULAR, comm_);
    }
    const Varied v(step_, peers_, p.out_count, p.out, call >= 8 ? rank_ : 0);
    const Varied w(step_, peers_, p.in_count, p.in, call >= 8 ? rank_ : 0);
#define OUT_V v.counts.data(), v.places.data(), s
#define IN_V w.buffer, w.counts.data(), w.places.data(), r
    if (call == 7) {
      void* to = unless_in_place(in(own), is_root_);
      return COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, v.buffer, OUT_V, to, own * p.in_count, r,
                        root_, comm_);
    }
    void* from = unless_in_place(call >= 8 ? v.buffer : out(own), call != 5 || is_root_);
    if (call == 5) {
      return COLLECTIVE(MPI_Gatherv, MPI_Igatherv, from, own * p.out_count, s, IN_V, root_, comm_);
    }
    if (call == 6) {
      return COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, from, own * p.out_count, s, IN_V, comm_);
    }
    if (call == 8) return COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, from, OUT_V, IN_V, comm_);
    COLLECTIVE(MPI_Alltoallw, MPI_Ialltoallw, from, v.counts.data(), v.offsets.data(),
               v.types.data(), w.buffer, w.counts.data(), w.offsets.data(), w.types.data(), comm_);
  }

  void with_neighbours() {
    const Pairing p = step_.pairing();
    MPI_Datatype s = p.out.handle;
    MPI_Datatype r = p.in.handle;
    const Varied v(step_, 2, p.out_count, p.out, -1);
    const Varied w(step_, 2, p.in_count, p.in, -1);
    void* from = v.buffer;
    void* to = w.buffer;
    switch (step_.below(5)) {
      case 0:
        return COLLECTIVE(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, REGULAR, comm_);
      case 1:
        return COLLECTIVE(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, REGULAR, comm_);
      case 2:
        return COLLECTIVE(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, from, p.out_count, s,
                          IN_V, comm_);
      case 3:
        return COLLECTIVE(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, from, OUT_V, IN_V,
                          comm_);
      default:
        return COLLECTIVE(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, from, v.counts.data(),
                          v.wide_offsets.data(), v.types.data(), to, w.counts.data(),
                          w.wide_offsets.data(), w.types.data(), comm_);
    }
  }

  void reduce() {
    step_.small_values = true;
    Type type = step_.plain();
    MPI_Op op = step_.basic < Basic::f32 && step_.one_in(2)
                    ? step_.one_of({MPI_BAND, MPI_BOR, MPI_BXOR})
                    : step_.one_of({MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX});
    MPI_Op own_op = MPI_OP_NULL;
    if (step_.one_in(4)) {
      MPI_Op_create(keep_left, 0, &own_op);
      op = own_op;
      type = step_.simple_type();
    } else if (step_.basic == Basic::i32 && step_.one_in(2)) {
      op = MPI_MAXLOC;
      type = {MPI_2INT, 2};
    }
    reduce_with(op, type.handle, step_.amount(type.elements), step_.below(inter_ ? 2 : 6));
    if (own_op != MPI_OP_NULL) MPI_Op_free(&own_op);
  }

  void reduce_with(MPI_Op op, MPI_Datatype type, int count, int call) {
    step_.note(count);
    std::vector<Count> counts(peers_, count);
    for (int i = 0; call == 5 && i < peers_; ++i) counts[i] = count * ((i + 1) % 3);
    const int total = call < 4 ? count : std::accumulate(counts.begin(), counts.end(), Count{0});
    void* out = step_.buffer(total, type);
    void* in = step_.buffer(total, type);
    const bool in_place = in_place_ && (call != 0 || is_root_) && call < 4;
    if (in_place) out = MPI_IN_PLACE;
    if ((call == 0 && !is_root_) || (call == 3 && rank_ == 0)) step_.ignore(in);
#define REDUCED out, in, count, type, op
    switch (call) {
      case 0:
        return COLLECTIVE(MPI_Reduce, MPI_Ireduce, REDUCED, root_, comm_);
      case 1:
        return COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, REDUCED, comm_);
      case 2:
        return COLLECTIVE(MPI_Scan, MPI_Iscan, REDUCED, comm_);
      case 3:
        return COLLECTIVE(MPI_Exscan, MPI_Iexscan, REDUCED, comm_);
      case 4:
        return COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, REDUCED, comm_);
      default:
        return COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, out, in, counts.data(), type, op,
                          comm_);
    }
  }

  Step& step_;
  int family_;
  MPI_Comm comm_;
  int rank_;
  int peers_;
  int root_;
  bool inter_;
  bool in_place_;
  bool is_root_;
};

}  // namespace

void run_collective(Step& step) {
  step.one_in(3) ? Collective<(MPI_VERSION >= 4)>(step).go() : Collective<false>(step).go();
}

}  // namespace test
