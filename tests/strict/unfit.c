#include "running.h"

#include <string.h>

TestSuite(unfit, .timeout = 180);

/* One report, with its call site, and the program went on to succeed. */
static void expect_survived(const struct outcome *outcome, const char *text)
{
    expect_status(outcome, REPORTED);
    expect_text(outcome, text);
    expect_text(outcome, " at strict_unfit.c:");
    expect_no_text(outcome, "was killed");
    expect_no_text(outcome, "exited with");
}

static void expect_unfit(const char *scenario, const char *text)
{
    expect_survived(run_line("fabctx-strict strict_unfit %s shm", scenario), text);
}

Test(unfit, numbers_and_unwritable_memory_are_reported_on_every_provider)
{
    for (const char *const *provider = providers(); *provider; provider++) {
        expect_survived(check("", "unfit numbers", *provider), "0x186a0 points to no memory");
        expect_survived(check("", "unfit constant", *provider), "is in read-only memory");
    }
    expect_unfit("end-of-page", "runs past the end of writable memory");
    expect_unfit("unmapped", "was unmapped in flight");
}

Test(unfit, short_objects_on_the_heap_are_reported)
{
    expect_unfit("heap", "is too short: its object has at most 24 bytes");
    expect_unfit("thread", "is too short: its object has at most 24 bytes");
    expect_unfit("member", "is too short: its object has at most 32 bytes");
}

Test(unfit, short_variables_are_reported)
{
    expect_unfit("static", "is too short: its object has at most 4 bytes");
    expect_unfit("stack", "is too short");
    expect_unfit("returned", "lies in no live object");
}

Test(unfit, address_sanitizer_gives_the_exact_size)
{
    const struct outcome *outcome =
        run_line(IN_SCRATCH "cc -g -fsanitize=address $(pkg-config --cflags libfabric) "
                            "$OLDPWD/tests/programs/strict_unfit.c $(pkg-config --libs libfabric) "
                            "-pthread || exit 77; "
                            "ASAN_OPTIONS=detect_leaks=0 fabctx-strict ./a.out heap shm");

    if (outcome->status == 77)
        cr_skip_test("cc cannot build a libfabric program with AddressSanitizer");
    expect_survived(outcome, "its object has at most 8 bytes");
}

Test(unfit, the_buffer_as_its_own_context_is_reported)
{
    expect_unfit("buffer", "overlaps the operation's buffer");
}

Test(unfit, a_context_that_just_fits_passes_wherever_it_lies)
{
    expect_clean(check("", "unfit fitting", "shm"));
}
