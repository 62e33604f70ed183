# If the user gives CXXFLAGS, they alone decide the optimization and the debug information. If not,
# Autoconf's default of "-g -O2" is replaced, because it is slow to compile: HOT_CXXFLAGS is for
# code whose speed matters, and COLD_CXXFLAGS for the rest. Makefile.am says which code is which.
# This must run before AC_PROG_CXX, which would set the default.
AC_DEFUN([XE_OPTIMIZATION], [
  AC_ARG_ENABLE([pch], [AS_HELP_STRING([--enable-pch],
    [precompile the common standard headers: a faster build with GCC, which hides missing includes])])
  AM_CONDITIONAL([USE_PCH], [test "$enable_pch" = yes])
  AS_IF([test -z "${CXXFLAGS+set}"], [
    CXXFLAGS=
    HOT_CXXFLAGS=-O2
    COLD_CXXFLAGS=-Og
    # A precompiled header serves only one level of optimization.
    AS_IF([test "$enable_pch" = yes], [COLD_CXXFLAGS=$HOT_CXXFLAGS])
  ])
  AC_SUBST([HOT_CXXFLAGS])
  AC_SUBST([COLD_CXXFLAGS])
])
