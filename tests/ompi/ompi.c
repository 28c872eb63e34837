/* MPI programs on the Open MPI component, on one host. */
#include "support/job.h"
#include "support/mpi.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define ON_PROVIDER ON_FABCTX "export FABCTX_PROVIDER=$FABCTX_TEST_PROVIDER FABCTX_NIC=lo; "

TestSuite(ompi, .init = require_component, .timeout = 300);

/* `cases` are names with blanks between them. The log shows that fabctx carried them. */
static const struct outcome *passes(int ranks, const char *options, const char *cases)
{
    char last[64];
    const char *blank = strrchr(cases, ' ');
    snprintf(last, sizeof(last), "%s passed", blank ? blank + 1 : cases);
    const struct outcome *outcome = exited_with(
        0, shell(ON_PROVIDER "{ FABCTX_LOG=debug " ONE_HOST " -np %d %s " MPI_CASES " %s 2>&1; "
                             "echo status $?; } | grep -v ' info: '",
                 ranks, options, cases));
    assert_contains(outcome->out, "status 0");
    assert_contains(outcome->out, last);
    assert_contains(outcome->out, "peer 2 with rank 2");
    return outcome;
}

Test(ompi, send_modes_datatypes_truncation_and_cancels)
{
    passes(3, "",
           "send_modes persistent_buffered_sends synchronous_sends_wait sends_need_no_later_call "
           "sends_to_self_complete_at_once datatypes truncation cancels");
}

Test(ompi, wildcards_probes_and_windows_over_messages)
{
    passes(4, "--mca osc pt2pt", "wildcards probes windows nested_waits");
}

Test(ompi, cuda_pointers_are_taken_when_asked_for)
{
    char options[PATH_MAX];
    snprintf(options, sizeof(options),
             "--mca mtl_fabctx_cuda 1 -x LD_LIBRARY_PATH=%s/tests/device_sim:$LD_LIBRARY_PATH",
             getenv("FABCTX_TEST_BUILD"));
    assert_contains(passes(3, options, "cuda datatypes")->out, "cannot pack");
}

Test(ompi, threads_and_windows_by_default)
{
    passes(3, "", "threads windows");
}

Test(ompi, tags_and_communicators_have_their_full_width)
{
    if (!job_provider_is("shm"))
        cr_skip_test("the provider never sees these bits, so shm stands for all");
    passes(3, "", "full_width");
}

/* Without that capability, root has to keep to the processes' permissions too. */
Test(ompi, long_messages_pass_between_ranks_that_cannot_read_each_other)
{
    assert_contains(
        exited_with(0, shell(ON_PROVIDER "UNREADABLE=1 %s " ONE_HOST " -np 3 " MPI_CASES " probes",
                             geteuid() ? "" : "setpriv --bounding-set -sys_ptrace"))
            ->out,
        "probes passed");
}

Test(ompi, spawned_processes_come_and_go)
{
    /* The first children are removed when the next are added. */
    assert_contains(passes(3, "", "spawn")->out, " is removed");
}

Test(ompi, a_stalled_rank_holds_up_no_other)
{
    passes(3, "", "stall");
}

Test(ompi, a_dead_rank_gives_errors_that_name_the_cause)
{
    const struct outcome *outcome =
        shell(ON_PROVIDER ONE_HOST " -np 3 --enable-recovery " MPI_CASES " death");
    assert_contains(outcome->out, "rank 0 has outlived rank 1");
    assert_contains(outcome->out, "rank 2 has outlived rank 1");
    assert_contains(outcome->err, "peer 1 has failed: ");
}

static void is_correct(const char *program, int ranks)
{
    assert_contains(
        exited_with(0, shell(ON_PROVIDER "RANKS=%d tests/ompi/run-program %s " ONE_HOST " -np %d",
                             ranks, program, ranks))
            ->out,
        " is correct");
}

Test(ompi, hpcc)
{
    require_program("command -v hpcc");
    is_correct("hpcc", 3);
}

Test(ompi, netpipe)
{
    require_program("command -v NPopenmpi");
    is_correct("netpipe", 2);
}

Test(ompi, mpi4py)
{
    require_program("/usr/bin/python3 -c 'import mpi4py'");
    is_correct("mpi4py", 3);
}
