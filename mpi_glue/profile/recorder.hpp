// Adds calls and staged bytes to this rank's record. Any thread may use it.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "common/profile_record.hpp"
#include "common/unique_fd.hpp"

namespace xe::profile {

// A call that has returned. The texts last as long as the process.
struct FinishedCall {
  const char* name;
  const char* memory;
  uint64_t bytes;
  uint64_t start;
  uint64_t end;
  PathBytes before;  // The provider's counters.
  PathBytes after;
};

// It lives as long as the process.
class Recorder {
 public:
  // Null if xe-run has given this process no record, or another process has claimed it.
  static Recorder* get();
  Recorder(UniqueFd file, Record& record);

  // The time of day, on a clock that is never set.
  uint64_t now() const;

  void enter(const char* call, uint64_t start);
  void leave(const FinishedCall& call);
  // `call` is empty on a thread that is in none.
  void add_staging(const char* call, std::string_view reason, uint64_t bytes);
  void set_ranks(uint32_t ranks) { record_.ranks = ranks; }
  void set_finalized() { record_.finalized = 1; }

  // Lets other hosts see the record as it is now.
  void flush();
  // Has the reporter print, and waits for it. A launcher may kill what outlives the ranks.
  void await_report();

 private:
  uint32_t row_for(const char* call, const char* memory, const char* path);
  void add_event(const Event& event);

  UniqueFd file_;
  Record& record_;
  uint64_t clock_offset_;
  std::mutex mutex_;
  std::map<std::tuple<const char*, const char*, const char*>, uint32_t> rows_;
};

}  // namespace xe::profile
