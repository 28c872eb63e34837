/* Ranks from a real launcher: Open MPI's mpirun, on one host and across two. */
#include "cluster.h"

#define MPIRUN "tests/cluster/one-host -np "
#define BRIEFLY " --json --rounds 2 --round-ms 1"
#define ALL_PASSED                                                                                 \
    ".ok and all(.rows[]; .ranks == 4 and .result != \"FAIL\") and "                               \
    "([.rows[] | select(.result == \"pass\")] | length) >= 20"

TestSuite(mpirun, .timeout = 300);

Test(mpirun, the_library_connects_four_ranks)
{
    const struct outcome *outcome =
        exited_with(0, shell(MPIRUN "4 \"$FABCTX_TEST_BUILD/tests/pmix_ring\" ring | sort"));
    cr_assert_str_eq(outcome->out, "0 of 4 heard from 3\n1 of 4 heard from 0\n"
                                   "2 of 4 heard from 1\n3 of 4 heard from 2\n");
}

Test(mpirun, a_failed_open_is_reported_on_every_rank)
{
    const struct outcome *outcome =
        exited_with(0, shell(MPIRUN "3 \"$FABCTX_TEST_BUILD/tests/pmix_ring\" unopened | sort"));
    assert_contains(outcome->out, "0: Object is remote");
    assert_contains(outcome->out, "2: Object is remote: rank 1");
}

Test(mpirun, a_rank_that_never_comes_is_a_time_out)
{
    const struct outcome *outcome = shell(MPIRUN "2 \"$FABCTX_TEST_BUILD/tests/pmix_ring\" late");
    cr_assert_neq(outcome->status, 0);
    assert_contains(outcome->out, "0: Connection timed out: not all 2 ranks");
}

Test(mpirun, joining_without_a_launcher_says_how_to_start)
{
    assert_contains(exited_with(1, shell("\"$FABCTX_TEST_BUILD/tests/pmix_ring\" ring"))->out,
                    "srun --mpi=pmix");
}

Test(mpirun, libfabctx_and_the_benchmark_do_not_link_pmix)
{
    const char *needed = exited_with(0, shell("cd \"$FABCTX_TEST_BUILD\" && "
                                              "readelf -d lib/libfabctx.so bin/fabctx-bench"))
                             ->out;
    assert_contains(needed, "[libfabric.so");
    cr_assert_null(strstr(needed, "[libpmix"));
}

Test(mpirun, check_passes_on_four_ranks)
{
    const char *provider = shell("fabctx-bench info --provider psm2")->status ? "shm" : "psm2";
    assert_json(exited_with(0, shell(MPIRUN "4 fabctx-bench check --json --provider %s", provider)),
                ALL_PASSED);
}

Test(mpirun, pairs_and_all_to_all_use_the_launchers_ranks)
{
    assert_json(exited_with(0, shell(MPIRUN "4 fabctx-bench rate am --provider shm --verify "
                                            "--flood 100000" BRIEFLY)),
                "all(.rows[]; .ranks == 4) and "
                "([.rows[] | select(.verified > 0) | .measure] | unique) == "
                "[\"am all-to-all\", \"am rate\", \"am round trip\", \"rate\"]");
}

Test(mpirun, a_failure_ends_the_job)
{
    assert_contains(exited_with(1, shell(MPIRUN "2 fabctx-bench rate --provider smh"))->err, "smh");
}

static void check_across_hosts(const char *provider)
{
    require_namespaces();
    const struct outcome *outcome = exited_with(
        0, shell("tests/cluster/two-hosts fabctx-bench check --json --nic wire --provider %s",
                 provider));
    assert_json(outcome, ALL_PASSED);
    assert_json(outcome, "all(.rows[]; .nic | contains(\"wire\"))");
    /* The payload of the 1 MiB check alone: 8 ordered pairs of ranks, 3 messages each. */
    assert_crossed(outcome, 24 << 20);
}

Test(mpirun, check_passes_across_two_hosts_on_tcp)
{
    check_across_hosts("tcp");
}

Test(mpirun, check_passes_across_two_hosts_on_ucx)
{
    check_across_hosts("ucx");
}

Test(mpirun, shared_memory_is_refused_across_hosts)
{
    require_namespaces();
    assert_contains(
        exited_with(1, shell("tests/cluster/two-hosts fabctx-bench rate --provider shm"))->err,
        "on several hosts");
}
