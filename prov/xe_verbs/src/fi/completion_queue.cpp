#include "fi/completion_queue.hpp"

#include <sched.h>

#include <algorithm>

#include "fi/capabilities.hpp"

namespace xe::fi {
namespace {

template <class Entry>
[[gnu::always_inline]] inline ssize_t take_entries(rdm::CompletionQueue& reports, void* buffer,
                                                   size_t count, fi_addr_t* sources) {
  const size_t ready = reports.ready();
  if (ready == 0) return reports.failure_is_next() ? -FI_EAVAIL : -FI_EAGAIN;
  count = std::min(count, ready);
  if (sources != nullptr) {
    reports.look(count, [&](const rdm::Report& report) { *sources++ = report.source; });
  }
  auto* entry = static_cast<Entry*>(buffer);
  reports.look(count, [&](const rdm::Report& report) {
    std::memcpy(entry++, &report.entry, sizeof(Entry));
  });
  reports.drop(count);
  return static_cast<ssize_t>(count);
}

template <class Entry>
[[gnu::always_inline]] inline ssize_t poll(fid_cq* handle, void* buffer, size_t count,
                                           fi_addr_t* sources) {
  auto& queue = static_cast<CompletionQueue&>(*handle);
  Domain& domain = *queue.domain;
  {
    const Domain::Lock lock(domain);
    // Entries in hand are handed over first, but a steady supply must not starve the network.
    constexpr unsigned kReadsBetweenPolls = 32;
    if (queue.reports.ready() < std::max<size_t>(count, 1) ||
        ++queue.reads % kReadsBetweenPolls == 0) {
      domain.progress();
    }
    const ssize_t answer = take_entries<Entry>(queue.reports, buffer, count, sources);
    if (answer != -FI_EAGAIN || !domain.should_yield()) return answer;
  }
  ::sched_yield();
  return -FI_EAGAIN;
}

template <class Entry>
ssize_t read(fid_cq* handle, void* buffer, size_t count) {
  return poll<Entry>(handle, buffer, count, nullptr);
}

template <class Entry>
ssize_t read_from(fid_cq* handle, void* buffer, size_t count, fi_addr_t* sources) {
  return poll<Entry>(handle, buffer, count, sources);
}

template <class Entry>
ssize_t blocking_read_from(fid_cq* handle, void* buffer, size_t count, fi_addr_t* sources,
                           const void* /*condition*/, int timeout) {
  auto& queue = static_cast<CompletionQueue&>(*handle);
  ssize_t answer = -FI_EAGAIN;
  queue.domain->wait_until(queue.wait, timeout, [&] {
    answer = take_entries<Entry>(queue.reports, buffer, count, sources);
    return answer != -FI_EAGAIN || queue.signalled.exchange(false);
  });
  return answer;
}

template <class Entry>
ssize_t blocking_read(fid_cq* handle, void* buffer, size_t count, const void* condition,
                      int timeout) {
  return blocking_read_from<Entry>(handle, buffer, count, nullptr, condition, timeout);
}

// The cause travels as err_data: a string, cut to the application's buffer if it brings one.
ssize_t read_error(fid_cq* handle, fi_cq_err_entry* entry, uint64_t /*flags*/) {
  auto& queue = static_cast<CompletionQueue&>(*handle);
  const Domain::Lock lock(*queue.domain);
  if (!queue.reports.failure_is_next()) return -FI_EAGAIN;
  rdm::FailureReport failure = queue.reports.pop_failure();
  std::memcpy(entry, &failure.report.entry, sizeof failure.report.entry);
  entry->olen = failure.overflow;
  entry->err = entry->prov_errno = failure.error.code;
  char* lent = queue.last_cause.data();
  copy_text(failure.error.cause.c_str(), lent, queue.last_cause.size());

  const uint32_t version = queue.domain->api_version();
  if (version < FI_VERSION(1, 5)) {
    entry->err_data = lent;
    return 1;
  }
  // A program that reuses its entry hands our own buffer back.
  if (entry->err_data == nullptr || entry->err_data_size == 0 || entry->err_data == lent) {
    entry->err_data = lent;
  } else {
    copy_text(lent, static_cast<char*>(entry->err_data), entry->err_data_size);
  }
  entry->err_data_size = std::strlen(static_cast<char*>(entry->err_data)) + 1;
  if (version >= kApi1_20) {
    std::memcpy(&entry->err_data_size + 1, &failure.report.source, sizeof(fi_addr_t));
  }
  return 1;
}

int signal(fid_cq* handle) {
  auto& queue = static_cast<CompletionQueue&>(*handle);
  queue.signalled = true;
  queue.wait.wake();
  return 0;
}

const char* describe_error(fid_cq* /*queue*/, int number, const void* data, char* buffer,
                           size_t size) {
  const auto* cause = static_cast<const char*>(data);
  return copy_text(cause != nullptr && *cause != '\0' ? cause : fi_strerror(number), buffer, size);
}

int control(fid* handle, int command, void* argument) {
  return object_of<CompletionQueue>(handle).wait.control(command, argument);
}

constinit fi_ops object_ops{sizeof(fi_ops), kGuarded<close_object<CompletionQueue>>,
                            kUnsupported,   kGuarded<control>,
                            kUnsupported,   nullptr,
                            kUnsupported};

template <class Entry>
constinit fi_ops_cq queue_ops{sizeof(fi_ops_cq),
                              kGuarded<read<Entry>>,
                              kGuarded<read_from<Entry>>,
                              kGuarded<read_error>,
                              kGuarded<blocking_read<Entry>>,
                              kGuarded<blocking_read_from<Entry>>,
                              kGuarded<signal>,
                              describe_error};

fi_ops_cq* ops_for(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_UNSPEC:
    case FI_CQ_FORMAT_CONTEXT:
      return &queue_ops<fi_cq_entry>;
    case FI_CQ_FORMAT_MSG:
      return &queue_ops<fi_cq_msg_entry>;
    case FI_CQ_FORMAT_DATA:
      return &queue_ops<fi_cq_data_entry>;
    case FI_CQ_FORMAT_TAGGED:
      return &queue_ops<fi_cq_tagged_entry>;
  }
  return nullptr;
}

}  // namespace

int CompletionQueue::try_wait() {
  const Domain::Lock lock(*domain);
  return domain->prepare_to_sleep(wait) && !has_entry() ? 0 : -FI_EAGAIN;
}

int open_completion_queue(fid_domain* domain, fi_cq_attr* attr, fid_cq** out, void* context) {
  if (attr == nullptr || ops_for(attr->format) == nullptr) return -FI_EINVAL;
  if (attr->flags & ~FI_AFFINITY) return -FI_EBADFLAGS;
  // It grows when it must; a small one stays in the cache.
  constexpr size_t kFirstCapacity = 128;
  auto queue = std::make_unique<CompletionQueue>(static_cast<Domain&>(*domain), kFirstCapacity);
  if (const auto opened = queue->wait.open(attr->wait_obj); !opened)
    return log_and_return(opened.error());
  queue->ops = ops_for(attr->format);
  return hand_over(std::move(queue), FI_CLASS_CQ, object_ops, context, out);
}

}  // namespace xe::fi
