// Implements fid_cq: reading entries in each format, blocking reads, and error entries.
#include "fi/completion_queue.hpp"

#include <sched.h>

#include <algorithm>

#include "fi/capabilities.hpp"

namespace xe::fi {
namespace {

template <class Entry>
[[gnu::always_inline]] inline ssize_t take_entries(rdm::CompletionQueue& cq, void* buffer,
                                                   size_t count, fi_addr_t* sources) {
  const size_t ready = cq.ready();
  if (ready == 0) return cq.error_is_next() ? -FI_EAVAIL : -FI_EAGAIN;
  count = std::min(count, ready);
  if (sources != nullptr) {
    cq.look(count, [&](const rdm::Cqe& cqe) { *sources++ = cqe.source; });
  }
  auto* entry = static_cast<Entry*>(buffer);
  cq.look(count, [&](const rdm::Cqe& cqe) { std::memcpy(entry++, &cqe.entry, sizeof(Entry)); });
  cq.drop(count);
  return static_cast<ssize_t>(count);
}

template <class Entry>
[[gnu::always_inline]] inline ssize_t poll(fid_cq* handle, void* buffer, size_t count,
                                           fi_addr_t* sources) {
  auto& queue = static_cast<CompletionQueue&>(*handle);
  Domain& domain = *queue.domain;
  bool yields = false;
  {
    const Domain::Lock lock(domain);
    // Entries that are already queued are returned without polling. Every so often it polls anyway,
    // so that a steady supply of entries cannot starve the network.
    constexpr unsigned kReadsBetweenPolls = 32;
    if (queue.cq.ready() < std::max<size_t>(count, 1) || ++queue.reads % kReadsBetweenPolls == 0) {
      domain.progress();
    }
    const ssize_t result = take_entries<Entry>(queue.cq, buffer, count, sources);
    if (result != -FI_EAGAIN) return result;
    yields = domain.should_yield();
  }
  const auto hook = idle_hook.load(std::memory_order_relaxed);
  if (hook != nullptr && hook()) return -FI_EAGAIN;
  if (yields) ::sched_yield();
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
  ssize_t result = -FI_EAGAIN;
  queue.domain->wait_until(queue.wait, timeout, [&] {
    result = take_entries<Entry>(queue.cq, buffer, count, sources);
    return result != -FI_EAGAIN || queue.signalled.exchange(false);
  });
  return result;
}

template <class Entry>
ssize_t blocking_read(fid_cq* handle, void* buffer, size_t count, const void* condition,
                      int timeout) {
  return blocking_read_from<Entry>(handle, buffer, count, nullptr, condition, timeout);
}

// Implements fi_cq_readerr. The cause is returned as a string in err_data, cut to fit the
// application's buffer if it supplies one.
ssize_t read_error(fid_cq* handle, fi_cq_err_entry* entry, uint64_t /*flags*/) {
  auto& queue = static_cast<CompletionQueue&>(*handle);
  const Domain::Lock lock(*queue.domain);
  if (!queue.cq.error_is_next()) return -FI_EAGAIN;
  rdm::ErrorCqe failure = queue.cq.pop_error();
  std::memcpy(entry, &failure.cqe.entry, sizeof failure.cqe.entry);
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
    std::memcpy(&entry->err_data_size + 1, &failure.cqe.source, sizeof(fi_addr_t));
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

constinit fi_ops object_ops{sizeof(fi_ops), kNoThrow<close_object<CompletionQueue>>,
                            kUnsupported,   kNoThrow<control>,
                            kUnsupported,   nullptr,
                            kUnsupported};

template <class Entry>
constinit fi_ops_cq queue_ops{sizeof(fi_ops_cq),
                              kNoThrow<read<Entry>>,
                              kNoThrow<read_from<Entry>>,
                              kNoThrow<read_error>,
                              kNoThrow<blocking_read<Entry>>,
                              kNoThrow<blocking_read_from<Entry>>,
                              kNoThrow<signal>,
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
  // The requested size is ignored. The queue grows when it must, and a small one stays in the CPU's
  // cache.
  constexpr size_t kFirstCapacity = 128;
  auto queue = std::make_unique<CompletionQueue>(static_cast<Domain&>(*domain), kFirstCapacity);
  if (const auto opened = queue->wait.open(attr->wait_obj); !opened)
    return log_and_return(opened.error());
  queue->ops = ops_for(attr->format);
  return release_to_caller(std::move(queue), FI_CLASS_CQ, object_ops, context, out);
}

}  // namespace xe::fi
