// Steps on windows and files, and within the process.
#include <array>

#include "step.hpp"

namespace test {
namespace {

// Each rank is the target of one other, or of itself.
class Epoch {
 public:
  Epoch(int way, MPI_Comm comm, MPI_Win win, int target, int origin)
      : way_(way), comm_(comm), win_(win), target_(target) {
    MPI_Barrier(comm);
    if (way == 0) MPI_Win_fence(0, win);
    if (way == 2) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    if (way == 3) MPI_Win_lock_all(0, win);
    if (way != 1) return;
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Comm_group(comm, &all);
    for (const auto& [rank, open] : {std::pair{origin, &MPI_Win_post}, {target, &MPI_Win_start}}) {
      MPI_Group one = MPI_GROUP_NULL;
      MPI_Group_incl(all, 1, &rank, &one);
      open(one, 0, win);
      MPI_Group_free(&one);
    }
    MPI_Group_free(&all);
  }
  ~Epoch() {
    if (way_ == 0) MPI_Win_fence(0, win_);
    if (way_ == 1) MPI_Win_complete(win_);
    if (way_ == 1) MPI_Win_wait(win_);
    if (way_ == 2) MPI_Win_unlock(target_, win_);
    if (way_ == 3) MPI_Win_flush(target_, win_);
    if (way_ == 3) MPI_Win_unlock_all(win_);
    MPI_Barrier(comm_);
  }

 private:
  int way_;
  MPI_Comm comm_;
  MPI_Win win_;
  int target_;
};

}  // namespace

void access_window(Step& step) {
  const int call = step.below(6);
  const int sync = step.below(4);
  const int flavor = step.below(4);
  const bool with_request = sync >= 2 && step.one_in(2);
  if (call == 5) step.basic = Basic::i32;
  step.describe("window");
  for (const int choice : {call, sync, flavor}) step.note(choice);
  step.small_values = call >= 2;
  MPI_Comm comm = step.intra();
  const int size = ranks_in(comm);
  const int shift = step.below(3);
  const int target = (rank_in(comm) + shift) % size;
  const Pairing p = call >= 4 ? Pairing{step.plain(), step.plain(), 1, 1} : step.pairing();
  MPI_Datatype s = p.out.handle;
  MPI_Datatype t = p.in.handle;
  MPI_Op op = step.one_of({MPI_SUM, MPI_MAX, MPI_REPLACE, call == 2 ? MPI_PROD : MPI_NO_OP});

  MPI_Aint low = 0;
  MPI_Aint span = 0;
  MPI_Aint bound = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_true_extent(t, &low, &span);
  MPI_Type_get_extent(t, &bound, &extent);
  MPI_Aint place = 2 + (std::abs(low) + 7) / 8;
  const int bytes = place * 8 + std::abs(low) + span + p.in_count * extent;
  void* base = flavor != 2 ? step.buffer(bytes, MPI_BYTE) : step.host_buffer(bytes, MPI_BYTE);
  MPI_Win win = MPI_WIN_NULL;
  if (flavor < 3 || !kMpich) {
    MPI_Win_create(base, bytes, 8, MPI_INFO_NULL, comm, &win);
  } else {
    MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win);
    MPI_Win_attach(win, base, bytes);
    std::vector<MPI_Aint> addresses(size);
    MPI_Get_address(base, &addresses[rank_in(comm)]);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, addresses.data(), 1, MPI_AINT, comm);
    place = addresses[target] + place * 8;
  }

  void* origin = step.buffer(p.out_count, s);
  void* result = step.buffer(p.out_count, s);
  void* compare = step.buffer(1, s);
  {
    const Epoch epoch(sync, comm, win, target, (rank_in(comm) + 3 * size - shift) % size);
    MPI_Request request = MPI_REQUEST_NULL;
#define TARGET target, place, p.in_count, t
#define EITHER(name, request_name, ...) \
  with_request ? request_name(__VA_ARGS__, win, &request) : name(__VA_ARGS__, win)
    if (call == 0) EITHER(MPI_Put, MPI_Rput, origin, p.out_count, s, TARGET);
    if (call == 1) EITHER(MPI_Get, MPI_Rget, result, p.out_count, s, TARGET);
    if (call == 2) EITHER(MPI_Accumulate, MPI_Raccumulate, origin, p.out_count, s, TARGET, op);
    if (call == 3) {
      EITHER(MPI_Get_accumulate, MPI_Rget_accumulate, origin, p.out_count, s, result, p.out_count,
             s, TARGET, op);
    }
    if (call == 4) MPI_Fetch_and_op(origin, result, t, target, place, op, win);
    if (call == 5) MPI_Compare_and_swap(origin, compare, result, t, target, place, win);
    if (request != MPI_REQUEST_NULL) step.complete(request);
  }
  MPI_Win_free(&win);
}

void work_locally(Step& step) {
  const int call = step.below(4);
  step.describe("local");
  step.note(call);
  if (call == 0) {
    step.small_values = true;
    const int count = step.amount(1);
    MPI_Datatype type = step.plain().handle;
    void* in = step.buffer(count, type);
    MPI_Reduce_local(in, step.buffer(count, type), count, type, step.one_of({MPI_SUM, MPI_MIN}));
    return;
  }
  const Type gapped{step.one_of({MPI_SHORT_INT, MPI_DOUBLE_INT}), 12};
  const Pairing p = call == 3 ? step.pairing(gapped, gapped) : step.pairing();
  const int room = 8 + p.out_count * p.out.elements * 8;
  void* out = step.buffer(p.out_count, p.out.handle);
  void* in = step.buffer(p.in_count, p.in.handle);
  void* packed = step.buffer(room, MPI_BYTE);
  if (call == 2) {
    std::array<MPI_Aint, 2> at{8, 8};
    MPI_Pack_external("external32", out, p.out_count, p.out.handle, packed, room, at.data());
    MPI_Unpack_external("external32", packed, room, &at[1], in, p.in_count, p.in.handle);
    return step.note(at[0] + at[1]);
  }
  std::array at{3, 3};
  MPI_Pack(out, p.out_count, p.out.handle, packed, room, at.data(), MPI_COMM_WORLD);
  MPI_Unpack(packed, room, &at[1], in, p.in_count, p.in.handle, MPI_COMM_WORLD);
  step.note(at[0] + at[1]);
}

void use_file(Step& step) {
  const int way = step.below(4);
  step.describe("file");
  step.note(way);
  const Type out_type = step.simple_type();
  const Pairing p = step.pairing(out_type, step.simple_type());
  void* out = step.buffer(p.out_count, p.out.handle);
  void* in = step.buffer(p.in_count, p.in.handle);
  const MPI_Offset block = MPI_Offset{8} * p.out_count * p.out.elements;
  const MPI_Offset own = block * rank_in();
  const MPI_Offset next = block * ((rank_in() + 1) % ranks_in());

  MPI_File file = MPI_FILE_NULL;
  EXPECT(MPI_File_open(MPI_COMM_WORLD, step.options.file.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR,
                       MPI_INFO_NULL, &file) == MPI_SUCCESS);
  MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Status status;
#define WRITTEN file, own, out, p.out_count, p.out.handle
#define READ file, next, in, p.in_count, p.in.handle
  if (way == 0) MPI_File_write_at(WRITTEN, &status);
  if (way == 1) MPI_File_write_at_all(WRITTEN, MPI_STATUS_IGNORE);
  if (way == 2) MPI_File_iwrite_at(WRITTEN, &request);
  if (way == 2) MPI_Wait(&request, &status);
  if (way == 3) MPI_File_write_at_all_begin(WRITTEN);
  if (way == 3) MPI_File_write_at_all_end(file, out, &status);
  MPI_Barrier(MPI_COMM_WORLD);
  if (way == 0) MPI_File_read_at(READ, &status);
  if (way == 1) MPI_File_read_at_all(READ, &status);
  if (way == 2) MPI_File_iread_at(READ, &request);
  if (way == 2) MPI_Wait(&request, &status);
  if (way == 3) MPI_File_read_at_all_begin(READ);
  if (way == 3) MPI_File_read_at_all_end(file, in, &status);
  int count = 0;
  MPI_Get_count(&status, p.in.handle, &count);
  if (p.in_count > 0) step.note(count);
  MPI_File_close(&file);
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace test
