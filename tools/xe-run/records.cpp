#include "xe-run/records.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "support/environment.hpp"

namespace xe::run {
namespace {

namespace fs = std::filesystem;
using profile::Event;
using profile::Record;

fs::path path_of(const std::string& folder, size_t rank) {
  return fs::path(folder) / fmt::format("rank-{}", rank);
}

Result<RankRecord> read_record(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return fail_call(path.c_str());
  RankRecord record;
  file.read(reinterpret_cast<char*>(static_cast<Record*>(&record)), sizeof(Record));
  const bool is_record = record.magic.view() == Record::kMagic;
  if (is_record && record.version != Record::kVersion) {
    return fail(FI_EINVAL, "{} has version {}, which a later release wrote", path, record.version);
  }
  if (!file || !is_record || record.row_count > record.rows.size() ||
      record.staging_count > record.stagings.size() || record.capacity > Record::kMaxEvents) {
    return fail(FI_EINVAL, "{} is not a whole profile record", path);
  }
  record.path = path;
  return record;
}

}  // namespace

bool RankRecord::is_in_finalize() const {
  return std::ranges::any_of(threads, [](const profile::CallInProgress& thread) {
    return thread.call.view() == "MPI_Finalize";
  });
}

std::string default_records_folder() {
  for (const char* name : {"SLURM_JOB_ID", "PBS_JOBID"}) {
    if (const std::string job = tools::variable(name); !job.empty()) return "xe-profile." + job;
  }
  return "xe-profile";
}

Result<NewRecord> create_record(const std::string& folder, uint32_t rank, bool traces) {
  if (std::error_code error; !fs::create_directories(folder, error) && error) {
    return fail(error.value(), "cannot make the folder {}: {}", folder, error.message());
  }
  Record record;
  record.rank = rank;
  record.traces = traces ? 1 : 0;
  ::gethostname(record.host.bytes.data(), record.host.bytes.size());

  // A rank of another job may still have the old file mapped.
  const std::string path = fs::absolute(path_of(folder, rank));
  ::unlink(path.c_str());
  UniqueFd file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) return fail_call(path.c_str());
  const ssize_t written = ::write(file.get(), &record, sizeof record);
  if (written != sizeof record) return fail_call(path.c_str(), written < 0 ? errno : ENOSPC);
  return NewRecord{path, std::move(file)};
}

// An earlier and larger job may have left records too, so rank 0 says how many there are. If it
// cannot, they go up to the first gap.
Result<Job> read_job(const std::string& folder) {
  Job job{.ranks = {}, .size = 1, .start = UINT64_MAX};
  bool size_is_known = false;
  for (size_t rank = 0; rank < job.size; ++rank) {
    if (rank != 0 && !fs::exists(path_of(folder, rank))) continue;
    auto record = read_record(path_of(folder, rank));
    if (!record) return fail(record);
    if (rank == 0 && record->ranks != 0) {
      job.size = record->ranks;
      size_is_known = true;
    }
    if (!size_is_known && fs::exists(path_of(folder, rank + 1))) ++job.size;
    if (record->first_start == 0) continue;
    job.start = std::min(job.start, record->first_start);
    job.ranks.push_back(std::move(*record));
  }
  return job;
}

Result<std::vector<Event>> read_events(const RankRecord& record) {
  std::vector<Event> events(std::min(record.events, record.capacity));
  std::ifstream file(record.path, std::ios::binary);
  file.seekg(sizeof(Record));
  file.read(reinterpret_cast<char*>(events.data()), events.size() * sizeof(Event));
  if (!file) return fail(FI_EINVAL, "{} lacks some of its events", record.path);
  if (events.empty()) return events;
  std::rotate(events.begin(), events.begin() + record.events % events.size(), events.end());
  // A rank that is still running may have written newer events than its copied rows explain.
  std::erase_if(events, [&](const Event& event) {
    return event.row >= record.row_count || event.start < record.first_start;
  });
  return events;
}

}  // namespace xe::run
