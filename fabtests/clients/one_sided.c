/* Puts, gets and atomics on an MPI window, with every result checked. */
#include <mpi.h>
#include <stdio.h>

enum { kCount = 20000, kRounds = 20 };

struct Exposed {
  long tickets, sums[4], swapped, data[kCount];
};

static struct Exposed exposed;
static long buffer[kCount];
static int rank, ranks;

#define AT(member) ((MPI_Aint)((char*)&exposed.member - (char*)&exposed))

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "rank %d: %s is wrong\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void put_and_get(MPI_Win window, int count) {
  const int next = (rank + 1) % ranks;
  const int previous = (rank + ranks - 1) % ranks;
  for (int i = 0; i < count; ++i) buffer[i] = (long)i * ranks + rank + count;
  MPI_Win_fence(0, window);
  MPI_Put(buffer, count, MPI_LONG, next, AT(data), count, MPI_LONG, window);
  MPI_Win_fence(0, window);
  for (int i = 0; i < count; ++i) {
    require(exposed.data[i] == (long)i * ranks + previous + count, "a put");
    buffer[i] = -1;
  }
  MPI_Get(buffer, count, MPI_LONG, next, AT(data), count, MPI_LONG, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  for (int i = 0; i < count; ++i) require(buffer[i] == (long)i * ranks + rank + count, "a get");
}

/* All ranks work on rank 0 at once: every ticket is drawn once, and one swap wins. */
static void atomics(MPI_Win window) {
  const long one = 1, zero = 0, mine = rank + 1, terms[4] = {1, 2, 3, 4};
  long totals[2] = {0, 0}, old = 0;
  MPI_Win_lock_all(0, window);
  for (int round = 0; round < kRounds; ++round) {
    MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, AT(tickets), MPI_SUM, window);
    MPI_Accumulate(terms, 4, MPI_LONG, 0, AT(sums), 4, MPI_LONG, MPI_SUM, window);
    MPI_Win_flush(0, window);
    totals[0] += old;
  }
  /* Open MPI 4.1's OFI BTL crashes, before it calls the provider, on a swap in one's own window. */
  old = -1;
  if (rank != 0) MPI_Compare_and_swap(&mine, &zero, &old, MPI_LONG, 0, AT(swapped), window);
  MPI_Win_unlock_all(window);
  totals[1] = old == 0;

  MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  const long drawn = (long)ranks * kRounds;
  require(totals[0] == drawn * (drawn - 1) / 2, "fetch-and-add");
  require(totals[1] == 1, "compare-and-swap");
  for (int i = 0; rank == 0 && i < 4; ++i) {
    require(exposed.sums[i] == drawn * terms[i], "an accumulate");
  }
}

int main(int argc, char** argv) {
  MPI_Win window;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  put_and_get(window, 1);
  put_and_get(window, 500);
  put_and_get(window, kCount);
  atomics(window);
  MPI_Win_free(&window);
  printf("rank %d verified its window\n", rank);
  return MPI_Finalize();
}
