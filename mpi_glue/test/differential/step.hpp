// One random operation of the differential test, and the record of its results.
//
// The operation depends on the seed alone and is the same on every rank. Kinds of memory are drawn
// apart from it, so the record must not change with them.
#pragma once

#include <deque>
#include <functional>
#include <random>

#include "rank.hpp"

namespace test {

#ifdef MPICH
constexpr bool kMpich = true;
#else
constexpr bool kMpich = false;
#endif

enum class Basic { i8, i16, i32, i64, f32, f64 };
MPI_Datatype type_of(Basic basic);

// A datatype of `elements` basic values that overlap neither each other nor the next item's.
struct Type {
  MPI_Datatype handle;
  int elements;
};

// Both sides of a transfer: two counts of two types with one signature.
struct Pairing {
  Type out;
  Type in;
  int out_count;
  int in_count;
};

struct Communicators {
  Communicators();
  ~Communicators();

  std::vector<MPI_Comm> intra;
  std::vector<MPI_Comm> topologies;
  MPI_Comm inter = MPI_COMM_NULL;
  bool first_group = false;
};

struct Options {
  int min_bytes;
  int max_bytes;
  bool only_device_memory;
  std::string file;
};

class Step {
 public:
  // Without GPUs every buffer is on the heap.
  Step(uint64_t seed, const Options& options, const std::deque<ze_app::Gpu>& gpus,
       const Communicators& communicators, FILE* record);
  ~Step();

  int below(int limit) { return int(plan_() % limit); }
  bool one_in(int chances) { return below(chances) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  MPI_Comm intra() { return comms.intra[below(comms.intra.size())]; }
  Type plain() const { return {type_of(basic), 1}; }
  Type any_type() { return one_in(2) ? plain() : derived(2); }
  // Stock MPICH's reductions and file layer mishandle many types, such as those with lower bounds.
  Type simple_type();
  // How many groups of so many basic values to use; sometimes none.
  int amount(int elements);
  Pairing pairing() {
    const Type out = any_type();
    return pairing(out, any_type());
  }
  Pairing pairing(Type out, Type in);

  // Room for `count` items with a margin at both ends, all of which is recorded at the end.
  void* buffer(int count, MPI_Datatype type);
  void* host_buffer(int count, MPI_Datatype type);
  // Gives every buffer new contents, after recording the old.
  void refill();
  // What the standard leaves undefined is not recorded.
  void ignore(const void* buffer);

  // Written at once, so that a crash shows its step.
  void describe(const std::string& text);
  void note(long value) { describe(std::to_string(value)); }
  void note(const MPI_Status& status, MPI_Datatype type);
  void finish();

  // Completes them all, through a random one of MPI's ways.
  std::vector<MPI_Status> complete(std::vector<MPI_Request>& requests, bool collective = false);
  void complete(MPI_Request& request);

  // If all buffers are on devices, the driver must see no payload cross the host during `calls`.
  void on_devices(const std::function<void()>& calls) const;

  const Communicators& comms;
  const Options& options;
  Basic basic;
  bool small_values = false;  // So that floating arithmetic is exact in any order.

 private:
  struct Held {
    Memory memory;
    void* address;
    bool recorded;
  };

  Type derived(int depth);
  void* add_buffer(int count, MPI_Datatype type, bool anywhere);
  std::vector<uint8_t> contents(size_t bytes);
  void record_buffers();

  std::mt19937_64 plan_;
  std::mt19937_64 own_;    // Contents and ways of completing.
  std::mt19937_64 kinds_;  // Never affects the record.
  const std::deque<ze_app::Gpu>& gpus_;
  std::deque<Held> buffers_;
  std::vector<MPI_Datatype> types_;
  FILE* record_;
};

void exchange_messages(Step& step);
void send_and_receive(Step& step);
void send_partitions(Step& step);
void provoke_errors(Step& step);
void run_collective(Step& step);
// The nth of all forms of all collectives, with a predefined operation.
void run_nth_collective(Step& step, int n);
void access_window(Step& step);
void work_locally(Step& step);
void use_file(Step& step);

}  // namespace test
