#include "strategy/self.hpp"

#include <algorithm>
#include <list>
#include <unordered_map>

#include "data/scratch.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/nodes.hpp"

namespace xe::glue {
namespace {

struct Parcel {
  int tag;
  size_t bytes;
  Scratch packed;
};
using ParcelPointer = std::shared_ptr<const Parcel>;

// Messages of one tag are matched in the order of sending, by receives in the order of posting. So
// a receive's parcel is the first of its tag, once the receives before it have taken theirs.
struct Mailbox {
  struct Posted {
    int tag;
    std::weak_ptr<Operation> operation;
  };

  // `receiver` is null for a call that blocks. Null if the message went round the glue.
  ParcelPointer find(int tag, const Operation* receiver) {
    std::vector<std::shared_ptr<Operation>> earlier;
    for (const Posted& one : posted) {
      auto operation = one.operation.lock();
      if (operation && operation.get() == receiver) break;
      if (operation && (one.tag == tag || one.tag == MPI_ANY_TAG)) earlier.push_back(operation);
    }
    for (const auto& operation : earlier) operation->poll();
    const auto found = std::find_if(parcels.begin(), parcels.end(),
                                    [&](const auto& parcel) { return parcel->tag == tag; });
    return found != parcels.end() ? *found : nullptr;
  }

  void remove(const ParcelPointer& parcel) {
    const auto found = std::find(parcels.begin(), parcels.end(), parcel);
    if (found != parcels.end()) parcels.erase(found);
  }

  int rank = 0;
  std::recursive_mutex mutex;  // Also that of the posted operations.
  std::list<ParcelPointer> parcels;
  std::list<Posted> posted;
};

std::shared_ptr<Mailbox> mailbox_of(MPI_Comm comm) {
  if (auto mailbox = CommAttribute<Mailbox>::find(comm)) return mailbox;
  auto mailbox = std::make_shared<Mailbox>();
  mailbox->rank = rank_in(comm);
  return CommAttribute<Mailbox>::attach(comm, mailbox);
}

// The mailbox's mutex is then held while the call's steps after run.
std::shared_ptr<Mailbox> join_mailbox(Call& call, MPI_Comm comm) {
  auto mailbox = mailbox_of(comm);
  call.operation().shared_mutex = {mailbox, &mailbox->mutex};
  return mailbox;
}

// Parcels that a matched probe has taken.
struct Matched {
  struct Entry {
    ParcelPointer parcel;
    Owner owner;
  };
  std::mutex mutex;
  std::unordered_map<MPI_Message, Entry> entries;
};

void deliver(const Parcel& parcel, const Data& data, MPI_Status& status) {
  const size_t bytes = std::min(parcel.bytes, data.bytes());
  unpack(parcel.packed.part({0, bytes}), data);
  require(PMPI_Status_set_elements_x(&status, MPI_BYTE, bytes));
  if (bytes < parcel.bytes) {
    refuse(FI_ETRUNC, "message truncated: {} bytes were sent to a buffer of {}", parcel.bytes,
           bytes);
  }
}

}  // namespace

bool is_self(int peer, MPI_Comm comm) {
  return comm != MPI_COMM_NULL && peer == rank_in(comm) && !is_inter(comm);
}

bool may_be_self(int source, MPI_Comm comm) {
  return source == MPI_ANY_SOURCE ? comm != MPI_COMM_NULL && !is_inter(comm)
                                  : is_self(source, comm);
}

void send_to_self(Call& call, const Buffer& buffer, int tag, MPI_Comm comm) {
  const bool on_device = buffer.on_device();
  const Data data = buffer.message();
  buffer.count.set(0);
  const auto mailbox = mailbox_of(comm);
  const auto sent = std::make_shared<std::weak_ptr<const Parcel>>();
  call.before([=] {
    const auto parcel = std::make_shared<const Parcel>(
        Parcel{tag, data.bytes(), scratch_on(on_device ? data.device() : nullptr, data.bytes())});
    pack(data, parcel->packed);
    *sent = parcel;
    const std::lock_guard lock(mailbox->mutex);
    mailbox->parcels.push_back(parcel);
  });
  call.operation().after.emplace_back([=](Operation& operation) {
    const auto parcel = std::exchange(*sent, {}).lock();
    if (operation.succeeded()) return;
    // A truncation belongs to the receiving half of an exchange: this half has gone out.
    int error_class = MPI_SUCCESS;
    PMPI_Error_class(operation.error, &error_class);
    const std::lock_guard lock(mailbox->mutex);
    if (error_class != MPI_ERR_TRUNCATE) mailbox->remove(parcel);
  });
}

void receive_from_self(Call& call, const Data& data, int tag, MPI_Comm comm) {
  const auto mailbox = join_mailbox(call, comm);
  const auto entry = std::make_shared<std::list<Mailbox::Posted>::iterator>(mailbox->posted.end());
  Operation& receive = call.operation();
  receive.receives = true;
  // A blocked receive needs no place in the order: no later one can be known to be later.
  receive.posted = [=](Operation& operation) {
    if (operation.request == MPI_REQUEST_NULL) return;
    const std::lock_guard lock(mailbox->mutex);
    *entry = mailbox->posted.insert(mailbox->posted.end(), {tag, operation.weak_from_this()});
  };
  receive.after.emplace_back([=](Operation& operation) {
    const bool own = operation.succeeded() && operation.status.MPI_SOURCE == mailbox->rank;
    const auto parcel = own ? mailbox->find(operation.status.MPI_TAG, &operation) : nullptr;
    if (*entry != mailbox->posted.end()) {
      mailbox->posted.erase(std::exchange(*entry, mailbox->posted.end()));
    }
    if (!parcel) return;
    mailbox->remove(parcel);
    deliver(*parcel, data, operation.status);
  });
}

int receive_from_anyone(const Site& site, const Buffer& buffer, MPI_Comm comm, MPI_Status*& status,
                        LibraryStep library) {
  MPI_Status own{};
  MPI_Status* const result = status != MPI_STATUS_IGNORE ? status : &own;
  MPI_Status* const given = std::exchange(status, result);
  const int code = library();
  status = given;
  if (code != MPI_SUCCESS || !may_be_own_rank(result->MPI_SOURCE, comm)) return code;
  return guarded(site, [&] {
    if (!is_self(result->MPI_SOURCE, comm)) return MPI_SUCCESS;
    const auto mailbox = mailbox_of(comm);
    const std::lock_guard lock(mailbox->mutex);
    if (const auto parcel = mailbox->find(result->MPI_TAG, nullptr)) {
      mailbox->remove(parcel);
      deliver(*parcel, buffer.data(), *result);
    }
    return MPI_SUCCESS;
  });
}

void probe(Call& call, int source, MPI_Comm comm, const int* flag, const MPI_Message* message) {
  if (!may_be_self(source, comm)) return;
  call.operation().after.emplace_back(
      [=, mailbox = join_mailbox(call, comm)](Operation& operation) {
        MPI_Status& status = operation.status;
        if (!operation.succeeded() || (flag != nullptr && *flag == 0)) return;
        const auto parcel =
            status.MPI_SOURCE == mailbox->rank ? mailbox->find(status.MPI_TAG, nullptr) : nullptr;
        if (!parcel) return;
        require(PMPI_Status_set_elements_x(&status, MPI_BYTE, parcel->bytes));
        if (message == nullptr) return;
        mailbox->remove(parcel);
        auto& matched = process_wide<Matched>();
        const std::lock_guard lock(matched.mutex);
        matched.entries[*message] = {parcel, operation.site.owner};
      });
}

bool receive_matched_from_self(Call& call, const Buffer& buffer, MPI_Message message) {
  auto& matched = process_wide<Matched>();
  std::unique_lock lock(matched.mutex);
  const auto node = matched.entries.extract(message);
  lock.unlock();
  if (!node) return false;
  call.operation().site.owner = node.mapped().owner;
  call.operation().receives = true;
  call.operation().after.emplace_back(
      [parcel = node.mapped().parcel, data = buffer.message()](Operation& operation) {
        if (operation.succeeded()) deliver(*parcel, data, operation.status);
      });
  return true;
}

}  // namespace xe::glue
