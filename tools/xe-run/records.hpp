// The folder of a job's profile records, which has a file for each rank.
#pragma once

#include <string>
#include <vector>

#include "common/error.hpp"
#include "common/profile_record.hpp"
#include "common/unique_fd.hpp"

namespace xe::run {

// In the working directory. It differs between the jobs of a batch system.
std::string default_records_folder();

struct NewRecord {
  std::string path;  // It is absolute.
  UniqueFd file;
};

// Replaces the record that an earlier job's rank of that number has left.
Result<NewRecord> create_record(const std::string& folder, uint32_t rank, bool traces);

// A copy of a record, whose counts are within its arrays.
struct RankRecord : profile::Record {
  std::string path;

  // Such as "rank 3 on node1".
  std::string name() const { return fmt::format("rank {} on {}", rank, host.view()); }
  bool is_in_finalize() const;
};

struct Job {
  std::vector<RankRecord> ranks;  // Those that have made an MPI call, in order.
  size_t size = 0;                // How many there should be.
  uint64_t start = 0;
};

Result<Job> read_job(const std::string& folder);

// Those that the ring still holds, oldest first.
Result<std::vector<profile::Event>> read_events(const RankRecord& record);

}  // namespace xe::run
