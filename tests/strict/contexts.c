#include "running.h"

#include <string.h>

TestSuite(contexts, .timeout = 180);

static void expect_clean_on(const char *provider, const char *scenario)
{
    expect_clean(check("", scenario, provider));
    expect_clean(check(TIMING_FAULTS, scenario, provider));
}

static void expect_clean_everywhere(const char *scenario)
{
    for (const char *const *provider = providers(); *provider; provider++)
        expect_clean_on(*provider, scenario);
}

static const struct outcome *expect_report(const char *scenario, const char *text)
{
    const struct outcome *outcome = check("", scenario, "tcp");

    expect_status(outcome, REPORTED);
    expect_text(outcome, text);
    return outcome;
}

Test(contexts, every_message_call_passes)
{
    expect_clean_everywhere("correct every-call");
}

Test(contexts, every_format_is_kept_with_its_sources)
{
    expect_clean_everywhere("correct formats");
}

Test(contexts, a_silent_operation_needs_none)
{
    expect_clean_everywhere("correct selective");
}

Test(contexts, a_claim_reuses_that_of_its_peek)
{
    for (const char *const *provider = providers(); *provider; provider++)
        if (strcmp(*provider, "shm") != 0) /* which has no FI_PEEK in 1.17 */
            expect_clean_on(*provider, "correct claim");
}

Test(contexts, a_cancel_gives_it_back)
{
    expect_clean_everywhere("correct cancel");
}

Test(contexts, a_release_gives_it_back)
{
    expect_clean_everywhere("correct multi-receive");
}

Test(contexts, a_close_gives_them_back)
{
    expect_clean_everywhere("correct close");
}

Test(contexts, threads_share_a_queue)
{
    expect_clean_everywhere("correct threads");
}

Test(contexts, exactly_the_offered_size_is_overwritten)
{
    expect_clean_everywhere("correct sizes");
}

Test(contexts, a_scalable_endpoint_is_checked_too)
{
    if (!has_sockets_provider())
        cr_skip_test("this libfabric has no sockets provider");
    expect_clean_on("sockets", "correct scalable");
}

Test(contexts, a_counter_gives_it_back_too)
{
    expect_clean(check("", "unusual counted", "shm"));
}

Test(contexts, a_cancel_finds_its_own_among_those_that_share_one)
{
    expect_clean(check("--disable hints", "unusual shared-context", "tcp"));
}

Test(contexts, deferred_work_reaches_the_provider)
{
    if (!has_sockets_provider())
        cr_skip_test("this libfabric has no sockets provider");
    expect_clean(check("", "unusual deferred", "sockets"));
}

Test(contexts, one_sided_hints_need_none)
{
    expect_clean_everywhere("unusual one-sided");
}

Test(contexts, being_killed_in_flight_is_no_violation)
{
    expect_clean(check("", "correct killed", "tcp"));
}

Test(contexts, a_write_in_flight_names_the_call_and_its_site)
{
    expect_clean(run_line("strict_wrong written shm"));
    for (const char *const *provider = providers(); *provider; provider++) {
        const struct outcome *outcome = check("", "wrong written", *provider);

        expect_status(outcome, REPORTED);
        expect_text(outcome, "fi_recv: context");
        expect_text(outcome, "written in flight, at byte 8");
        expect_text(outcome, "post_receive at strict_wrong.c:");
    }
}

Test(contexts, a_write_is_found_without_a_completion)
{
    expect_report("wrong written-before-close", "at byte 56, before its endpoint was closed");
    expect_report("wrong written-after-peek", "before its message was taken with FI_CLAIM");
    expect_report("wrong written-between", "fi_recvmsg: context");
    expect_report("wrong too-small", "at byte 32");
}

Test(contexts, double_use_names_both_calls)
{
    const struct outcome *outcome = expect_report("wrong twice", "used twice at once");

    expect_text(outcome, "fi_tsend was called from");
    expect_text(outcome, "fi_recv was called from");
}

Test(contexts, null_is_reported)
{
    expect_report("wrong null", "fi_tsend: the context is NULL");
}

Test(contexts, hints_that_rule_out_psm2_are_reported)
{
    expect_text(expect_report("wrong hints", "would never get psm2"), "fi_getinfo was called from");
    const struct outcome *outcome = check("", "wrong hints-only", "shm");
    expect_status(outcome, WRAPPED_NOTHING);
    expect_text(outcome, "would never get psm2");
}

Test(contexts, a_program_that_fails_on_its_overwritten_object_learns_the_call)
{
    expect_clean(run_line("strict_wrong object shm"));
    const struct outcome *outcome = check("", "wrong object", "tcp");
    expect_status(outcome, 1);
    expect_text(outcome, "fi_recv overwrote a context that held data");
    expect_text(outcome, "post_receive at strict_wrong.c:");
}
