/* The examples, as a user meets them: installed, built by pkg-config, and run with no launcher. */
#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct example {
    const char *name;
    bool on_libfabric; /* it makes fi_* calls of its own */
    const char *says;
} examples[] = {
    {"pingpong", false, "rank 0: the ball was hit 100 times"},
    {"adopt_before", true, "rank 1: the sum is 5050, and 1 receive came back at close"},
    {"adopt_after", true, "rank 1: the sum is 5050, and 1 receive came back at close"},
    {"mpi_layer", true, "rank 2: isend, irecv and cancel work"},
    {"rpc_server", true, "server: 402 calls answered"},
    {"bfs", false, "vertices reached, as by a serial search"},
    {"receiver", false, "the average of 100 readings is 50.5"},
    {"receiver20", false, "the average of 100 readings is 50.5"},
};

static char folder[] = "/tmp/fabctx-examples-XXXXXX";

static void remove_folder(void)
{
    shell("rm -rf %s", folder);
}

/* The Makefile gives the compilers and sanitizers with which the library was built. */
static void install_and_build(void)
{
    cr_assert_not_null(mkdtemp(folder));
    unsetenv("MAKEFLAGS");
    exited_with(0, shell("make -s install PREFIX=%s/prefix DESTDIR= BUILD=\"$FABCTX_TEST_BUILD\" "
                         "CC='%s' LDFLAGS='%s'",
                         folder, TEST_CC, TEST_FLAGS));
    exited_with(0, shell("cd %s && flags='-O1 -Wall -Wextra -Wshadow -Werror %s' && "
                         "PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig:$PKG_CONFIG_PATH make -s -j2 "
                         "-f prefix/share/doc/fabctx/docs/examples/Makefile "
                         "CC='%s' CXX='%s' CFLAGS=\"$flags\" CXXFLAGS=\"$flags\" %s",
                         folder, TEST_FLAGS, TEST_CC, TEST_CXX, *TEST_FLAGS ? "NVCC=" : ""));
    assert_contains(exited_with(0, shell("ldd %s/pingpong | grep libfabctx", folder))->out, folder);
}

static void run(const struct example *example, const char *provider)
{
    bool on_psm2 = strncmp(provider, "psm2", 4) == 0;
    const struct outcome *outcome =
        shell("cd %s && FABCTX_PROVIDER=%s %s ./%s", folder, provider,
              on_psm2 ? "prefix/bin/fabctx-psm2-shm" : "", example->name);
    cr_expect(outcome->status == 0 && strstr(outcome->out, example->says),
              "%s on %s ended with %d: %.300s%.500s", example->name, provider, outcome->status,
              outcome->out, outcome->err);
    if (strcmp(example->name, "mpi_layer") == 0 && strcmp(provider, "shm") != 0)
        assert_contains(outcome->out, "so does probe");
}

/* A client that is killed inside a send could block the shared memory of ucx. */
static void run_service(const char *provider)
{
    const struct outcome *outcome =
        exited_with(0, shell("tests=$PWD/tests && cd %s && FABCTX_PROVIDER=%s UCX_TLS=tcp,self "
                             "\"$tests\"/examples/fixtures/service",
                             folder, provider));
    assert_contains(outcome->out, "arrays were sorted");
    assert_contains(outcome->out, "nothing listens");
}

/* One test, since all share one installation. */
Test(examples, each_builds_against_the_installed_library_and_checks_itself, .fini = remove_folder)
{
    install_and_build();
    char *providers = strdup(exited_with(0, shell("printf %%s \"${PROVIDERS:?}\""))->out);
    for (char *provider = strtok(providers, " "); provider; provider = strtok(NULL, " ")) {
        bool plug_in = strcmp(provider, "ucx") == 0 || strcmp(provider, "psm2-native") == 0;
        for (size_t i = 0; i < sizeof(examples) / sizeof(*examples); i++)
            if (!plug_in || !examples[i].on_libfabric)
                run(&examples[i], provider);
        if (strcmp(provider, "tcp") == 0 || strcmp(provider, "ucx") == 0)
            run_service(provider);
    }
    free(providers);
    exited_with(
        0, shell("cd %s && for name in adopt_before adopt_after mpi_layer rpc_server; do "
                 "FABCTX_PROVIDER=tcp prefix/bin/fabctx-strict --eagain 0.1 ./$name || exit; done",
                 folder));

    assert_contains(exited_with(1, shell("FABCTX_PROVIDER=none %s/bfs", folder))->err,
                    "no provider \"none\" is usable here");
    exited_with(0, shell("lib=%s/prefix/lib && %s -std=c++17 -fno-exceptions -fno-rtti %s "
                         "-fno-sanitize=vptr -o $lib/bare "
                         "tests/examples/fixtures/no_exceptions.cpp -Wl,-rpath,$lib "
                         "$(PKG_CONFIG_PATH=$lib/pkgconfig:$PKG_CONFIG_PATH pkg-config --cflags "
                         "--libs fabctx) && $lib/bare",
                         folder, TEST_CXX, TEST_FLAGS));
    exited_with(0, shell("cd %s/prefix/share/man && test -s man3/fabctx_send.3 -a "
                         "-s man7/fabctx.7 -a -s man1/fabctx-strict.1",
                         folder));
}
