/* The simulator's command, on a few seconds' worth of seeds. CI runs many more under sanitizers. */
#include "support/shell.h"

#include <criterion/criterion.h>

#define SIMULATE "\"$FABCTX_TEST_BUILD\"/tests/simulate"

TestSuite(seeds, .timeout = 300);

Test(seeds, the_contract_holds_and_every_fault_is_reached)
{
    const struct outcome *outcome = exited_with(0, shell(SIMULATE " --reached 1-1500"));
    assert_contains(outcome->out, "fault: an allocation fails");
    assert_contains(outcome->out, "1500 seeds passed");
}

Test(seeds, fabctx_matches_as_two_plain_lists_do)
{
    assert_contains(exited_with(0, shell(SIMULATE " --linear 1-500"))->out, "500 seeds passed");
}

Test(seeds, a_thousand_ranks_come_and_go)
{
    exited_with(0, shell(SIMULATE " --ranks 1000 --steps 20000 1"));
}

Test(seeds, nothing_is_lost_between_the_live_among_a_thousand_clients_that_restart)
{
    exited_with(0, shell(SIMULATE " --restarts --ranks 1000 --steps 10000 1"));
}

Test(seeds, a_situation_that_is_not_reached_fails_the_run)
{
    assert_contains(exited_with(1, shell(SIMULATE " --reached --steps 1 1"))->err, "never reached");
}

/* Each process has other addresses, and a seed has other seeds before it in a range than alone. */
Test(seeds, a_seed_gives_the_same_log_again_and_another_seed_does_not)
{
    exited_with(0, shell("log() { " SIMULATE " --log $1 | grep -v 'seeds passed'; }\n"
                         "test \"$(log 1-40 | cksum)\" = "
                         "\"$(for seed in $(seq 40); do log $seed; done | cksum)\" && "
                         "test \"$(log 1 | cksum)\" != \"$(log 2 | cksum)\""));
}

Test(seeds, a_run_that_dies_names_its_seed_and_the_command_that_replays_it)
{
    const struct outcome *outcome =
        exited_with(1, shell("ulimit -t 1; " SIMULATE " --ranks 4 --steps 2000000000 7-9"));
    assert_contains(outcome->err, "Seed 7 failed");
    assert_contains(outcome->err, "/tests/simulate --log --ranks 4 --steps 2000000000 7\n");
}

Test(seeds, bad_arguments_are_refused)
{
    assert_contains(exited_with(2, shell(SIMULATE " 9-3"))->err, "no such seeds");
    assert_contains(exited_with(2, shell(SIMULATE " --ranks 0 1"))->err, "not a number from 1");
    assert_contains(exited_with(2, shell(SIMULATE))->err, "give one seed");
}
