# What the command-line tools are built from.
AC_DEFUN([XE_TOOLS], [
  XE_NEED_HEADER([CLI/Version.hpp], [libcli11-dev])
  XE_NEED_HEADER([nlohmann/json_fwd.hpp], [nlohmann-json3-dev])
])
