// Abstract Unix sockets of type SOCK_SEQPACKET, with SO_PEERCRED checks and SCM_RIGHTS.
#include "util/unix_socket.hpp"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>

namespace xe {
namespace {

constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct AbstractAddress {
  explicit AbstractAddress(uint64_t name) {
    // A leading zero byte selects the abstract namespace.
    const char* end = fmt::format_to(address.sun_path + 1, "xe_verbs/{:016x}", name);
    size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

// Room for the ancillary data that carries descriptors.
struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int) * kMaxDescriptorsInDatagram)> bytes{};
};

}  // namespace

Result<LocalConnection> check_same_user(UniqueFd socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return fail_call("SO_PEERCRED");
  }
  if (peer.uid != ::geteuid()) {
    return fail(FI_EACCES, "process {} belongs to user {}, not to us", peer.pid, peer.uid);
  }
  return LocalConnection{std::move(socket), peer.pid};
}

bool is_near_descriptor_limit(int newest) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(newest) >= limit.rlim_cur / 4 * 3;
}

Result<UniqueFd> listen_local(uint64_t name) {
  UniqueFd socket(::socket(AF_UNIX, SOCK_SEQPACKET | kFlags, 0));
  if (!socket) return fail_call("socket");
  const AbstractAddress address(name);
  if (::bind(socket.get(), address.get(), address.size) != 0) return fail_call("bind");
  if (::listen(socket.get(), SOMAXCONN) != 0) return fail_call("listen");
  return socket;
}

Result<LocalConnection> connect_local(uint64_t name) {
  UniqueFd socket(::socket(AF_UNIX, SOCK_SEQPACKET | kFlags, 0));
  if (!socket) return fail_call("socket");
  const AbstractAddress address(name);
  if (::connect(socket.get(), address.get(), address.size) != 0) return fail_call("connect");
  return check_same_user(std::move(socket));
}

Result<LocalConnection> accept_local(int listener) {
  UniqueFd socket(::accept4(listener, nullptr, nullptr, kFlags));
  if (!socket) return fail_call("accept");
  return check_same_user(std::move(socket));
}

Status send_datagram(int socket, Bytes data, std::span<const int> descriptors) {
  if (descriptors.size() > kMaxDescriptorsInDatagram) return fail_call("sendmsg", E2BIG);
  iovec vector{const_cast<std::byte*>(data.data()), data.size()};
  ControlBuffer control;
  msghdr message{nullptr, 0, &vector, 1, nullptr, 0, 0};
  if (!descriptors.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  if (::sendmsg(socket, &message, MSG_NOSIGNAL) < 0) return fail_call("sendmsg");
  return {};
}

Result<Datagram> receive_datagram(int socket, std::span<std::byte> buffer) {
  iovec vector{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr message{nullptr, 0, &vector, 1, control.bytes.data(), control.bytes.size(), 0};
  ssize_t size = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  if (size == 0) {
    // Linux checks the queue first and for a close second. If the peer sends and closes between the
    // two, it reports the end although a datagram is queued. A second call finds that datagram.
    message.msg_controllen = control.bytes.size();
    size = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  }
  if (size < 0) return fail_call("recvmsg");
  Datagram datagram{static_cast<size_t>(size), {}};
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    Bytes numbers = bytes_at(CMSG_DATA(part), part->cmsg_len - CMSG_LEN(0));
    while (const auto fd = take<int>(numbers)) datagram.descriptors.emplace_back(*fd);
  }
  // The kernel drops the descriptors that would exceed this process's limit, and sets this flag.
  if (message.msg_flags & MSG_CTRUNC) return fail_call("recvmsg", EMFILE);
  return datagram;
}

}  // namespace xe
