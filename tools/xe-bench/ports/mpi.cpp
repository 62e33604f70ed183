// Implements Team and Port over MPI. MPI's default error handler ends the job, so no result is
// checked.
#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "common/launcher.hpp"
#include "harness/team.hpp"
#include "ports/open.hpp"
#include "support/command_line.hpp"

namespace xe::bench {
namespace {

int ask_world(int (*question)(MPI_Comm, int*)) {
  int answer = 0;
  question(MPI_COMM_WORLD, &answer);
  return answer;
}

// The glue is recognized by a symbol, because its file goes by more than one name.
bool glue_loaded() { return ::dlsym(RTLD_DEFAULT, "xe_mpi_bfloat16") != nullptr; }

class MpiTeam : public Team {
 public:
  MpiTeam()
      : Team(ask_world(MPI_Comm_rank), ask_world(MPI_Comm_size),
             static_cast<int>(or_throw(xe::local_rank()).value_or(ask_world(MPI_Comm_rank)))) {}

  std::vector<std::string> gather(const std::string& mine) override {
    const int length = static_cast<int>(mine.size());
    std::vector<int> lengths(size);
    MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD);
    const int slot = *std::max_element(lengths.begin(), lengths.end());
    std::string padded = mine;
    padded.resize(slot);
    std::string slots(padded.size() * size, '\0');
    MPI_Allgather(padded.data(), slot, MPI_BYTE, slots.data(), slot, MPI_BYTE, MPI_COMM_WORLD);
    std::vector<std::string> all(size);
    for (int i = 0; i < size; ++i) all[i] = slots.substr(padded.size() * i, lengths[i]);
    return all;
  }
};

class MpiPort final : public Port {
 public:
  explicit MpiPort(const PortSetup& setup) : setup_(setup) {}

  std::string description() const override { return describe_mpi(); }
  std::string address() override { return std::to_string(ask_world(MPI_Comm_rank)); }
  void connect(const std::string& address) override { peer_ = std::stoi(address); }

  size_t send(size_t size, size_t count) override {
    const int bytes = static_cast<int>(size);
    if (setup_.use == PortSetup::ping_pong) {
      MPI_Send(setup_.send_buffer, bytes, MPI_BYTE, peer_, 0, MPI_COMM_WORLD);
      return 1;
    }
    for (size_t i = 0; i < count; ++i) {
      MPI_Isend(place(setup_.send_buffer, i, size), bytes, MPI_BYTE, peer_, 0, MPI_COMM_WORLD,
                &requests_[used_++]);
    }
    return count;
  }

  size_t receive(size_t size, size_t count) override {
    const int bytes = static_cast<int>(size);
    void* const buffer = setup_.receive_buffer;
    if (setup_.use == PortSetup::ping_pong) {
      MPI_Recv(buffer, bytes, MPI_BYTE, peer_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      return 1;
    }
    for (size_t i = 0; i < count; ++i) {
      MPI_Irecv(place(buffer, i, size), bytes, MPI_BYTE, peer_, 0, MPI_COMM_WORLD,
                &requests_[used_++]);
    }
    return count;
  }

  size_t poll() override {
    if (used_ != 0) MPI_Waitall(std::exchange(used_, 0), requests_.data(), statuses_);
    return 0;
  }

 private:
  void* place(void* buffer, size_t index, size_t size) const {
    return static_cast<char*>(buffer) + (setup_.use == PortSetup::distinct ? index * size : 0);
  }

  PortSetup setup_;
  int peer_ = MPI_PROC_NULL;
  int used_ = 0;
  std::array<MPI_Request, 2 * kMaxWindow> requests_{};
  MPI_Status* statuses_ = MPI_STATUSES_IGNORE;  // As a literal, GCC takes it for an empty array.
};

}  // namespace

std::string describe_mpi() {
  // Room for any MPI of the same ABI: the library may not be the one that we were built with.
  std::array<char, 2 * MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::string name(text.data(), std::strcspn(text.data(), ",\n"));
  std::replace(name.begin(), name.end(), '\t', ' ');
  const auto both_blank = [](char left, char right) { return left == ' ' && right == ' '; };
  name.erase(std::unique(name.begin(), name.end(), both_blank), name.end());
  return glue_loaded() ? name + " with the glue" : name;
}

void check_mpi_takes(const Memory& memory) {
  if (memory.gpu() == nullptr || glue_loaded() || std::getenv("I_MPI_OFFLOAD") != nullptr) return;
  const auto query = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "MPIX_Query_ze_support"));
  if (query != nullptr && query() != 0) return;
  throw std::runtime_error("this MPI takes no GPU memory without the glue: run under xe-run");
}

std::unique_ptr<Port> open_mpi_port(const Memory& memory, const PortSetup& setup) {
  check_mpi_takes(memory);
  return std::make_unique<MpiPort>(setup);
}

int run_mpi_job(const Options& options, const Work& work) {
  MPI_Init(nullptr, nullptr);
  try {
    MpiTeam team;
    const int status = run_rank(options, team, work);
    MPI_Finalize();
    return status;
  } catch (const std::exception& error) {
    return MPI_Abort(MPI_COMM_WORLD, tools::complain(kTool, error.what()));
  }
}

}  // namespace xe::bench
