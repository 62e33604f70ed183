#include "request/deferred.hpp"

#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

struct Entry {
  int rank;
  std::shared_ptr<Operation> operation;
};

// An entry stays until it is concluded, so that every thread's flush waits for that.
class Deferred {
 public:
  void add(Entry entry) {
    const std::lock_guard lock(mutex_);
    entries_.push_back(std::move(entry));
    deferred_count = entries_.size();
  }

  std::vector<Entry> covered_by(const Owner& owner, int rank) {
    std::vector<Entry> covered;
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.operation->site.owner == owner && (rank == kEveryRank || rank == entry.rank)) {
        covered.push_back(entry);
      }
    }
    return covered;
  }

  void forget_concluded() {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) { return entry.operation->concluded(); });
    deferred_count = entries_.size();
  }

 private:
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace

void defer(Call& call, int rank) {
  if (!call.has_steps()) return;
  // Those with a request may be completed by it alone.
  if (!call.is_blocking()) process_wide<Deferred>().forget_concluded();
  call.operation().outlives_call = true;
  call.operation().posted = [rank](Operation& operation) {
    process_wide<Deferred>().add({rank, operation.shared_from_this()});
  };
}

void conclude_deferred(Call& call, int rank) {
  call.after([covered = process_wide<Deferred>().covered_by(call.site().owner, rank)](auto&) {
    int code = MPI_SUCCESS;
    for (const Entry& entry : covered) {
      const int result = entry.operation->conclude();
      if (code == MPI_SUCCESS) code = result;
    }
    process_wide<Deferred>().forget_concluded();
    require(code);
  });
}

}  // namespace xe::glue
