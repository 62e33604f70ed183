AC_PREREQ([2.69])
AC_INIT([xe_verbs], [0.1.0], [], [xe_verbs])
AC_CONFIG_AUX_DIR([aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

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
XE_PACKAGES

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
