// The datatypes of the collective benchmarks, and data whose sum is exact in each of them.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <string>
#include <vector>

namespace xe::bench {

class Elements {
 public:
  // With `stock`, the datatype and the sum use nothing of the glue.
  Elements(const std::string& name, bool stock);

  size_t size() const { return size_; }
  MPI_Datatype datatype() const { return datatype_; }
  MPI_Op sum() const { return sum_; }

  // The element-wise sum of what ranks [first, last) contribute in a round.
  std::vector<uint8_t> values(size_t count, int first, int last, uint64_t round) const;

 private:
  template <class T>
  void use(MPI_Datatype datatype);

  size_t size_ = 0;
  MPI_Datatype datatype_ = MPI_DATATYPE_NULL;
  MPI_Op sum_ = MPI_SUM;
  void (*encode_)(int value, void* to) = nullptr;
};

}  // namespace xe::bench
