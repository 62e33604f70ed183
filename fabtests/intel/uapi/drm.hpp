// The part of Linux's DRM interface that every driver has. Debian 12's headers predate xe, so this
// folder declares what the fake kernel needs. A structure ends after the last field that it uses.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xe::intel::uapi {

constexpr unsigned kDrmMajor = 226;
constexpr unsigned kFirstRenderMinor = 128;
constexpr unsigned kIoctlType = 'd';

// The number of an ioctl, which is its request's low byte. A driver's own start at kDriverCommands.
enum Command : uint8_t {
  kVersion = 0x00,
  kGemClose = 0x09,
  kPrimeHandleToFd = 0x2d,
  kPrimeFdToHandle = 0x2e,
  kDriverCommands = 0x40,
};

struct Version {
  int major, minor, patch_level;
  size_t name_length;
  char* name;
};

struct GemClose {
  uint32_t handle;
};

struct PrimeHandle {
  uint32_t handle;
  uint32_t flags;  // As for open(2).
  int32_t fd;
};

}  // namespace xe::intel::uapi
