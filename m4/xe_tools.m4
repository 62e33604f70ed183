# Whether to build the command-line tools, and what they are built from.
AC_DEFUN([XE_TOOLS], [
  AC_ARG_ENABLE([tools],
    [AS_HELP_STRING([--disable-tools], [leave out xe-run, xe-doctor, xe-bench and xe-accept])],
    [], [enable_tools=yes])
  AS_IF([test "$enable_tools" = yes], [
    XE_NEED_HEADER([CLI/Version.hpp], [libcli11-dev; or use --disable-tools])
    XE_NEED_HEADER([nlohmann/json_fwd.hpp], [nlohmann-json3-dev; or use --disable-tools])
    AS_IF([test "$have_ze_loader" = no], [AC_MSG_ERROR(
      [cannot link with the Level Zero loader (Debian: libze-dev; or use --disable-tools)])])
  ])
  AM_CONDITIONAL([BUILD_TOOLS], [test "$enable_tools" = yes])
])
