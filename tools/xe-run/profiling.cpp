#include "xe-run/profiling.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <thread>

#include "common/launcher.hpp"
#include "support/command_line.hpp"
#include "support/environment.hpp"
#include "xe-run/profile_table.hpp"
#include "xe-run/trace.hpp"
#include "xe-run/watcher.hpp"

namespace xe::run {
namespace {

using profile::Record;

// Other ranks may leave MPI_Finalize a moment after rank 0 has ended.
void let_ranks_finish(const std::string& folder) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 1s;
  for (; std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(25ms)) {
    const auto job = read_job(folder);
    if (!job || std::ranges::none_of(job->ranks, &RankRecord::is_in_finalize)) return;
  }
}

Status start_reporter(const Profiling& wanted, int record) {
  // A bad name is better refused now than after the job.
  if (!wanted.trace.empty()) {
    if (auto cleared = clear_trace(wanted.trace); !cleared) return cleared;
  }
  const auto rank_is_exiting = [&] {
    decltype(Record::exiting) exiting = 0;
    return ::pread(record, &exiting, sizeof exiting, offsetof(Record, exiting)) > 0 && exiting != 0;
  };
  const auto report_or_complain = [&] {
    let_ranks_finish(wanted.folder);
    if (const Status done = report(wanted, stderr); !done)
      tools::complain("xe-run", done.error().cause);
  };
  const auto reporter = start_watcher(record, rank_is_exiting, report_or_complain);
  if (!reporter) return fail(reporter);
  if (::pwrite(record, &*reporter, sizeof *reporter, offsetof(Record, reporter)) < 0) {
    return fail_call("writing the profile record");
  }
  return {};
}

}  // namespace

Status start_recording(const Profiling& wanted) {
  const auto rank = world_rank();
  if (!rank) return fail(rank);
  const auto record = create_record(wanted.folder, rank->value_or(0), !wanted.trace.empty());
  if (!record) return fail(record);
  tools::set_variable(profile::kRecordVariable, record->path);
  return rank->value_or(0) == 0 ? start_reporter(wanted, record->file.get()) : Status();
}

Status report(const Profiling& wanted, std::FILE* out) {
  const auto job = read_job(wanted.folder);
  if (!job) return fail(job);
  if (wanted.table) std::fputs(profile_table(*job).c_str(), out);
  return wanted.trace.empty() ? Status() : write_trace(*job, wanted.trace);
}

}  // namespace xe::run
