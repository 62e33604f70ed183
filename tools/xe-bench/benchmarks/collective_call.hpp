// One of MPI's collectives on MPI_COMM_WORLD, in any of its forms, with blocks of one size.
#pragma once

#include <mpi.h>

#include <string_view>
#include <vector>

namespace xe::bench {

// What a collective does with the ranks' blocks.
struct Pattern {
  static const Pattern& named(std::string_view name);

  enum Ranks { all, root, others };
  enum Result { one_block, every_block, sum, prefix_sum };

  std::string_view name;
  bool splits;  // The input has a block for each rank.
  Result result;
  Ranks receivers;
  bool has_varying_form;
};

class CollectiveCall {
 public:
  struct Arguments {
    void* input;
    void* output;
    int count;
    MPI_Datatype type;
    MPI_Op op;
    int root;
  };

  // `form` is blocking, nonblocking, persistent, or varying for the blocking v form.
  CollectiveCall(const Pattern& pattern, std::string_view form, const Arguments& arguments);
  CollectiveCall(const CollectiveCall&) = delete;
  CollectiveCall& operator=(const CollectiveCall&) = delete;
  ~CollectiveCall();

  // Returns when it is complete.
  void run();

 private:
  enum Form { blocking, nonblocking, persistent, varying };
  enum Kind {
    allreduce,
    reduce,
    reduce_scatter,
    scan,
    allgather,
    gather,
    scatter,
    alltoall,
    bcast
  };

  void call();
  void call_varying() const;

  Kind kind_;
  Form form_;
  Arguments arguments_;
  std::vector<int> counts_;
  std::vector<int> places_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace xe::bench
