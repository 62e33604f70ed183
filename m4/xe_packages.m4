# What packages and installations need beside the programs.
AC_DEFUN([XE_PACKAGES], [
  DISTCHECK_WITH="--with-libfabric='$with_libfabric' --with-ze='$with_ze' --with-mpi='$with_mpi'"
  DISTCHECK_WITH="$DISTCHECK_WITH MPICC='$MPICC' SPIRV_CLANG='$SPIRV_CLANG' LLVM_SPIRV='$LLVM_SPIRV'"
  DISTCHECK_WITH="$DISTCHECK_WITH --enable-tools=$enable_tools"
  AC_SUBST([DISTCHECK_WITH])
  AC_CONFIG_FILES([contrib/modules/xe_verbs contrib/pkgconfig/xe_mpi_glue.pc
    contrib/pkgconfig/xe_verbs.pc])
])
