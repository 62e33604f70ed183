# Decides which tests `make check` builds, and whether the test equipment is installed.
AC_DEFUN([XE_TESTS], [
  AC_ARG_ENABLE([test-equipment], [AS_HELP_STRING([--disable-test-equipment],
    [do not install the simulated GPU driver, the fake kernel and the verbs shim])],
    [], [enable_test_equipment=yes])
  AM_CONDITIONAL([INSTALL_TEST_EQUIPMENT], [test "$enable_test_equipment" = yes])

  # A process has the first libstdc++ that is loaded, and a program from conda-forge needs a newer
  # one than the system's. So the preloaded stand-ins carry a hidden copy, if there is a static one.
  # The sanitizers have to intercept the shared one.
  AC_MSG_CHECKING([whether the test equipment can carry its own C++ library])
  AX_SAVE_FLAGS([equipment])
  CPPFLAGS="$CPPFLAGS $FMT_CFLAGS -I$srcdir" CXXFLAGS="$CXXFLAGS -O0 -fPIC"
  LDFLAGS="$LDFLAGS -shared -Wl,--no-undefined" LIBS="-l:libstdc++.a $LIBS"
  own_cxx_library=no
  AS_CASE([$CXXFLAGS], [*-fsanitize=*], [],
    [AC_LINK_IFELSE([AC_LANG_SOURCE([[#include "fabtests/sim/core/format.cpp"]])],
      [own_cxx_library=yes])])
  AX_RESTORE_FLAGS([equipment])
  AC_MSG_RESULT([$own_cxx_library])
  AM_CONDITIONAL([OWN_CXX_LIBRARY], [test "$own_cxx_library" = yes])

  AC_ARG_WITH([criterion], [AS_HELP_STRING([--without-criterion],
    [leave the Criterion tests out of make check @<:@default: only if Criterion is missing@:>@])])
  have_criterion=no
  AS_IF([test "$with_criterion" != no], [
    PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [
      AS_IF([test -n "$with_criterion"],
        [AC_MSG_ERROR([Criterion is missing (Debian: libcriterion-dev)])],
        [AC_MSG_WARN([Criterion is missing (Debian: libcriterion-dev): leaving its tests out])])
    ])
  ])
  AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

  # Only the glue has kernels. The simulated driver runs them by translating their SPIR-V back, so
  # these tests need the compilers even when the SPIR-V came in the tarball.
  have_kernel_tests=no
  AS_IF([test "$have_mpi:$have_spirv_compiler" = yes:yes], [have_kernel_tests=yes])
  AM_CONDITIONAL([HAVE_KERNEL_TESTS], [test "$have_kernel_tests" = yes])

  AS_IF([test "$have_ze_loader" = no],
    [AC_MSG_WARN([cannot link with the Level Zero loader (Debian: libze-dev): make check needs it])])
])
