#include "xe-doctor/trial.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_xe_verbs.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "common/unique_fd.hpp"
#include "gpu/command_queues.hpp"
#include "gpu/driver.hpp"

namespace xe::doctor {
namespace {

using Counts = std::array<uint64_t, kTrialCounters.size()>;
using Data = std::vector<std::byte>;

template <class T>
T need(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().cause);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

void check(ssize_t result, const char* call) {
  if (result < 0) throw std::runtime_error(fmt::format("{}: {}", call, fi_strerror(-result)));
}

// One process's endpoint, and its socket to the other. It lasts until close().
class Side {
 public:
  explicit Side(UniqueFd socket) : socket_(std::move(socket)) {
    const std::unique_ptr<fi_info, void (*)(fi_info*)> hints(fi_allocinfo(), fi_freeinfo);
    hints->caps = FI_MSG;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    check(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &info_), "fi_getinfo");
    check(fi_fabric(info_->fabric_attr, &fabric_, nullptr), "fi_fabric");
    check(fi_domain(fabric_, info_, &domain_, nullptr), "fi_domain");
    check(fi_open_ops(&domain_->fid, FI_XE_VERBS_PROCESS_OPS, 0, &ops_, nullptr), "fi_open_ops");
    fi_av_attr table{};
    check(fi_av_open(domain_, &table, &peers_, nullptr), "fi_av_open");
    fi_cq_attr queue{};
    queue.format = FI_CQ_FORMAT_CONTEXT;
    check(fi_cq_open(domain_, &queue, &completions_, nullptr), "fi_cq_open");
    check(fi_endpoint(domain_, info_, &endpoint_, nullptr), "fi_endpoint");
    check(fi_ep_bind(endpoint_, &peers_->fid, 0), "fi_ep_bind");
    check(fi_ep_bind(endpoint_, &completions_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    check(fi_enable(endpoint_), "fi_enable");

    std::array<char, 64> name{};
    size_t size = name.size();
    check(fi_getname(&endpoint_->fid, name.data(), &size), "fi_getname");
    name = exchange(name);
    check(fi_av_insert(peers_, name.data(), 1, &peer_, 0, nullptr) == 1 ? 0 : -FI_EINVAL,
          "fi_av_insert");
  }

  // The provider then prints its reasons for any staging.
  void close() {
    for (fid* object :
         {&endpoint_->fid, &completions_->fid, &peers_->fid, &domain_->fid, &fabric_->fid}) {
      check(fi_close(object), "fi_close");
    }
    fi_freeinfo(info_);
  }

  void transfer(bool sending, void* memory, size_t size) {
    const auto post = [&] {
      return sending ? fi_send(endpoint_, memory, size, nullptr, peer_, this)
                     : fi_recv(endpoint_, memory, size, nullptr, FI_ADDR_UNSPEC, this);
    };
    ssize_t posted = 0;
    while ((posted = post()) == -FI_EAGAIN) poll();
    check(posted, sending ? "fi_send" : "fi_recv");
    while (!poll()) {
      char next = 0;
      if (::recv(socket_.get(), &next, 1, MSG_PEEK | MSG_DONTWAIT) == 0) throw OtherEnded();
    }
  }

  // Gives the other side `mine`, and drives progress until it has done the same.
  template <class T>
  T exchange(const T& mine) {
    T theirs{};
    ssize_t size = ::send(socket_.get(), &mine, sizeof mine, MSG_NOSIGNAL);
    if (size < 0) throw OtherEnded();
    while ((size = ::recv(socket_.get(), &theirs, sizeof theirs, MSG_DONTWAIT)) < 0 &&
           errno == EAGAIN) {
      poll();
    }
    if (size != sizeof theirs) throw OtherEnded();
    return theirs;
  }

  Counts counts() const {
    Counts now{};
    for (size_t i = 0; i < now.size(); ++i) {
      check(static_cast<const fi_xe_verbs_process_ops*>(ops_)->read_counter(kTrialCounters[i],
                                                                            &now[i]),
            "read_counter");
    }
    return now;
  }

  // The other process prints the cause.
  struct OtherEnded {};

 private:
  bool poll() {
    fi_cq_entry entry{};
    const ssize_t read = fi_cq_read(completions_, &entry, 1);
    if (read >= 0 || read == -FI_EAGAIN) return read > 0;
    fi_cq_err_entry error{};
    check(fi_cq_readerr(completions_, &error, 0), "fi_cq_readerr");
    throw std::runtime_error(
        fi_cq_strerror(completions_, error.prov_errno, error.err_data, nullptr, 0));
  }

  UniqueFd socket_;
  fi_info* info_ = nullptr;
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_av* peers_ = nullptr;
  fid_cq* completions_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  void* ops_ = nullptr;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
};

// Runs of equal bytes, which a GPU compresses, with a value that depends on the place.
Data pattern(size_t size, size_t seed) {
  Data data(size);
  for (size_t i = 0; i < size; ++i) data[i] = std::byte(1 + (i / 509 + seed) % 251);
  return data;
}

void send_or_receive(Side& side, bool sending, gpu::Device* device, size_t size, size_t seed) {
  const Data expected = pattern(size, seed);
  Data data = sending ? expected : Data(size);
  if (device == nullptr) {
    side.transfer(sending, data.data(), size);
  } else {
    const auto memory = need(allocate_as_programs_do(*device, size));
    // On the compute engine, as a program's kernels would write it.
    const auto copy = [&](void* to, const void* from) {
      need(gpu::finish(device->queues().copy(gpu::CommandQueues::compute, to, from, size)));
    };
    copy(memory.get(), data.data());
    side.transfer(sending, memory.get(), size);
    copy(data.data(), memory.get());
  }
  const size_t good =
      std::mismatch(data.begin(), data.end(), expected.begin()).first - data.begin();
  if (good != size) throw std::runtime_error(fmt::format("byte {} of {} is wrong", good, size));
}

void run_side(UniqueFd socket, bool sending, const std::vector<uint64_t>& ends) {
  Side side(std::move(socket));
  for (size_t route = 0; route + 1 < ends.size(); route += 2) {
    const uint64_t end = ends[sending ? route : route + 1];
    if (end > gpu::devices().size()) throw std::runtime_error("a GPU has gone");
    gpu::Device* device = end == 0 ? nullptr : gpu::devices()[end - 1];
    const Counts before = side.counts();
    for (const size_t size : kTrialSizes)
      send_or_receive(side, sending, device, size, size + route);
    Counts mine = side.counts();
    for (size_t i = 0; i < mine.size(); ++i) mine[i] -= before[i];
    const Counts theirs = side.exchange(mine);
    if (sending) continue;
    std::string line = kRouteDone;
    for (size_t i = 0; i < mine.size(); ++i) line += fmt::format(" {}", mine[i] + theirs[i]);
    std::puts(line.c_str());
    std::fflush(stdout);
  }
  side.close();
}

int report_failure(const std::string& cause) {
  std::printf("%s%s\n", kTrialFailed, cause.c_str());
  std::fflush(stdout);
  return 1;
}

int status_of_side(UniqueFd socket, bool sending, const std::vector<uint64_t>& ends) try {
  run_side(std::move(socket), sending, ends);
  return 0;
} catch (const Side::OtherEnded&) {
  return 1;
} catch (const std::exception& error) {
  return report_failure(error.what());
}

}  // namespace

Result<std::shared_ptr<std::byte>> allocate_as_programs_do(gpu::Device& device, size_t size) {
  const auto description =
      gpu::described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
  ze_context_handle_t context = device.driver().context;
  void* address = nullptr;
  const Status made =
      XE_ZE(zeMemAllocDevice, context, &description, size, 0, gpu::handle_of(device), &address);
  if (!made) return fail(made);
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(address), [context](void* memory) {
    XE_ZE_RESULT(zeMemFree, context, memory);
  });
}

int run_trial(const std::vector<uint64_t>& ends) {
  std::array<int, 2> pair{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair.data()) != 0) {
    return report_failure(fail_call("socketpair").value().cause);
  }
  const pid_t sender = ::fork();
  if (sender < 0) return report_failure(fail_call("fork").value().cause);
  ::close(pair[sender == 0]);
  const int own = status_of_side(UniqueFd(pair[sender != 0]), sender == 0, ends);
  if (sender == 0) return own;

  // Also after a failure: the doctor's time limit ends with this process, and a sender that hung
  // in a driver would keep its pipe open for ever.
  int status = 0;
  ::waitpid(sender, &status, 0);
  if (WIFSIGNALED(status)) {
    return report_failure(fmt::format("the sender died: {}", ::strsignal(WTERMSIG(status))));
  }
  return own != 0 || status != 0;
}

}  // namespace xe::doctor
