# XE_WITH_PREFIX(option, description, VARIABLE): --with-option=DIR sets VARIABLE_CPPFLAGS and
# VARIABLE_LDFLAGS.
AC_DEFUN([XE_WITH_PREFIX], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1=DIR], [use the $2 installed under DIR])])
  AS_CASE([$with_$1],
    [no], [AC_MSG_ERROR([xe_verbs cannot be built without $2])],
    [yes|""], [],
    [test -d "$with_$1/include" || AC_MSG_ERROR([--with-$1: $with_$1/include is not a directory])
     $3_CPPFLAGS="-isystem $with_$1/include"
     $3_LDFLAGS="-L$with_$1/lib -L$with_$1/lib64"])
  AC_SUBST([$3_CPPFLAGS])
  AC_SUBST([$3_LDFLAGS])
])

# XE_NEED_HEADER(header, Debian package)
AC_DEFUN([XE_NEED_HEADER], [
  AC_CHECK_HEADER([$1], [], [AC_MSG_ERROR([$1 is missing (Debian: $2)])], [/* */])
])

# XE_NEED_VERSION(description, header, C++ condition)
AC_DEFUN([XE_NEED_VERSION], [
  AC_MSG_CHECKING([for $1])
  AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <$2>
static_assert($3);]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([xe_verbs needs $1, and $2 is older])])
])

# XE_TRY_LINK(description, header, statement, linker flags, action if it fails)
# Only the library itself is checked. Its own dependencies may be found at run time.
AC_DEFUN([XE_TRY_LINK], [
  AC_MSG_CHECKING([whether $1 links])
  xe_saved_libs=$LIBS
  LIBS="$4 -Wl,--allow-shlib-undefined $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$2>]], [[$3]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     $5])
  LIBS=$xe_saved_libs
])

# What the provider is built from.
AC_DEFUN([XE_PROVIDER], [
  XE_WITH_PREFIX([libfabric], [libfabric], [FABRIC])
  XE_WITH_PREFIX([ze], [Level Zero], [ZE])
  AX_SAVE_FLAGS([provider])
  CPPFLAGS="$CPPFLAGS $FABRIC_CPPFLAGS $ZE_CPPFLAGS"

  XE_NEED_HEADER([rdma/fabric.h], [libfabric-dev])
  XE_NEED_VERSION([libfabric 1.17 or later], [rdma/fabric.h],
    [FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 17)])
  XE_TRY_LINK([libfabric], [rdma/fabric.h], [return fi_version();], [$FABRIC_LDFLAGS -lfabric],
    [AC_MSG_ERROR([cannot link with libfabric (Debian: libfabric-dev); see config.log])])

  XE_NEED_HEADER([level_zero/ze_api.h], [libze-dev])
  XE_NEED_VERSION([the Level Zero API 1.4 or later], [level_zero/ze_api.h],
    [ZE_API_VERSION_CURRENT >= ZE_MAKE_VERSION(1, 4)])
  # The provider opens the loader at run time. Only xe-bench and the tests link with it.
  have_ze_loader=yes
  XE_TRY_LINK([the Level Zero loader], [level_zero/ze_api.h], [return zeInit(0);],
    [$ZE_LDFLAGS -lze_loader], [have_ze_loader=no])

  XE_NEED_HEADER([tl/expected.hpp], [libexpected-dev])
  XE_NEED_HEADER([boost/unordered/unordered_flat_map_fwd.hpp], [libboost1.81-dev or later])
  XE_NEED_HEADER([xxhash.h], [libxxhash-dev])
  AX_RESTORE_FLAGS([provider])
  PKG_CHECK_MODULES([VERBS], [libibverbs >= 1.12])
  PKG_CHECK_MODULES([FMT], [fmt >= 8])
])
