// The calls that take a path. Those that concern GPUs lead into the tree of machine/sysfs.hpp.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "machine/sysfs.hpp"
#include "preload/nodes.hpp"
#include "preload/trap.hpp"

namespace xe::intel {
namespace {

using Text = std::string_view;

// Converts to the path that the C library is to use.
class Path {
 public:
  explicit Path(const char* given) : given_(given) {
    const Text path = given != nullptr ? given : "";
    // The machine's real GPUs are hidden. Its other PCI devices can still be reached by name.
    const bool of_gpus = path.starts_with("/dev/dri") || path.starts_with("/sys/class/drm") ||
                         path.starts_with("/sys/dev/char/226:") || path == "/sys/bus/pci/devices" ||
                         path == "/sys/bus/pci/devices/";
    const bool of_pci = path.starts_with("/sys/") && path.find("0000:") != Text::npos;
    if (!of_gpus && !of_pci) return;
    const int error = errno;
    moved_ = (sysfs_root().empty() ? "/nonexistent" : sysfs_root()) + given;
    if (!of_gpus && syscall(SYS_faccessat, AT_FDCWD, moved_.c_str(), F_OK) != 0) moved_.clear();
    errno = error;
  }

  operator const char*() const { return is_moved() ? moved_.c_str() : given_; }
  bool is_moved() const { return !moved_.empty(); }
  bool is_device_file() const { return is_moved() && Text(given_).starts_with("/dev/"); }

 private:
  const char* given_;
  std::string moved_;
};

int note_open(const Path& path, int fd) {
  if (path.is_device_file()) open_node(fd);
  return fd;
}

mode_t mode_for(int flags, va_list rest) {
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  return creates ? va_arg(rest, mode_t) : 0;
}

// A resolved path must look as if it were in the real /sys.
char* without_root(const Path& path, char* resolved) {
  if (resolved == nullptr || !path.is_moved() || !Text(resolved).starts_with(sysfs_root())) {
    return resolved;
  }
  const char* const rest = resolved + sysfs_root().size();
  return static_cast<char*>(std::memmove(resolved, rest, std::strlen(rest) + 1));
}

}  // namespace

#define XE_TRAP_OPEN(name)                                    \
  XE_TRAP(int, name, (const char* given, int flags, ...)) {   \
    va_list rest;                                             \
    va_start(rest, flags);                                    \
    const mode_t mode = mode_for(flags, rest);                \
    va_end(rest);                                             \
    const Path path(given);                                   \
    return note_open(path, XE_NEXT(name)(path, flags, mode)); \
  }

XE_TRAP_OPEN(open)
XE_TRAP_OPEN(open64)

XE_TRAP(int, __open_2, (const char* given, int flags)) {
  const Path path(given);
  return note_open(path, XE_NEXT(__open_2)(path, flags));
}

XE_TRAP(FILE*, fopen, (const char* path, const char* mode)) {
  return XE_NEXT(fopen)(Path(path), mode);
}

XE_TRAP(FILE*, fopen64, (const char* path, const char* mode)) {
  return XE_NEXT(fopen64)(Path(path), mode);
}

XE_TRAP(DIR*, opendir, (const char* path)) { return XE_NEXT(opendir)(Path(path)); }

XE_TRAP(int, access, (const char* path, int mode)) { return XE_NEXT(access)(Path(path), mode); }

XE_TRAP(int, stat, (const char* path, struct stat* status)) {
  return XE_NEXT(stat)(Path(path), status);
}

XE_TRAP(ssize_t, readlink, (const char* path, char* target, size_t size)) {
  return XE_NEXT(readlink)(Path(path), target, size);
}

XE_TRAP(char*, realpath, (const char* given, char* resolved)) {
  const Path path(given);
  return without_root(path, XE_NEXT(realpath)(path, resolved));
}

XE_TRAP(char*, __realpath_chk, (const char* given, char* resolved, size_t size)) {
  const Path path(given);
  return without_root(path, XE_NEXT(__realpath_chk)(path, resolved, size));
}

}  // namespace xe::intel
