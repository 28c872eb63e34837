# `make rpm` builds these packages, and so does `rpmbuild -tb` on the tarball of `make dist`.
# The component needs an Open MPI with its internal headers; `--without openmpi` leaves it out.
%bcond_without openmpi

# The plug-ins are loaded on request, so their libraries are only recommended. The component is
# loaded by Open MPI, which many sites do not install from a package.
%global __requires_exclude ^lib(uc[pst]|psm2|pmix|mpi)[.]so
%global __provides_exclude_from ^%{_libdir}/fabctx/
# The static library must link with any compiler.
%global _lto_cflags %{nil}

Name:           fabctx
Version:        1.1.0
Release:        1%{?dist}
Summary:        Completion dispatch and a portable endpoint for HPC fabrics
License:        BSD-2-Clause
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc make lowdown pkgconfig libfabric-devel >= 1.17 pmix-devel ucx-devel
Requires:       libfabric-devel >= 1.17
Recommends:     pmix ucx
%ifarch x86_64
BuildRequires:  libpsm2-devel
Recommends:     libpsm2
%endif

%description
The library with its headers, plug-ins, manual and examples, the benchmark
fabctx-bench, and the commands fabctx-strict and fabctx-psm2-shm.

%if %{with openmpi}
%package openmpi
Summary:        Open MPI transport component on fabctx
Requires:       %{name}%{?_isa} = %{version}-%{release}
Recommends:     openmpi

%description openmpi
The component that carries the messages of unmodified MPI programs on fabctx,
and the command fabctx-mpirun, which selects it.
%endif

%global settings PREFIX=%{_prefix} BINDIR=%{_bindir} LIBDIR=%{_libdir} INCLUDEDIR=%{_includedir} MANDIR=%{_mandir} DOCDIR=%{_docdir}/%{name} CFLAGS='%{optflags}' LDFLAGS='%{?build_ldflags}' %{!?with_openmpi:HAS_OMPI=}

%prep
%setup -q

%build
%make_build %{settings} all man
%if %{with openmpi}
test -e build/bin/fabctx-mpirun || {
    echo "pkg-config's ompi-c has no internal headers; see docs/open-mpi.md, or use --without openmpi" >&2
    exit 1
}
%endif

%install
%make_install %{settings}

%files
%license LICENSE
%{_bindir}/fabctx-{bench,psm2-shm,strict}
%{_includedir}/fabctx*
%{_libdir}/libfabctx*
%{_libdir}/{cmake,pkgconfig}/fabctx*
%dir %{_libdir}/fabctx
%{_libdir}/fabctx/{*.so,psm2-shm,strict-supervisor}
%{_mandir}/man1/fabctx-{bench,psm2-shm,strict}.1*
%{_mandir}/man[37]/*
%doc %{_docdir}/%{name}

%if %{with openmpi}
%files openmpi
%{_bindir}/fabctx-mpirun
%{_libdir}/fabctx/openmpi
%{_mandir}/man1/fabctx-mpirun.1*
%endif
