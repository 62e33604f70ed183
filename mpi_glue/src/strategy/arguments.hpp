// References to a call's own parameters, through which a strategy reads and replaces them. They
// hide the difference between a call and its large-count form, and last only as long as the call.
#pragma once

#include <boost/container/small_vector.hpp>
#include <concepts>
#include <vector>

#include "data/data.hpp"
#include "request/call.hpp"

namespace xe::glue {

class Address {
 public:
  Address(void*& parameter) : Address(const_cast<const void*&>(parameter)) {}
  Address(const void*& parameter) : parameter_(&parameter) {}

  const void* get() const { return *parameter_; }
  void set(const void* address) const { *parameter_ = address; }

 private:
  const void** parameter_;
};

// A count or displacement, or an array of them. A single one stands for every index.
class Numbers {
 public:
  Numbers() = default;
  template <std::integral T>
  Numbers(T& parameter) : single_(&parameter), wide_(sizeof(T) > sizeof(int)) {}
  template <std::integral T>
  Numbers(T*& parameter) : array_(&parameter), wide_(sizeof(T) > sizeof(int)) {}
  template <std::integral T>
  Numbers(const T*& parameter) : array_(&parameter), wide_(sizeof(T) > sizeof(int)) {}
  // Cannot be set.
  Numbers(int&& constant) : constant_(constant) {}

  bool is_array() const { return array_ != nullptr; }
  bool is_same_array(const Numbers& other) const {
    return is_array() && other.is_array() && elements() == other.elements();
  }
  bool is_null_array() const { return is_array() && elements() == nullptr; }
  MPI_Count operator[](size_t index) const;

  bool can_hold(size_t value) const;
  void set(MPI_Count value) const;

 private:
  const void* elements() const;

  void* single_ = nullptr;
  void* array_ = nullptr;
  bool wide_ = false;
  int constant_ = 0;
};

// Any number of bytes as a count and a datatype. The operation keeps the datatype.
struct ByteCount {
  ByteCount(Operation& operation, size_t bytes);

  int count;
  MPI_Datatype type = MPI_BYTE;
};

struct Buffer {
  Data data() const { return {address.get(), count[0], type}; }

  // False for arguments that MPI refuses before it touches memory.
  bool plausible() const;
  // MPICH takes any datatype, even the null one, for a message of no elements.
  bool plausible_message() const { return count[0] == 0 || plausible(); }
  Data message() const { return count[0] == 0 ? Data(nullptr, 0, MPI_BYTE) : data(); }
  // Throws where the buffer is on a device and a setting rules that out.
  bool on_device() const;

  void become_bytes(Call& call, const void* bytes, size_t size) const;

  Address address;
  Numbers count;
  MPI_Datatype& type;
};

// A part of a buffer, at so many bytes from its address.
struct Piece {
  MPI_Aint offset;
  MPI_Count count;
  MPI_Datatype type;

  bool is_empty() const { return count == 0; }
  Data data(const void* address) const { return {offset_by(address, offset), count, type}; }
};
using Pieces = boost::container::small_vector<Piece, 8>;
using Parts = boost::container::small_vector<Data, 1>;

// The data of the pieces, in their order. Those that follow one another are one part.
Parts joined(const void* address, const Pieces& pieces);

// As Buffer::on_device.
bool on_device(const void* address, const Pieces& pieces);

// One side of a collective: a block for each peer.
class Blocks {
 public:
  Blocks(Address buffer, Numbers counts, MPI_Datatype& type)
      : address(buffer), counts_(counts), type_(&type) {}
  Blocks(Address buffer, Numbers counts, Numbers places, MPI_Datatype& type)
      : address(buffer), counts_(counts), places_(places), type_(&type) {}
  Blocks(Address buffer, Numbers counts, Numbers places, const MPI_Datatype*& types)
      : address(buffer), counts_(counts), places_(places), types_(&types) {}

  bool in_place() const { return address.get() == MPI_IN_PLACE; }
  bool has_places() const { return places_.is_array(); }

  // Whether all blocks have one count and one type, and follow one another. Only then may `count`
  // and `type` be called.
  bool is_regular() const { return !counts_.is_array(); }
  MPI_Count count() const { return counts_[0]; }
  MPI_Datatype type() const { return *type_; }

  // Whether both were given the very same array of counts, and the same type or array of types.
  bool shares_arrays_with(const Blocks& other) const {
    return counts_.is_same_array(other.counts_) &&
           (types_ != nullptr ? *types_ == *other.types_ : *type_ == *other.type_);
  }

  // The first `n`, or nothing for arguments that MPI refuses.
  std::optional<Pieces> pieces(size_t n) const;

  Address address;

 private:
  Numbers counts_;
  Numbers places_;
  MPI_Datatype* type_ = nullptr;
  const MPI_Datatype** types_ = nullptr;
};

// A reduction's arguments. `counts` is an array only in MPI_Reduce_scatter.
struct Reduced {
  Address input;
  Address output;
  Numbers counts;
  MPI_Datatype& type;
  MPI_Op& op;
};

}  // namespace xe::glue
