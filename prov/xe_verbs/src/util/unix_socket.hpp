// Node-local sockets that carry descriptors between processes of one user. They live in the
// abstract namespace, so a crash leaves no file. No call blocks; one that would fails with
// FI_EAGAIN.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <vector>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "common/unique_fd.hpp"

namespace xe {

// A connected socket, and the process that was at its other end when it connected.
struct LocalConnection {
  UniqueFd socket;
  pid_t peer_process = 0;
};

// Listens on the socket xe_verbs/NAME. Every user of the machine can see the name, so it must not
// be a secret. SocketListener serves such a socket on the async thread.
Result<UniqueFd> listen_local(uint64_t name);

// Both of these fail with FI_EACCES if the peer runs as another user.
Result<LocalConnection> connect_local(uint64_t name);
Result<LocalConnection> accept_local(int listener);

// Identifies the peer of a connected socket. Fails with FI_EACCES if it runs as another user.
Result<LocalConnection> check_same_user(UniqueFd socket);

constexpr size_t kMaxDescriptorsInDatagram = 4;

// Sends `data` as one datagram. The receiver gets duplicates of `descriptors`.
Status send_datagram(int socket, Bytes data, std::span<const int> descriptors = {});

struct Datagram {
  size_t size = 0;  // Zero once the peer has closed its end.
  std::vector<UniqueFd> descriptors;
};

// Receives one datagram, cut to the size of `buffer`. Fails with FI_EMFILE, and loses the datagram,
// if the process has no room for its descriptors.
Result<Datagram> receive_datagram(int socket, std::span<std::byte> buffer);

// Returns whether three quarters of the process's descriptors are in use. The kernel hands out the
// lowest free number, so a descriptor that has just been opened tells.
bool is_near_descriptor_limit(int newest);

}  // namespace xe
