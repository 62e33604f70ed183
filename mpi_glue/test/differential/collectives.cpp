// Collective steps, in their blocking, nonblocking, persistent and large-count forms.
#include <numeric>
#include <type_traits>

#include "step.hpp"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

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
#define PERSISTENT(name, ...) SIZED(MPI_##name##_init)(__VA_ARGS__, MPI_INFO_NULL, &request)
#else
#define SIZED(name) name
#define PERSISTENT(name, ...) MPIX_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request)
#endif

#define COLLECTIVE(name, nonblocking_name, ...)                                                   \
  run(                                                                                            \
      "MPI_" #name, [&] { return SIZED(MPI_##name)(__VA_ARGS__); },                               \
      [&](MPI_Request& request) { return SIZED(MPI_##nonblocking_name)(__VA_ARGS__, &request); }, \
      [&](MPI_Request& request) { return PERSISTENT(name, __VA_ARGS__); })

// The collectives are numbered: those that move data, the neighbourhood ones, and the reductions.
constexpr int kMoves = 10;
constexpr int kNeighbourhoods = 5;
constexpr int kFirstReduction = kMoves + kNeighbourhoods;
constexpr int kCollectives = kFirstReduction + 6;

struct Choice {
  int collective;
  int form;  // Blocking, nonblocking or persistent.
  bool may_use_own_op;
};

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
  Collective(Step& step, const Choice& choice) : step_(step), choice_(choice) {
    const int reduction = choice.collective - kFirstReduction;
    const bool has_neighbours = choice.collective >= kMoves && reduction < 0;
    const bool scans = reduction == 2 || reduction == 3;
    comm_ = step.intra();
    MPI_Comm topology = step.comms.topologies[step.below(step.comms.topologies.size())];
    // Where both neighbours are one rank, Open MPI 4.1's nonblocking forms disagree with its
    // blocking ones and with the standard, and so are no reference.
    if (!kMpich && choice.form != 0 && topology == step.comms.topologies[1] && ranks_in() <= 2) {
      topology = step.comms.topologies[0];
    }
    inter_ = step.one_in(4) && step.comms.inter != MPI_COMM_NULL && !has_neighbours && !scans;
    if (inter_) comm_ = step.comms.inter;
    if (has_neighbours) comm_ = topology;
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
    const int call = choice_.collective;
    if (call >= kFirstReduction) return reduce(call - kFirstReduction);
    call < kMoves ? move(call) : with_neighbours(call - kMoves);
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

  void run(const char* name, auto blocking, auto nonblocking, auto persistent) {
    const int form = choice_.form;
    step_.describe(name);
    step_.note(form);
    MPI_Request request = MPI_REQUEST_NULL;
    step_.on_devices([&] {
      EXPECT((form == 0   ? blocking()
              : form == 1 ? nonblocking(request)
                          : persistent(request)) == 0);
      if (form == 1) step_.complete(request);
    });
    for (int round = 0; form == 2 && round < 2; ++round) {
      step_.refill();
      step_.on_devices([&] {
        MPI_Start(&request);
        step_.complete(request);
      });
    }
    if (form == 2) MPI_Request_free(&request);
  }

  void move(int call) {
    const Pairing p = step_.pairing();
    MPI_Datatype s = p.out.handle;
    MPI_Datatype r = p.in.handle;
    const int own = rank_ % 3;  // The multiple that Varied gives this rank's block.
    const auto unless_in_place = [&](void* buffer, bool here) {
      return in_place_ && here ? MPI_IN_PLACE : buffer;
    };
    const auto out = [&](int blocks) { return step_.buffer(blocks * p.out_count, s); };
    const auto in = [&](int blocks) { return step_.buffer(blocks * p.in_count, r); };
    if (call == 0) {
      void* buffer = is_root_ ? out(1) : in(1);
      return COLLECTIVE(Bcast, Ibcast, buffer, is_root_ ? p.out_count : p.in_count,
                        is_root_ ? s : r, root_, comm_);
    }
    if (call <= 4) {
      void* from =
          unless_in_place(out(call % 2 == 1 ? 1 : peers_), call > 2 || (call == 1 && is_root_));
      void* to = unless_in_place(in(call == 2 ? 1 : peers_), call == 2 && is_root_);
#define REGULAR from, p.out_count, s, to, p.in_count, r
      if (call == 1) return COLLECTIVE(Gather, Igather, REGULAR, root_, comm_);
      if (call == 2) return COLLECTIVE(Scatter, Iscatter, REGULAR, root_, comm_);
      if (call == 3) return COLLECTIVE(Allgather, Iallgather, REGULAR, comm_);
      return COLLECTIVE(Alltoall, Ialltoall, REGULAR, comm_);
    }
    const Varied v(step_, peers_, p.out_count, p.out, call >= 8 ? rank_ : 0);
    const Varied w(step_, peers_, p.in_count, p.in, call >= 8 ? rank_ : 0);
#define OUT_V v.counts.data(), v.places.data(), s
#define IN_V w.buffer, w.counts.data(), w.places.data(), r
    if (call == 7) {
      void* to = unless_in_place(in(own), is_root_);
      return COLLECTIVE(Scatterv, Iscatterv, v.buffer, OUT_V, to, own * p.in_count, r, root_,
                        comm_);
    }
    void* from = unless_in_place(call >= 8 ? v.buffer : out(own), call != 5 || is_root_);
    if (call == 5) {
      return COLLECTIVE(Gatherv, Igatherv, from, own * p.out_count, s, IN_V, root_, comm_);
    }
    if (call == 6) {
      return COLLECTIVE(Allgatherv, Iallgatherv, from, own * p.out_count, s, IN_V, comm_);
    }
    if (call == 8) return COLLECTIVE(Alltoallv, Ialltoallv, from, OUT_V, IN_V, comm_);
    COLLECTIVE(Alltoallw, Ialltoallw, from, v.counts.data(), v.offsets.data(), v.types.data(),
               w.buffer, w.counts.data(), w.offsets.data(), w.types.data(), comm_);
  }

  void with_neighbours(int call) {
    const Pairing p = step_.pairing();
    MPI_Datatype s = p.out.handle;
    MPI_Datatype r = p.in.handle;
    const Varied v(step_, 2, p.out_count, p.out, -1);
    const Varied w(step_, 2, p.in_count, p.in, -1);
    void* from = v.buffer;
    void* to = w.buffer;
    switch (call) {
      case 0:
        return COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, REGULAR, comm_);
      case 1:
        return COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, REGULAR, comm_);
      case 2:
        return COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, from, p.out_count, s, IN_V,
                          comm_);
      case 3:
        return COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, from, OUT_V, IN_V, comm_);
      default:
        return COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, from, v.counts.data(),
                          v.wide_offsets.data(), v.types.data(), to, w.counts.data(),
                          w.wide_offsets.data(), w.types.data(), comm_);
    }
  }

  void reduce(int call) {
    step_.small_values = true;
    Type type = step_.plain();
    MPI_Op op = step_.basic < Basic::f32 && step_.one_in(2)
                    ? step_.one_of({MPI_BAND, MPI_BOR, MPI_BXOR})
                    : step_.one_of({MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX});
    MPI_Op own_op = MPI_OP_NULL;
    if (choice_.may_use_own_op && step_.one_in(4)) {
      MPI_Op_create(keep_left, 0, &own_op);
      op = own_op;
      type = step_.simple_type();
    } else if (step_.basic == Basic::i32 && step_.one_in(2)) {
      op = MPI_MAXLOC;
      type = {MPI_2INT, 2};
    }
    reduce_with(op, type.handle, step_.amount(type.elements), call);
    if (own_op != MPI_OP_NULL) MPI_Op_free(&own_op);
  }

  void reduce_with(MPI_Op op, MPI_Datatype type, int count, int call) {
    step_.note(count);
    // Both groups of an intercommunicator scatter the same number of elements.
    if (inter_ && call >= 4) count *= peers_;
    std::vector<Count> counts(ranks_in(comm_), count);
    for (int i = 0; call == 5 && !inter_ && i < peers_; ++i) counts[i] = count * ((i + 1) % 3);
    const int total = call < 4 ? count : std::accumulate(counts.begin(), counts.end(), Count{0});
    void* out = step_.buffer(total, type);
    void* in = step_.buffer(total, type);
    const bool in_place = in_place_ && (call != 0 || is_root_) && call < 4;
    if (in_place) out = MPI_IN_PLACE;
    if ((call == 0 && !is_root_) || (call == 3 && rank_ == 0)) step_.ignore(in);
#define REDUCED out, in, count, type, op
    switch (call) {
      case 0:
        return COLLECTIVE(Reduce, Ireduce, REDUCED, root_, comm_);
      case 1:
        return COLLECTIVE(Allreduce, Iallreduce, REDUCED, comm_);
      case 2:
        return COLLECTIVE(Scan, Iscan, REDUCED, comm_);
      case 3:
        return COLLECTIVE(Exscan, Iexscan, REDUCED, comm_);
      case 4:
        return COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, REDUCED, comm_);
      default:
        return COLLECTIVE(Reduce_scatter, Ireduce_scatter, out, in, counts.data(), type, op, comm_);
    }
  }

  Step& step_;
  Choice choice_;
  MPI_Comm comm_;
  int rank_;
  int peers_;
  int root_;
  bool inter_;
  bool in_place_;
  bool is_root_;
};

void run(Step& step, const Choice& choice) {
  step.one_in(3) ? Collective<(MPI_VERSION >= 4)>(step, choice).go()
                 : Collective<false>(step, choice).go();
}

}  // namespace

void run_collective(Step& step) { run(step, {step.below(kCollectives), step.below(3), true}); }

void run_nth_collective(Step& step, int n) { run(step, {n / 3 % kCollectives, n % 3, false}); }

}  // namespace test
