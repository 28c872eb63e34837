/* Running MPI programs on the Open MPI component. */
#ifndef TESTS_MPI_H
#define TESTS_MPI_H

#include "support/shell.h"

#include <criterion/criterion.h>

/* Beginnings of command lines. The ranks yield, since there are more of them than processors. With
 * epoll, the PMIx server in mpirun now and then never answers a spawned child. */
#define ON_FABCTX "export MPIRUN=fabctx-mpirun OMPI_MCA_mpi_yield_when_idle=1 EVENT_NOEPOLL=1; "
#define ONE_HOST "\"$PWD/tests/cluster/one-host\""
#define TWO_HOSTS "\"$PWD/tests/cluster/two-hosts\""
/* The program of tests/ompi/mpi. */
#define MPI_CASES "\"$FABCTX_TEST_BUILD/tests/ompi_mpi\""

static inline void require_component(void)
{
    if (shell("command -v fabctx-mpirun")->status)
        cr_skip_test("Open MPI's internal headers were not found at build time");
}

/* For programs that other projects have built, which only Debian packages. */
static inline void require_program(const char *command)
{
    require_component();
    if (!shell("readelf -d \"$FABCTX_TEST_BUILD/lib/libfabctx.so\" | grep -q 'lib[at]san'")->status)
        cr_skip_test("a program without the sanitizer cannot load this build");
    if (shell("%s", command)->status && shell("command -v apt-get")->status)
        cr_skip_test("this fails: %s", command);
}

#endif
