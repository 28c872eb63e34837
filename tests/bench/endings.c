/* However a run ends, it leaves no process and no shared-memory file. */
#include "bench/bench.h"

#include <signal.h>

TestSuite(endings, .timeout = 300);

/* The script says what is left, and exits with the benchmark's status. */
static const struct outcome *end_run(int status, const char *provider, const char *signal,
                                     const char *victim)
{
    const struct outcome *outcome = exited_with(
        status, shell("bash tests/bench/fixtures/interrupt %s %s %s", provider, signal, victim));
    cr_assert_str_eq(outcome->out, "nothing is left\n");
    return outcome;
}

Test(endings, interrupting_the_group)
{
    end_run(128 + SIGINT, "shm", "INT", "group");
}

Test(endings, terminating_the_coordinator)
{
    end_run(128 + SIGTERM, "shm", "TERM", "coordinator");
}

Test(endings, killing_the_coordinator)
{
    end_run(128 + SIGKILL, "shm", "KILL", "coordinator");
}

Test(endings, a_rank_that_dies)
{
    assert_contains(end_run(1, "shm", "KILL", "rank")->err, "ended by signal 9");
}

Test(endings, a_rank_that_hangs)
{
    assert_contains(end_run(1, "shm", "STOP", "rank")->err, "no answer within");
}

#if defined(__x86_64__)
Test(endings, a_psm2_rank_that_dies)
{
    assert_contains(end_run(1, available("psm2"), "KILL", "rank")->err, "ended by signal");
}
#endif
