// Node-local sockets that carry descriptors between processes of one user. They live in the
// abstract namespace, so a crash leaves no file. Every call is non-blocking: FI_EAGAIN means later.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <vector>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "common/unique_fd.hpp"

namespace xe {

struct LocalConnection {
  UniqueFd socket;
  pid_t peer_process = 0;
};

// `name` is visible to every user of the machine: it must not be a secret.
Result<UniqueFd> listen_local(uint64_t name);

// Both refuse a peer that runs as another user, with FI_EACCES.
Result<LocalConnection> connect_local(uint64_t name);
Result<LocalConnection> accept_local(int listener);

// Identifies the peer of a connected socket. Fails with FI_EACCES if it runs as another user.
Result<LocalConnection> check_same_user(UniqueFd socket);

constexpr size_t kMaxDescriptorsInDatagram = 4;

Status send_datagram(int socket, Bytes data, std::span<const int> descriptors = {});

struct Datagram {
  size_t size = 0;  // Zero once the peer has closed its end.
  std::vector<UniqueFd> descriptors;
};

Result<Datagram> receive_datagram(int socket, std::span<std::byte> buffer);

}  // namespace xe
