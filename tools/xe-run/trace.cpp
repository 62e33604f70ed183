#include "xe-run/trace.hpp"

#include <fstream>
#include <span>

#include "support/json.hpp"

namespace xe::run {
namespace {

using tools::Json;

std::string quoted(std::string_view text) { return Json(std::string(text)).dump(); }

double microseconds(uint64_t nanoseconds) { return double(nanoseconds) / 1e3; }

// A job has millions of events, so each row's texts are quoted once, and the events are streamed.
// Process 0 and thread 0 mean the kernel to Perfetto, so the numbers start from 1, and each thread
// of the job has its own.
Status write_rank(std::ostream& out, const RankRecord& rank, uint64_t start) {
  const auto events = read_events(rank);
  if (!events) return fail(events);
  const uint64_t pid = uint64_t{rank.rank} + 1;
  const auto tid = [&](size_t thread) { return pid * 1000 + thread % 1000; };
  std::string name = rank.name();
  if (rank.events > rank.capacity) {
    name += fmt::format(" (the last {} of {} calls)", rank.capacity, rank.events);
  }
  out << fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", pid,
                     quoted(name));

  std::vector<std::string> rows;
  for (const profile::Row& row : std::span(rank.rows).first(rank.row_count)) {
    rows.push_back(fmt::format(R"("name":{},"args":{{"memory":{},"path":{})",
                               quoted(row.call.view()), quoted(row.memory.view()),
                               quoted(row.path.view())));
  }
  for (const profile::Event& event : *events) {
    out << ",\n"
        << fmt::format(R"({{"ph":"X","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},{},"bytes":{}}}}})",
                       pid, tid(event.thread), microseconds(event.start - start),
                       microseconds(event.nanoseconds), rows[event.row], event.bytes);
  }
  // A call that never returned begins and has no end.
  for (size_t thread = 0; thread < rank.threads.size(); ++thread) {
    const profile::CallInProgress& open = rank.threads[thread];
    if (open.call.view().empty()) continue;
    out << ",\n"
        << fmt::format(R"({{"ph":"B","pid":{},"tid":{},"ts":{:.3f},"name":{}}})", pid, tid(thread),
                       microseconds(open.start - start), quoted(open.call.view()));
  }
  return {};
}

}  // namespace

Status write_trace(const Job& job, const std::string& path) {
  for (const RankRecord& rank : job.ranks) {
    if (rank.traces == 0) return fail(FI_EINVAL, "{} did not run with --trace", rank.name());
  }
  std::ofstream out(path);
  if (!out) return fail_call(path.c_str());
  out << R"({"displayTimeUnit":"ns","traceEvents":[)";
  for (const RankRecord& rank : job.ranks) {
    out << (&rank == job.ranks.data() ? "\n" : ",\n");
    if (auto written = write_rank(out, rank, job.start); !written) return written;
  }
  out << "\n]}\n" << std::flush;
  if (!out) return fail_call(path.c_str());
  return {};
}

}  // namespace xe::run
