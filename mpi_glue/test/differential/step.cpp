#include "step.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace test {
namespace {

constexpr MPI_Aint kMargin = 24;

MPI_Aint extent_of(MPI_Datatype type) {
  MPI_Aint low = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(type, &low, &extent);
  return extent;
}

int size_of(MPI_Datatype type) {
  int size = 0;
  MPI_Type_size(type, &size);
  return size;
}

template <class T>
void fill(std::vector<uint8_t>& bytes, uint64_t state, uint64_t limit) {
  for (size_t at = 0; at + sizeof(T) <= bytes.size(); at += sizeof(T)) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const auto value = T((state >> 33) % limit);
    std::memcpy(&bytes[at], &value, sizeof value);
  }
}

}  // namespace

MPI_Datatype type_of(Basic basic) {
  const std::array types{MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_INT64_T, MPI_FLOAT, MPI_DOUBLE};
  return types[int(basic)];
}

Communicators::Communicators() : intra{MPI_COMM_WORLD, MPI_COMM_WORLD, MPI_COMM_SELF} {
  const int rank = rank_in();
  const int size = ranks_in();
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &intra.emplace_back());
  first_group = rank % 2 == 0;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &intra.emplace_back());
  if (size > 1) MPI_Intercomm_create(intra.back(), 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &inter);

  for (const int periodic : {0, 1}) {
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &periodic, 0, &topologies.emplace_back());
  }
  const int from = (rank + size - 1) % size;
  const int to = (rank + 1) % size;
  const int weight = 1;
  MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &from, &weight, 1, &to, &weight, MPI_INFO_NULL,
                                 0, &topologies.emplace_back());
  if (size == 1) return;
  const std::array sources{rank, from};
  const std::array destinations{to, rank};
  const std::array weights{1, 1};
  MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 2, sources.data(), weights.data(), 2,
                                 destinations.data(), weights.data(), MPI_INFO_NULL, 0,
                                 &topologies.emplace_back());
}

Communicators::~Communicators() {
  if (inter != MPI_COMM_NULL) MPI_Comm_free(&inter);
  for (size_t i = 3; i < intra.size(); ++i) MPI_Comm_free(&intra[i]);
  for (MPI_Comm& comm : topologies) MPI_Comm_free(&comm);
}

Step::Step(uint64_t seed, const Options& chosen, const std::deque<ze_app::Gpu>& gpus,
           const Communicators& communicators, FILE* record)
    : comms(communicators),
      options(chosen),
      basic(Basic(seed % 6)),
      plan_(seed),
      own_(seed * 31 + rank_in() + 1),
      kinds_(seed * 37 + rank_in() + 1),
      gpus_(gpus),
      record_(record) {}

Step::~Step() {
  for (MPI_Datatype& type : types_) MPI_Type_free(&type);
}

Type Step::derived(int depth) {
  const Type part = depth > 1 && one_in(2) ? derived(depth - 1) : plain();
  const MPI_Aint unit = extent_of(part.handle);
  const int a = 1 + below(3);
  const int b = 1 + below(2);
  const int gap = below(3);
  const std::array lengths{a, b};
  const std::array places{b + gap + 1, 1};  // The second block comes first in memory.
  const std::array<MPI_Aint, 2> offsets{places[0] * unit, -gap * unit};
  const std::array sizes{a + gap, b + 1};
  const int order = one_of({MPI_ORDER_C, MPI_ORDER_FORTRAN});
  MPI_Datatype type = MPI_DATATYPE_NULL;
  const int combiner = below(13);
  describe("t" + std::to_string(combiner));
  switch (combiner) {
    case 0:
      MPI_Type_contiguous(a, part.handle, &type);
      break;
    case 1:
      MPI_Type_vector(a, b, b + gap, part.handle, &type);
      break;
    case 2:
      // Stock Open MPI mistakes some backward strides that have no gaps.
      MPI_Type_create_hvector(a, b, -(b + gap + (kMpich ? 0 : 1)) * unit, part.handle, &type);
      break;
    case 3:
      MPI_Type_indexed(2, lengths.data(), places.data(), part.handle, &type);
      break;
    case 4:
      MPI_Type_create_hindexed(2, lengths.data(), offsets.data(), part.handle, &type);
      break;
    case 5:
      MPI_Type_create_indexed_block(2, b, places.data(), part.handle, &type);
      break;
    case 6:
      MPI_Type_create_hindexed_block(2, b, offsets.data(), part.handle, &type);
      break;
    case 7: {
      const std::array parts{part.handle, part.handle};
      MPI_Type_create_struct(2, lengths.data(), offsets.data(), parts.data(), &type);
      break;
    }
    case 8: {
      MPI_Aint low = 0;
      MPI_Aint extent = 0;
      MPI_Type_get_extent(part.handle, &low, &extent);
      MPI_Type_create_resized(part.handle, low - gap * unit, extent + (gap + 1) * unit, &type);
      break;
    }
    case 9: {
      const std::array starts{gap, 1};
      MPI_Type_create_subarray(2, sizes.data(), lengths.data(), starts.data(), order,
                               plain().handle, &type);
      break;
    }
    case 10: {
      const std::array<int, 2> global{4 + a, 3 + b};
      const std::array<int, 2> ways{MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK};
      const std::array<int, 2> blocks{b, MPI_DISTRIBUTE_DFLT_DARG};
      const std::array grid{2, 2};
      MPI_Type_create_darray(4, below(4), 2, global.data(), ways.data(), blocks.data(), grid.data(),
                             order, plain().handle, &type);
      break;
    }
#if MPI_VERSION >= 4
    case 11: {
      const std::array<MPI_Count, 2> whole{sizes[0], sizes[1]};
      const std::array<MPI_Count, 2> taken{a, b};
      const std::array<MPI_Count, 2> starts{gap, 0};
      MPI_Type_create_subarray_c(2, whole.data(), taken.data(), starts.data(), order,
                                 plain().handle, &type);
      break;
    }
#endif
    default:
      MPI_Type_dup(part.handle, &type);
  }
  MPI_Type_commit(&type);
  types_.push_back(type);
  return {type, size_of(type) / size_of(type_of(basic))};
}

Type Step::simple_type() {
  if (one_in(2)) return plain();
  MPI_Datatype& type = types_.emplace_back();
  MPI_Type_vector(2, 1, 3, plain().handle, &type);
  MPI_Type_commit(&type);
  return {type, 2};
}

int Step::amount(int elements) {
  if (one_in(20)) return 0;
  const int bytes = std::min(one_of({16, 200, 5000, 20000, options.max_bytes}), options.max_bytes);
  const int group = elements * size_of(type_of(basic));
  return 1 + options.min_bytes / group + below(1 + bytes / group);
}

Pairing Step::pairing(Type out, Type in) {
  const int group = std::lcm(out.elements, in.elements);
  const int groups = amount(group);
  note(long{groups} * group);
  return {out, in, groups * group / out.elements, groups * group / in.elements};
}

std::vector<uint8_t> Step::contents(size_t size) {
  std::vector<uint8_t> bytes(size);
  const std::array fills{fill<int8_t>,  fill<int16_t>, fill<int32_t>,
                         fill<int64_t>, fill<float>,   fill<double>};
  fills[int(basic)](bytes, own_(), small_values ? 3 : 1U << 30);
  return bytes;
}

void* Step::add_buffer(int count, MPI_Datatype type, bool anywhere) {
  MPI_Aint low = 0;
  MPI_Aint span = 0;
  MPI_Type_get_true_extent(type, &low, &span);
  const MPI_Aint before = kMargin + (std::max<MPI_Aint>(-low, 0) + 7) / 8 * 8;
  const size_t size =
      before + std::max<MPI_Aint>(low + span, 0) + count * extent_of(type) + kMargin;

  using ze_app::Kind;
  const std::array<std::optional<Kind>, 10> kinds{
      Kind::device, Kind::device,     Kind::device, Kind::device, Kind::device,
      Kind::host,   Kind::exportable, Kind::shared, std::nullopt, std::nullopt};
  const bool on_gpu = anywhere && !gpus_.empty();
  const ze_app::Gpu* gpu = on_gpu ? &gpus_[kinds_() % gpus_.size()] : nullptr;
  const size_t choices = options.only_device_memory ? 1 : kinds.size();
  Held& held = buffers_.emplace_back(
      Held{{gpu, on_gpu ? kinds[kinds_() % choices] : std::nullopt, contents(size)}, {}, true});
  return held.address = held.memory.get() + before;
}

void* Step::buffer(int count, MPI_Datatype type) { return add_buffer(count, type, true); }

void* Step::host_buffer(int count, MPI_Datatype type) { return add_buffer(count, type, false); }

void Step::on_devices(const std::function<void()>& calls) const {
  if (!options.only_device_memory) return calls();
  const uint64_t before = ze_app::bytes_through_host();
  calls();
  // Datatypes' tables and the first test of a path may cross, and are counted in whole pages.
  const uint64_t crossed = ze_app::bytes_through_host() - before;
  expect(crossed < 13000, std::to_string(crossed) + " bytes crossed the host");
}

void Step::ignore(const void* buffer) {
  for (Held& held : buffers_) held.recorded = held.recorded && held.address != buffer;
}

void Step::record_buffers() {
  for (Held& held : buffers_) {
    if (!held.recorded) continue;
    const std::vector<uint8_t> bytes = held.memory.read();
    const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    describe("#" + std::to_string(uint32_t(std::hash<std::string_view>()(all))));
  }
}

void Step::refill() {
  record_buffers();
  for (Held& held : buffers_) {
    if (held.recorded) held.memory.write(contents(held.memory.size()));
  }
}

void Step::note(const MPI_Status& status, MPI_Datatype type) {
  int elements = 0;
  int cancelled = 0;
  MPI_Get_elements(&status, type, &elements);
  MPI_Test_cancelled(&status, &cancelled);
  for (const int value : {status.MPI_SOURCE, status.MPI_TAG, elements, cancelled}) note(value);
}

void Step::describe(const std::string& text) {
  std::fprintf(record_, "%s ", text.c_str());
  std::fflush(record_);
}

void Step::finish() {
  record_buffers();
  std::fputc('\n', record_);
}

std::vector<MPI_Status> Step::complete(std::vector<MPI_Request>& requests, bool collective) {
  const int count = requests.size();
  std::vector<MPI_Status> statuses(count);
  std::vector<MPI_Status> some(count);
  std::vector<int> indices(count);
  uint64_t way = own_() % 9;
  // Stock MPICH 4.3's MPI_Testall fails on a persistent collective.
  if (collective && way == 4) way = 3;
  int flag = 0;
  for (int done = 0; done < count;) {
    int found = 0;
    int& index = indices[0];
    if (way <= 2) {
      index = count - 1 - done;  // Against the order of posting.
      flag = 1;
      if (way == 2) MPI_Request_get_status(requests[index], &flag, some.data());
      if (way == 1) MPI_Test(&requests[index], &flag, some.data());
      if (way == 0) MPI_Wait(&requests[index], some.data());
      if (way == 2 && flag != 0) MPI_Wait(&requests[index], MPI_STATUS_IGNORE);
      found = flag;
    } else if (way == 3) {
      MPI_Waitall(count, requests.data(), statuses.data());
      break;
    } else if (way == 4) {
      MPI_Testall(count, requests.data(), &flag, statuses.data());
      if (flag != 0) break;
    } else if (way == 5) {
      MPI_Waitany(count, requests.data(), &index, some.data());
      found = 1;
    } else if (way == 6) {
      MPI_Testany(count, requests.data(), &index, &found, some.data());
    } else {
      (way == 7 ? MPI_Waitsome : MPI_Testsome)(count, requests.data(), &found, indices.data(),
                                               some.data());
    }
    EXPECT(found >= 0);
    for (int i = 0; i < found; ++i) statuses.at(indices[i]) = some[i];
    done += found;
  }
  return statuses;
}

void Step::complete(MPI_Request& request) {
  std::vector<MPI_Request> one{request};
  complete(one, true);
  request = one[0];
}

}  // namespace test
