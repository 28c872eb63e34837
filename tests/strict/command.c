#include "running.h"

#include <fabctx/base.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

TestSuite(command, .timeout = 180);

#define CORRECT "strict_correct cancel shm"
#define WRONG "strict_wrong null shm"

Test(command, help_lists_the_options)
{
    const struct outcome *outcome = run_line("fabctx-strict --help");

    expect_status(outcome, 0);
    expect_text(outcome, "--mr-mode LIST");
}

Test(command, version_is_that_of_the_library)
{
    char expected[64];

    snprintf(expected, sizeof expected, "fabctx-strict %d.%d.%d\n", FABCTX_VERSION_MAJOR,
             FABCTX_VERSION_MINOR, FABCTX_VERSION_PATCH);
    cr_expect_str_eq(exited_with(0, run_line("fabctx-strict --version"))->out, expected);
}

Test(command, bad_options_are_named)
{
    static const char *const cases[][2] = {
        {"", "name a program"},
        {"--frob true", "unknown option '--frob'"},
        {"--late", "--late needs a value"},
        {"--late 2 true", "from 0 to 1, not '2'"},
        {"--eagain nan true", "not 'nan'"},
        {"--errors 0.1x true", "not '0.1x'"},
        {"--seed -1 true", "not '-1'"},
        {"--seed 99999999999999999999 true", "below 2^64"},
        {"--mr-mode local,raw true", "not 'raw'"},
        {"--mr-mode '' true", "not ''"},
        {"--disable hints,leaks true", "no check is called 'leaks'"},
        {"--suppressions /no/such/file true", "/no/such/file: No such file"},
        {"--suppressions / true", "Is a directory"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct outcome *outcome = run_line("fabctx-strict %s", cases[i][0]);

        expect_status(outcome, 2);
        expect_text(outcome, cases[i][1]);
    }
}

Test(command, wrapping_nothing_fails)
{
    const struct outcome *outcome = run_line("fabctx-strict true");

    expect_status(outcome, WRAPPED_NOTHING);
    expect_text(outcome, "wrapped nothing");
}

Test(command, a_program_that_cannot_run_gets_the_cause_alone)
{
    static const struct {
        const char *program, *cause;
        int status;
    } cases[] = {
        {"./nope", "cannot run ./nope: No such file", 127},
        {"no-such-program", "it is not on the PATH", 127},
        {"./script", "the interpreter that it names is not", 127},
        {"./data", "it is not executable", 126},
        {"/", "it is a directory", 126},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct outcome *outcome =
            run_line(IN_SCRATCH "echo '#!/no/shell' | tee data >script; chmod +x script; "
                                "fabctx-strict %s",
                     cases[i].program);

        expect_status(outcome, cases[i].status);
        expect_text(outcome, cases[i].cause);
        expect_no_text(outcome, "wrapped nothing");
    }
}

Test(command, a_static_program_is_told_so)
{
    const struct outcome *outcome =
        run_line(IN_SCRATCH "echo 'int main(void) { return 0; }' | cc -static -xc - || exit 77; "
                            "PATH=$PATH:$PWD fabctx-strict a.out");

    if (outcome->status == 77)
        cr_skip_test("cc cannot link a static program");
    expect_status(outcome, WRAPPED_NOTHING);
    expect_text(outcome, "a.out is statically linked");
}

Test(command, the_program_may_set_its_own_library_path)
{
    expect_clean(run_line("fabctx-strict env LD_LIBRARY_PATH=\"${LD_LIBRARY_PATH-}\" " CORRECT));
}

Test(command, a_report_does_not_hide_how_the_program_ended)
{
    const struct outcome *outcome =
        run_line("ulimit -c 0; fabctx-strict sh -c '" WRONG "; kill -SEGV $$'");

    expect_status(outcome, REPORTED);
    expect_text(outcome, "sh was killed by SIGSEGV (signal 11");
    expect_text(run_line("fabctx-strict sh -c '" WRONG "; exit 9'"), "sh exited with status 9");
    expect_text(run_line("fabctx-strict sh -c '" CORRECT "; kill -KILL $$'"), "killed by SIGKILL");
}

Test(command, the_program_keeps_its_status_input_and_arguments)
{
    expect_status(run_line("fabctx-strict sh -c '" CORRECT "; exit 9'"), 9);
    expect_status(run_line("fabctx-strict sh -c '" CORRECT "; kill -USR1 $$'"), 128 + SIGUSR1);
    expect_text(run_line("echo in | fabctx-strict sh -c 'echo \"$(cat)|$1|$2\"' - 'a b' --late"),
                "in|a b|--late");
}

Test(command, any_descendant_counts)
{
    expect_clean(run_line("fabctx-strict sh -c '" CORRECT " | cat'"));
    const struct outcome *outcome =
        run_line("fabctx-strict sh -c '" WRONG " 2>/dev/null; " CORRECT "'");
    expect_status(outcome, REPORTED);
    expect_text(outcome, "the first: fi_tsend: the context is NULL");
    expect_status(run_line("fabctx-strict sh -c '(sleep 0.2; " WRONG ") &'"), REPORTED);
}

Test(command, signals_reach_the_program)
{
    expect_status(
        run_line(
            "fabctx-strict sh -c 'trap \"exit 5\" TERM; kill $PPID; while sleep 0.1; do :; done'"),
        5);
}

Test(command, abort_stops_at_the_first_report)
{
    const struct outcome *outcome =
        run_line("ulimit -c 0; fabctx-strict --abort --mr-mode all strict_memory bad-targets tcp");

    expect_status(outcome, REPORTED);
    expect_text(outcome, "1 report;");
}

Test(command, it_nests_inside_and_around_psm2_shm)
{
    if (strcmp(providers()[0], "psm2") != 0)
        cr_skip_test("this libfabric is not required to have psm2");
    expect_clean(run_line("fabctx-psm2-shm fabctx-strict strict_correct sizes psm2"));
    expect_clean(run_line("fabctx-strict fabctx-psm2-shm strict_correct sizes psm2"));
}

Test(command, it_catches_dlopen_and_every_symbol_version)
{
    expect_status(run_line("strict_loader"), 1);
    expect_clean(run_line("fabctx-strict strict_loader"));
    for (int minor = 0; minor <= 3; minor++)
        expect_clean(run_line("fabctx-strict strict_loader FABRIC_1.%d", minor));
}
