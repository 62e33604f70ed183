# For Fedora and its relatives, with their Open MPI. Untested: see docs/installing.md.
# Build it from the tarball of `make dist`.
Name:           xe_verbs
Version:        0.1.0
Release:        1%{?dist}
Summary:        libfabric provider and MPI layer for Intel Xe GPU memory
License:        BSD-2-Clause
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64

BuildRequires:  gcc-c++ make pkgconf-pkg-config
BuildRequires:  libfabric-devel >= 1.17
BuildRequires:  rdma-core-devel oneapi-level-zero-devel openmpi-devel
BuildRequires:  boost-devel >= 1.81
BuildRequires:  cli11-devel expected-devel fmt-devel json-devel xxhash-devel
Requires:       oneapi-level-zero openmpi

%description
xe_verbs moves Level Zero device memory over RDMA verbs and between the
processes of a node, without staging it through the host. This package holds
the provider, the MPI glue for Open MPI, the headers, the tools and a simulated
GPU driver.

%prep
%autosetup

%build
%{_openmpi_load}
%configure --with-mpi
%make_build
%{_openmpi_unload}

%install
%make_install
find %{buildroot} -name '*.la' -delete

%files
%license LICENSE
%doc NEWS README.md docs
%{_bindir}/xe-*
%{_includedir}/rdma/fi_ext_xe_verbs.h
%{_includedir}/xe_mpi_glue.h
%{_includedir}/xe_mpi_glue_sycl.hpp
%{_libdir}/libfabric/libxe_verbs-fi.so
%{_libdir}/libxe_mpi_glue.so
%{_libdir}/libxe_mpi_glue.so.0*
%{_libdir}/pkgconfig/xe_*.pc
%{_libdir}/%{name}/
%{_mandir}/man*/*
