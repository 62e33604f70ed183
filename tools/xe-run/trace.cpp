#include "xe-run/trace.hpp"

#include <filesystem>
#include <fstream>
#include <span>

#include "support/json.hpp"

namespace xe::run {
namespace {

using tools::Json;

std::string json_string(std::string_view text) { return Json(std::string(text)).dump(); }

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
                     json_string(name));

  std::vector<std::string> rows;
  for (const profile::Row& row : std::span(rank.rows).first(rank.row_count)) {
    rows.push_back(fmt::format(R"("name":{},"args":{{"memory":{},"path":{})",
                               json_string(row.call.view()), json_string(row.memory.view()),
                               json_string(row.path.view())));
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
                       microseconds(open.start - start), json_string(open.call.view()));
  }
  return {};
}

constexpr std::string_view kOpening = R"({"displayTimeUnit":"ns","traceEvents":[)";

Result<std::ofstream> open_trace(const std::string& path) {
  if (std::error_code missing; std::filesystem::is_regular_file(path, missing)) {
    std::string first(kOpening.size(), '\0');
    std::ifstream in(path);
    if (!in) return fail_call(path.c_str());
    first.resize(in.read(first.data(), std::ssize(first)).gcount());
    if (!kOpening.starts_with(first)) {
      return fail(EEXIST, "{} exists and is not a trace; --trace takes the name of its output",
                  path);
    }
  }
  std::ofstream out(path);
  if (!out) return fail_call(path.c_str());
  return out;
}

}  // namespace

Status clear_trace(const std::string& path) {
  const auto opened = open_trace(path);
  return opened ? Status() : fail(opened);
}

Status write_trace(const Job& job, const std::string& path) {
  for (const RankRecord& rank : job.ranks) {
    if (rank.traces == 0) return fail(FI_EINVAL, "{} did not run with --trace", rank.name());
  }
  auto opened = open_trace(path);
  if (!opened) return fail(opened);
  std::ofstream& out = *opened;
  out << kOpening;
  for (const RankRecord& rank : job.ranks) {
    out << (&rank == job.ranks.data() ? "\n" : ",\n");
    if (auto written = write_rank(out, rank, job.start); !written) return written;
  }
  out << "\n]}\n" << std::flush;
  if (!out) return fail_call(path.c_str());
  return {};
}

}  // namespace xe::run
