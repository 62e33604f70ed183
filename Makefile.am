# The one makefile of the tree. It needs GNU make.
ACLOCAL_AMFLAGS = -I m4

# Every target sees common/ and the public header. See PROVIDER_CPPFLAGS for the private headers.
AM_CPPFLAGS = -I$(top_srcdir) -I$(top_srcdir)/include \
  $(FABRIC_CPPFLAGS) $(ZE_CPPFLAGS) $(VERBS_CFLAGS) $(FMT_CFLAGS)
AM_CFLAGS = $(WARNING_FLAGS) -pthread
AM_CXXFLAGS = $(WARNING_FLAGS) -pthread -fvisibility=hidden -fvisibility-inlines-hidden \
  $(OPTIMIZATION_FLAGS) $(PCH_FLAGS)
AM_LDFLAGS = -pthread

# Each part of the tree adds to these from its own Makefile.include.
bin_PROGRAMS =
lib_LTLIBRARIES =
# One rule installs all of this folder. Libtool ends each rule with ldconfig, which would make a link
# to itself of a library that another rule was replacing.
privatedir = $(pkglibdir)
private_LTLIBRARIES =
noinst_LTLIBRARIES =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
BUILT_SOURCES =
CLEANFILES =
MAINTAINERCLEANFILES =
EXTRA_DIST = .clang-format .clang-tidy LICENSE NEWS autogen.sh docs

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_xe_verbs.h

include common/Makefile.include
include prov/xe_verbs/Makefile.include
include prov/xe_verbs/test/Makefile.include
include prov/xe_verbs/test/gpu/Makefile.include
include prov/xe_verbs/test/ib/Makefile.include
include mpi_glue/Makefile.include
include mpi_glue/kernels/Makefile.include
include mpi_glue/examples/Makefile.include
include tools/Makefile.include
include fabtests/sim/Makefile.include
include fabtests/conformance/Makefile.include
include fabtests/intel/Makefile.include
include fabtests/vm/Makefile.include
include tools/xe-bench/Makefile.include
include fabtests/clients/Makefile.include
include man/Makefile.include
include contrib/Makefile.include
include scripts/Makefile.include

# Builds what `make check` needs, and runs nothing.
.PHONY: test-programs
test-programs: all $(check_PROGRAMS) $(check_LTLIBRARIES)

if !HAVE_CRITERION
check-local:
	@echo "SKIP: the Criterion tests, because configure found no Criterion or was told not to use it"
endif

# The object files of the programs and libraries in $1.
objects_of = $(foreach target,$1,$($(subst /,_,$(subst .,_,$(subst -,_,$(target))))_OBJECTS))

# Code that is never timed is compiled with less optimization, unless the user gave CXXFLAGS; see
# m4/xe_optimization.m4. That is the test programs, and the tools apart from xe-bench.
OPTIMIZATION_FLAGS = $(HOT_CXXFLAGS)
COLD_OBJECTS = $(call objects_of,$(check_PROGRAMS) libxe_tools.la libxe_installation.la \
  xe-run xe-doctor)
$(COLD_OBJECTS): OPTIMIZATION_FLAGS = $(COLD_CXXFLAGS)

# With --enable-pch, every C++ file starts with one precompiled header. It serves only one code
# model, so programs get -fPIC as the libraries do. `make PCH_FLAGS=` compiles without it.
if USE_PCH
PCH_FLAGS = -fPIC -include $(abs_top_builddir)/precompiled.hpp
ALL_OBJECTS = $(call objects_of,$(PROGRAMS) $(LTLIBRARIES) $(check_PROGRAMS) $(check_LTLIBRARIES))
CLEANFILES += precompiled.hpp precompiled.hpp.gch

$(ALL_OBJECTS): | precompiled.hpp.gch
precompiled.hpp.gch: scripts/lib/precompiled.hpp
	$(AM_V_GEN)cp -f $< precompiled.hpp && \
	  $(CXX) $(AM_CPPFLAGS) $(CPPFLAGS) $(filter-out $(PCH_FLAGS),$(AM_CXXFLAGS)) $(CXXFLAGS) -fPIC \
	    -x c++-header precompiled.hpp -o $@
endif
