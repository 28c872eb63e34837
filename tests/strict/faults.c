#include "running.h"

#include <stdlib.h>
#include <string.h>

TestSuite(faults, .timeout = 180);

/* The scenario prints one character for each attempt; these must occur, and no others. */
static void expect_marks(const char *options, const char *scenario, const char *provider,
                         const char *marks)
{
    const struct outcome *outcome = check(options, scenario, provider);

    expect_clean(outcome);
    cr_expect_eq(strspn(outcome->out, marks), strlen(outcome->out), "%s: %s", options,
                 outcome->out);
    for (; *marks; marks++)
        expect_text(outcome, (char[]){*marks, '\0'});
}

Test(faults, refusals_come_in_bursts_that_end_and_overwrite_the_context)
{
    expect_marks("", "faults refusals", "shm", "0");
    expect_marks("--eagain 1", "faults refusals", "shm", "12345678");
}

Test(faults, a_failed_operation_had_no_effect)
{
    for (const char *const *provider = providers(); *provider; provider++) {
        expect_marks("--errors 0.3", "faults errors", *provider, ".S");
        expect_marks("--recv-errors 0.3", "faults errors", *provider, ".R");
    }
}

Test(faults, registrations_fail_at_the_rate)
{
    expect_marks("--mr-failures 0", "faults registrations", "shm", ".");
    expect_marks("--mr-failures 0.5", "faults registrations", "shm", ".M");
    expect_marks("--mr-failures 1", "faults registrations", "shm", "M");
}

Test(faults, only_reordering_changes_the_order)
{
    expect_text(check("", "faults order", "shm"), "prompt, in order");
    expect_text(check("--late 0.5", "faults order", "shm"), "late, in order");
    expect_text(check("--reorder 0.5", "faults order", "shm"), "reordered");
}

Test(faults, the_seed_decides)
{
    char *first = strdup(check("--errors 0.5 --seed 7", "faults errors", "shm")->out);

    cr_expect_str_eq(check("--errors 0.5 --seed 7", "faults errors", "tcp")->out, first);
    cr_expect_str_eq(check("--errors 0.5 --seed 7 --late 0.5", "faults errors", "shm")->out, first);
    cr_expect_str_neq(check("--errors 0.5 --seed 8", "faults errors", "shm")->out, first);
    free(first);
}

Test(faults, a_sleeper_gets_what_was_held_back)
{
    expect_clean(check("", "correct sleep", "tcp"));
    expect_clean(check("--late 1", "correct sleep", "tcp"));
    expect_clean(check("--reorder 1", "correct sleep", "tcp"));
    expect_clean(check("--errors 1", "correct wake", "tcp"));
}

Test(faults, the_summary_counts_them)
{
    expect_text(check("--summary --seed 5 --late 1", "correct cancel", "shm"),
                "seed=5 operations=4 eagain=0 errors=0 recv-errors=0 late=4 reorder=0");
}
