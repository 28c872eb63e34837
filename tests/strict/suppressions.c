#include "running.h"

TestSuite(suppressions, .timeout = 180);

#define WRITTEN "strict_wrong written shm"

/* `rules` is a format for printf(1). */
static const struct outcome *with_rules(const char *rules, const char *command)
{
    return run_line(IN_SCRATCH "printf '%s' >rules; fabctx-strict --suppressions rules %s", rules,
                    command);
}

Test(suppressions, only_the_named_checks_are_switched_off)
{
    expect_text(check("", "wrong hints", "shm"), "[hints]");
    expect_clean(check("--disable hints", "wrong hints", "shm"));
    expect_clean(check("--disable claim,bad-context --disable hints", "unfit numbers", "shm"));
    expect_clean(check("--disable context-reused", "wrong twice", "shm"));
    expect_status(check("--disable hints,bad-context", "wrong twice", "shm"), REPORTED);
}

Test(suppressions, a_context_that_is_not_watched_is_not_overwritten)
{
    expect_clean(check("--disable context-written", "wrong object", "shm"));
    expect_clean(with_rules("context-written:post_receive", "strict_wrong object shm"));
}

Test(suppressions, a_silenced_registration_is_not_refused)
{
    expect_text(check("--mr-mode allocated", "unusual reserved", "tcp"), "[registration]");
    expect_clean(check("--mr-mode allocated --disable registration", "unusual reserved", "tcp"));
}

Test(suppressions, a_rule_matches_a_call_a_function_a_file_or_a_module)
{
    static const char *const rules[] = {
        "context-written:^fi_recv$",
        "context-written:post_rec",
        "context-written:^post*ive$",
        "context-written:programs/strict_wrong.c",
        "context-written:^strict_wrong.c$",
        "context-written:tests/strict_wrong$",
        "*:^__libc_start_main",
        "context-written:*",
    };

    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        expect_clean(with_rules(rules[i], WRITTEN));
}

Test(suppressions, other_rules_hide_nothing)
{
    expect_status(with_rules("hints:*\\ncontext-written:^ost_receive\\ncontext-written:post_rec$\\n"
                             "context-written:post?receive\\n#context-written:*\\n",
                             WRITTEN),
                  REPORTED);
    expect_status(with_rules("", WRITTEN), REPORTED);
}

Test(suppressions, either_call_of_a_report_may_match)
{
    expect_clean(with_rules("hints:fi_getinfo", "strict_wrong hints shm"));
    expect_clean(with_rules("context-reused:post_receive", "strict_wrong twice shm"));
}

Test(suppressions, files_are_read_as_editors_save_them)
{
    static const char *const files[] = {
        "\\357\\273\\277context-written:post_receive$\\r\\n",
        "# ours\\r\\n\\r\\n \\t\\r\\n  Context-Written : post_receive$ \\t# why\\r\\n",
        "hints:x\\rcontext-written:post_receive$\\r",
    };

    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        expect_clean(with_rules(files[i], WRITTEN));
}

Test(suppressions, a_bad_line_is_named)
{
    static const char *const cases[][2] = {
        {"# ours\\r\\n\\r\\npost_receive\\r\\n",
         "rules:3: a rule is CHECK:PATTERN, not 'post_receive'"},
        {"leak:main", "rules:1: no check is called 'leak'. The checks are bad-context,"},
        {"hints: # all", "rules:1: the pattern is empty"},
        {"hints:%0251d", "at most 250 bytes"},
        {"\\377\\376h\\000i\\000", "rules is UTF-16"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct outcome *outcome = with_rules(cases[i][0], "true");

        expect_status(outcome, 2);
        expect_text(outcome, cases[i][1]);
    }
    expect_text(run_line("seq -f hints:%%g 1025 | fabctx-strict --suppressions /dev/stdin true"),
                ":1025: there may be at most 1024 rules");
}

Test(suppressions, the_summary_tells_used_rules_from_unused)
{
    const struct outcome *outcome =
        with_rules("context-written:post_receive\\nclaim:gone", "--summary " WRITTEN);

    expect_status(outcome, 0);
    expect_text(outcome, ": used suppression context-written:post_receive\n");
    expect_text(outcome, ": unused suppression claim:gone\n");
}
