// Point-to-point messages of a collective, which the provider moves from any kind of memory.
//
// A rank that has failed sends empty messages in place of data, and their receivers fail in turn.
#pragma once

#include <vector>

#include "collective/batch.hpp"
#include "runtime/library.hpp"

namespace xe::glue::collective {

class Messages {
 public:
  // `comm` is private to collectives, and returns its errors.
  Messages(MPI_Comm comm, Batch& batch) : comm_(comm), batch_(batch) {}

  // Both finish the batch's work first.
  void send(int rank, Buffer data, size_t size) { start(true, rank, data, size); }
  void receive(int rank, Buffer data, size_t size) { start(false, rank, data, size); }
  void wait();

  void exchange(int to, Buffer sent, size_t sent_size, int from, Buffer got, size_t got_size) {
    receive(from, got, got_size);
    send(to, sent, sent_size);
    wait();
  }

 private:
  struct Pending {
    int started;
    MPI_Request request;
    int rank;
    int expected;  // Bytes to receive, or -1 for a send.
  };

  void start(bool is_send, int rank, Buffer data, size_t size);

  MPI_Comm comm_;
  Batch& batch_;
  std::vector<Pending> pending_;
};

// The failure of a rank whose data did not come.
Error remote_failure(int rank);

}  // namespace xe::glue::collective
