/* Finding and loading the plug-ins, in a copy of the build that is laid out as an install is. */
#include "support/job.h"
#include "support/shell.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static char root[] = "/tmp/fabctx-plugins-XXXXXX";

static void copy_install(void)
{
    /* UCX's memory hooks crash the benchmark under ThreadSanitizer. */
    setenv("UCX_MEM_EVENTS", "n", 1);
    cr_assert(mkdtemp(root));
    exited_with(0, shell("cd \"$FABCTX_TEST_BUILD\" && mkdir '%s/moved here' && "
                         "cp -RP bin lib '%s/moved here'",
                         root, root));
}

static void remove_install(void)
{
    shell("rm -rf %s", root);
}

TestSuite(loading, .init = copy_install, .fini = remove_install, .timeout = 120);

/* Runs `prepare` in the copy's plug-in folder, and then the copy's benchmark, from elsewhere. */
static const struct outcome *measure_after(const char *prepare, const char *provider)
{
    return shell("cd '%s/moved here/lib/fabctx' && %s && cd / && "
                 "'%s/moved here/bin/fabctx-bench' latency --verify --rounds 1 --provider %s",
                 root, prepare, root, provider);
}

Test(loading, a_moved_install_finds_its_plug_ins)
{
    assert_contains(exited_with(0, measure_after("true", "ucx"))->out, "UCX 1.");
    if (job_provider_is("psm2-native"))
        assert_contains(exited_with(0, measure_after("true", "psm2-native"))->out, "libpsm2 2.");
}

Test(loading, a_missing_plug_in_names_the_package)
{
    const struct outcome *outcome = exited_with(1, measure_after("rm libfabctx-ucx.so", "ucx"));
    assert_contains(outcome->err, "libucx-dev");
    assert_contains(outcome->err, "moved here/lib/fabctx/libfabctx-ucx.so");
    outcome = exited_with(1, measure_after("rm -f libfabctx-psm2-native.so", "psm2-native"));
    assert_contains(outcome->err, "libpsm2-dev");
    exited_with(0, measure_after("true", "shm"));
}

Test(loading, a_plug_in_that_is_there_is_not_called_missing)
{
    const struct outcome *outcome = measure_after("echo damaged >libfabctx-ucx.so", "ucx");
    assert_contains(exited_with(1, outcome)->err, "is there, but cannot be loaded");
    assert_contains(outcome->err, "too short");
}

Test(loading, a_static_program_finds_the_installed_plug_ins)
{
    if (shell("grep -q '__[at]san_init' \"$FABCTX_TEST_BUILD/lib/libfabctx.a\"")->status == 0)
        cr_skip_test("the program is linked without sanitizers");
    exited_with(0, shell("root=%s; env -u MAKEFLAGS make -s -o all install "
                         "BUILD=\"$FABCTX_TEST_BUILD\" PREFIX=\"$root/the prefix\" && "
                         "mkdir -p $root/own/bin && cc -o $root/own/bin/user -Iinclude "
                         "tests/programs/user_endpoint.c \"$root/the prefix/lib/libfabctx.a\" "
                         "$(pkg-config --cflags --libs libfabric) -ldl -pthread",
                         root));
    setenv("FABCTX_NIC", "lo", 1);
    assert_contains(exited_with(0, shell("%s/own/bin/user ucx", root))->out, "ucx carried");

    const char *advice =
        exited_with(1, shell("cd %s && mv 'the prefix' other && own/bin/user ucx", root))->out;
    assert_contains(advice, "there is no plug-in");
    assert_contains(advice, "set FABCTX_PLUGIN_DIR");
    exited_with(0, shell("cd %s && mv other/lib own && own/bin/user ucx", root));
}

Test(loading, the_environment_names_another_folder)
{
    exited_with(
        0, measure_after("mv libfabctx-ucx.so .. && export FABCTX_PLUGIN_DIR=\"$PWD/..\"", "ucx"));
}

Test(loading, a_library_that_is_no_plug_in_is_refused)
{
    const struct outcome *outcome =
        measure_after("cp libfabctx-psm2-shm.so libfabctx-ucx.so", "ucx");
    assert_contains(exited_with(1, outcome)->err, "another release");
}

static void open_and_close(const char *provider)
{
    struct fabctx_ep *ep;
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = provider, .nic = "lo"};
    CHECK_OK(fabctx_ep_open(&opts, &ep));
    CHECK_OK(fabctx_ep_close(ep, 0));
}

JOB_TEST(side_effects, ucx_is_loaded_only_on_request, .ranks = 1, .no_endpoint = true)
{
    (void)rank;
    open_and_close("tcp");
    CHECK(!dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD));
    open_and_close("ucx");
    CHECK(dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD));
}

static void ignore(int number)
{
    (void)number;
}

static bool is_ours(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == ignore;
}

JOB_TEST(side_effects, ucx_keeps_only_the_signals_that_the_user_gives_it, .no_endpoint = true)
{
    unsetenv("UCX_ERROR_SIGNALS");
    unsetenv("UCX_DEBUG_SIGNO");
    if (rank->id == 1)
        setenv("UCX_DEBUG_SIGNO", "SIGHUP", 1);
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = ignore}, NULL);
    sigaction(SIGFPE, &(struct sigaction){.sa_handler = ignore}, NULL);
    open_and_close("ucx");
    CHECK(is_ours(SIGFPE));
    CHECK_EQ(is_ours(SIGHUP), rank->id == 0);
}

/* libpsm2 does this under HFI_BACKTRACE, but Debian's libfabric has loaded it before `main`. */
Test(loading, no_other_plug_in_takes_a_signal)
{
    struct fabctx_ep *ep;
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = "psm2-native"};
    exited_with(0, shell("echo '__attribute__((constructor)) void take(void) "
                         "{ signal(SIGFPE, SIG_IGN); }' | "
                         "cc -include signal.h -shared -fPIC -xc - -o %s/libfabctx-psm2-native.so",
                         root));
    setenv("FABCTX_PLUGIN_DIR", root, 1);
    sigaction(SIGFPE, &(struct sigaction){.sa_handler = ignore}, NULL);
    cr_assert_eq(fabctx_ep_open(&opts, &ep), -ENODEV);
    assert_contains(fabctx_last_error(), "another release");
    cr_assert(is_ours(SIGFPE));
}
