#include "request/completion.hpp"

#include <algorithm>

#include "request/tracker.hpp"
#include "runtime/progress.hpp"

#if XE_MPI_4_1
#define XE_LOOK(call) call
#else
#define XE_LOOK(call) MPI_ERR_INTERN
#endif

namespace xe::glue {
namespace {

// Hands a finished operation to the application, and returns its error code.
int report(Mode mode, Operation& operation, MPI_Request& handle, MPI_Status* status) {
  if (status != MPI_STATUS_IGNORE) {
    operation.status.MPI_ERROR = status->MPI_ERROR;
    *status = operation.status;
  }
  const int code = operation.error;
  if (mode != Mode::look) {
    operation.active = false;
    if (!operation.persistent) untrack(handle);
  }
  return code;
}

void advance_operations() {
  poll_engine();
  progress();
}

bool has_finished(const Tracked& one) {
  return one.operation->may_be_complete() && one.operation->poll();
}

// An array of requests, split into the glue's active operations and MPI's view of it, in which the
// glue's are null.
class Batch {
 public:
  Batch(Mode mode, int count, const MPI_Request* requests, bool arguments_given)
      : mode_(mode), handles_(const_cast<MPI_Request*>(requests)) {
    if (count <= 0 || requests == nullptr || !arguments_given) return;
    ours = operations_of({requests, size_t(count)});
    if (ours.empty()) return;
    masked_.assign(requests, requests + count);
    for (const Tracked& one : ours) masked_[one.index] = MPI_REQUEST_NULL;
    original_ = masked_;
    std::erase_if(ours, [](const Tracked& one) { return !one.operation->active; });
  }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() {
    for (size_t i = 0; i < masked_.size(); ++i) {
      if (masked_[i] != original_[i]) handles_[i] = masked_[i];
    }
    poll_detached();
  }

  MPI_Request* native() { return masked_.empty() ? handles_ : masked_.data(); }

  // Advances MPI's own requests, some of which move only when they are tested. Unless one has
  // failed this completes none, since the glue's handles among them never complete.
  int advance_native(int count, MPI_Status* statuses) {
    int done = 0;
    return mode_ != Mode::look
               ? PMPI_Testall(count, handles_, &done, statuses)
               : XE_LOOK(PMPI_Request_get_status_all(count, handles_, &done, statuses));
  }

  int report_one(const Tracked& one, MPI_Status* status) {
    return report(mode_, *one.operation, handles_[one.index], status);
  }

  // As statuses[slot], in a call that has filled `filled` statuses and would return `code`.
  int report_among(const Tracked& one, MPI_Status* statuses, int slot, int filled, int code) {
    const bool wanted = statuses != MPI_STATUSES_IGNORE;
    const int error = report_one(one, wanted ? &statuses[slot] : MPI_STATUS_IGNORE);
    if (error != MPI_SUCCESS && code == MPI_SUCCESS) {
      code = MPI_ERR_IN_STATUS;
      for (int i = 0; wanted && i < filled; ++i) statuses[i].MPI_ERROR = MPI_SUCCESS;
    }
    if (wanted && code != MPI_SUCCESS) statuses[slot].MPI_ERROR = error;
    return code;
  }

  std::vector<Tracked> ours;

 private:
  Mode mode_;
  MPI_Request* handles_;
  std::vector<MPI_Request> masked_;
  std::vector<MPI_Request> original_;
};

}  // namespace

int complete_one(Mode mode, MPI_Request* request, int* flag, MPI_Status* status) {
  const bool given = request != nullptr && (mode == Mode::wait || flag != nullptr);
  Operation* operation = given ? operation_of(*request) : nullptr;
  int code = MPI_SUCCESS;
  if (operation && operation->active) {
    if (mode == Mode::wait) operation->wait();
    const bool done = operation->poll();
    if (flag != nullptr) *flag = done ? 1 : 0;
    if (done) code = report(mode, *operation, *request, status);
  } else {
    MPI_Request inactive = MPI_REQUEST_NULL;
    MPI_Request* native = operation ? &inactive : request;
    code = mode == Mode::wait   ? PMPI_Wait(native, status)
           : mode == Mode::test ? PMPI_Test(native, flag, status)
                                : PMPI_Request_get_status(*native, flag, status);
  }
  poll_detached();
  return code;
}

int complete_all(Mode mode, int count, const MPI_Request* requests, int* flag,
                 MPI_Status* statuses) {
  return guarded({"MPI_Waitall", {}}, [&] {
    Batch batch(mode, count, requests, mode == Mode::wait || flag != nullptr);
    // While MPI waits, all of the glue's operations advance except those on files.
    auto pending = batch.ours;
    std::erase_if(pending, [&](const Tracked& one) {
      return (mode == Mode::wait && !one.operation->site.owner.is_file()) || has_finished(one);
    });
    while (!pending.empty()) {
      poll_engine();
      if (const int code = batch.advance_native(count, statuses); code != MPI_SUCCESS) return code;
      std::erase_if(pending, has_finished);
      if (!pending.empty() && mode != Mode::wait) {
        *flag = 0;
        return MPI_SUCCESS;
      }
    }
    int code = mode == Mode::wait ? PMPI_Waitall(count, batch.native(), statuses)
               : mode == Mode::test
                   ? PMPI_Testall(count, batch.native(), flag, statuses)
                   : XE_LOOK(PMPI_Request_get_status_all(count, batch.native(), flag, statuses));
    if (mode != Mode::wait && code == MPI_SUCCESS && *flag == 0) return code;
    for (const Tracked& one : batch.ours) {
      one.operation->wait();
      code = batch.report_among(one, statuses, one.index, count, code);
    }
    return code;
  });
}

int complete_any(Mode mode, int count, const MPI_Request* requests, int* index, int* flag,
                 MPI_Status* status) {
  return guarded({"MPI_Waitany", {}}, [&] {
    Batch batch(mode, count, requests, index != nullptr && (mode == Mode::wait || flag != nullptr));
    int own_flag = 0;
    if (mode == Mode::wait) {
      if (batch.ours.empty()) return PMPI_Waitany(count, batch.native(), index, status);
      flag = &own_flag;
    }
    for (;;) {
      for (const Tracked& one : batch.ours) {
        if (!has_finished(one)) continue;
        *index = one.index;
        *flag = 1;
        return batch.report_one(one, status);
      }
      const int code =
          mode != Mode::look
              ? PMPI_Testany(count, batch.native(), index, flag, status)
              : XE_LOOK(PMPI_Request_get_status_any(count, batch.native(), index, flag, status));
      if (code != MPI_SUCCESS || batch.ours.empty()) return code;
      if (*index == MPI_UNDEFINED) *flag = 0;
      if (*flag == 0) advance_operations();
      if (*flag != 0 || mode != Mode::wait) return code;
    }
  });
}

int complete_some(Mode mode, int count, const MPI_Request* requests, int* done, int* indices,
                  MPI_Status* statuses) {
  return guarded({"MPI_Waitsome", {}}, [&] {
    Batch batch(mode, count, requests, done != nullptr && indices != nullptr);
    if (mode == Mode::wait && batch.ours.empty()) {
      return PMPI_Waitsome(count, batch.native(), done, indices, statuses);
    }
    for (;;) {
      int code = mode != Mode::look ? PMPI_Testsome(count, batch.native(), done, indices, statuses)
                                    : XE_LOOK(PMPI_Request_get_status_some(
                                          count, batch.native(), done, indices, statuses));
      if (batch.ours.empty() || (code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS)) return code;
      if (*done == MPI_UNDEFINED) *done = 0;
      for (const Tracked& one : batch.ours) {
        if (!has_finished(one)) continue;
        code = batch.report_among(one, statuses, *done, *done, code);
        indices[(*done)++] = one.index;
      }
      if (*done == 0) advance_operations();
      if (*done != 0 || mode != Mode::wait) return code;
    }
  });
}

int start(MPI_Request* request) {
  Operation* operation = operation_of(*request);
  if (!operation) return PMPI_Start(request);
  if (operation->active) {
    return raise({"MPI_Start", operation->site.owner},
                 {EBADR, "the request is active, or is not persistent"});
  }
  return operation->start([&] { return PMPI_Start(&operation->request); });
}

int start_all(int count, MPI_Request* requests) {
  const auto is_ours = [](MPI_Request request) { return operation_of(request) != nullptr; };
  if (std::none_of(requests, requests + count, is_ours)) return PMPI_Startall(count, requests);
  for (int i = 0; i < count; ++i) {
    if (const int code = start(&requests[i]); code != MPI_SUCCESS) return code;
  }
  return MPI_SUCCESS;
}

int cancel(MPI_Request* request) {
  Operation* operation = operation_of(*request);
  if (!operation) return PMPI_Cancel(request);
  const int code = operation->cancel();
  // A cancelled send to this rank must take its data back before a later one is received.
  if (code == MPI_SUCCESS && operation->active) operation->poll();
  return code;
}

int free_request(MPI_Request* request) {
  Operation* operation = operation_of(*request);
  if (!operation) return PMPI_Request_free(request);
  const Site site = operation->site;
  return guarded(site, [&] {
    if (operation->active && !operation->poll()) detach(operation->shared_from_this());
    untrack(*request);
    return MPI_SUCCESS;
  });
}

#if XE_MPICH_4_3
int is_complete(MPI_Request request) {
  Operation* operation = operation_of(request);
  if (operation == nullptr) return PMPIX_Request_is_complete(request);
  return !operation->active || has_finished({0, operation}) ? 1 : 0;
}
#endif

}  // namespace xe::glue
