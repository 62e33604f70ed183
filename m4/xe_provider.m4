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

# What the provider is built from.
AC_DEFUN([XE_PROVIDER], [
  XE_WITH_PREFIX([libfabric], [libfabric], [FABRIC])
  XE_WITH_PREFIX([ze], [Level Zero headers], [ZE])
  AX_SAVE_FLAGS([provider])
  CPPFLAGS="$CPPFLAGS $FABRIC_CPPFLAGS $ZE_CPPFLAGS"
  XE_NEED_HEADER([rdma/fabric.h], [libfabric-dev])
  XE_NEED_HEADER([level_zero/ze_api.h], [libze-dev])
  XE_NEED_HEADER([tl/expected.hpp], [libexpected-dev])
  XE_NEED_HEADER([boost/unordered/unordered_flat_map_fwd.hpp], [libboost1.81-dev or later])
  XE_NEED_HEADER([xxhash.h], [libxxhash-dev])
  AX_RESTORE_FLAGS([provider])
  PKG_CHECK_MODULES([VERBS], [libibverbs >= 1.12])
  PKG_CHECK_MODULES([FMT], [fmt >= 8])
  PKG_CHECK_MODULES([CRITERION], [criterion], [],
    [AC_MSG_WARN([Criterion is missing (Debian: libcriterion-dev): make check will not build])])
])
