AC_PREREQ([2.69])
AC_INIT([xe_verbs], [0.1.0], [], [xe_verbs])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_xe_verbs.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# Each XE_* macro is in the file of the same name under m4/.
XE_OPTIMIZATION
AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static pic-only])
PKG_PROG_PKG_CONFIG
AC_LANG([C++])
AX_CXX_COMPILE_STDCXX([20], [], [mandatory])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
WARNING_FLAGS="-Wall -Wextra"
AS_IF([test "$enable_werror" = yes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])

XE_PROVIDER
XE_TOOLS
XE_MPI
XE_KERNELS
XE_TESTS
XE_PACKAGES

# The tests print TAP; see scripts/check.am.
AC_REQUIRE_AUX_FILE([tap-driver.sh])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_NOTICE([what this build includes beside the provider:
  MPI glue         $have_mpi
  tools            $enable_tools
  test equipment   $enable_test_equipment
  Criterion tests  $have_criterion
  kernel tests     $have_kernel_tests])
