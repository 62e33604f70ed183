# Finds the MPI by asking its mpicc for flags; our own compiler does the compiling. Libraries are
# named by path, since -L on a conda prefix would also bring in its libstdc++ and libibverbs.
# XE_KERNELS, which may still rule the glue out, defines the conditional HAVE_MPI.
AC_DEFUN([XE_MPI], [
  AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi=DIR],
    [build the MPI glue for the MPI under DIR @<:@default: that of the mpicc on PATH, if any@:>@])])
  AC_ARG_VAR([MPICC], [full path of the mpicc to ask, where --with-mpi names no DIR])
  AS_CASE([$with_mpi],
    [no], [MPICC=],
    [yes|""], [AC_PATH_PROG([MPICC], [mpicc])],
    [MPICC=$with_mpi/bin/mpicc])
  have_mpi=no
  AS_IF([test -n "$MPICC" && mpi_command=$("$MPICC" -show 2>&AS_MESSAGE_LOG_FD)], [
    mpi_dirs=
    for word in $mpi_command; do
      AS_CASE([$word],
        [-I/usr/include], [],
        [-I*], [MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem ${word@%:@-I}"],
        [-L*], [mpi_dirs="$mpi_dirs ${word@%:@-L}"],
        [-l*], [for dir in $mpi_dirs; do
                  AS_IF([test -f "$dir/lib${word@%:@-l}.so"],
                    [word="-Wl,$dir/lib${word@%:@-l}.so -Wl,-rpath,$dir"; break])
                done
                MPI_LIBS="$MPI_LIBS $word"])
    done
    MPI_CPPFLAGS="$MPI_CPPFLAGS -DMPICH_SKIP_MPICXX -DOMPI_SKIP_MPICXX"
    AX_SAVE_FLAGS([mpi])
    CPPFLAGS="$CPPFLAGS $MPI_CPPFLAGS"
    LIBS="$MPI_LIBS $LIBS"
    AC_MSG_CHECKING([whether the MPI of $MPICC links])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <mpi.h>]], [[return PMPI_Init(0, 0);]])],
      [have_mpi=yes])
    AC_MSG_RESULT([$have_mpi])
    AX_RESTORE_FLAGS([mpi])
  ])
  AS_CASE([$have_mpi:$with_mpi],
    [yes:*], [],
    [no:no|no:], [AC_MSG_NOTICE([no MPI: building the provider without the MPI glue])],
    [AC_MSG_ERROR([--with-mpi: no working ${MPICC:-mpicc}; see config.log])])
  AC_SUBST([MPI_CPPFLAGS])
  AC_SUBST([MPI_LIBS])
])
