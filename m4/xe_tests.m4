# Decides which tests `make check` builds, and whether the test equipment is installed.
AC_DEFUN([XE_TESTS], [
  AC_ARG_ENABLE([test-equipment], [AS_HELP_STRING([--disable-test-equipment],
    [do not install the simulated GPU driver, the fake kernel and the verbs shim])],
    [], [enable_test_equipment=yes])
  AM_CONDITIONAL([INSTALL_TEST_EQUIPMENT], [test "$enable_test_equipment" = yes])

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
