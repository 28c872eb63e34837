/* The choice among several adapters, and fabctx-psm2-shm's own options. */
#include "support/op.h"
#include "support/shell.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = "/tmp/fabctx-adapters-XXXXXX";

static void simulate_two_adapters(void)
{
    char first[sizeof(folder) + 16];
    if (!job_on_psm2() || !getenv("FABCTX_PSM2_SHM"))
        cr_skip_test("it needs the simulated adapter of fabctx-psm2-shm");
    cr_assert(mkdtemp(folder));
    exited_with(0, shell("for i in 0 1; do cp -R \"$HFI_SYSFS_PATH\" %s/hfi1_$i; done", folder));
    snprintf(first, sizeof(first), "%s/hfi1_0", folder);
    setenv("HFI_SYSFS_PATH", first, 1);
}

static void remove_adapters(void)
{
    if (!strstr(folder, "XXXXXX"))
        exited_with(0, shell("rm -r %s", folder));
}

TestSuite(adapters, .init = simulate_two_adapters, .fini = remove_adapters);

static void open_on(struct rank *rank, const char *nic, const char *expected)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    opts.nic = nic;
    job_open(rank, &opts);
    CHECK(strcmp(rank->info.nic, expected) == 0);
    job_close(rank, 0);
}

JOB_TEST(adapters, the_named_one_is_opened, .ranks = 1, .no_endpoint = true)
{
    char line[512];
    int named = 0;
    FILE *log = tmpfile();
    CHECK(log && dup2(fileno(log), STDERR_FILENO) >= 0);
    setenv("FI_LOG_LEVEL", "info", 1);
    open_on(rank, "hfi1_1", "hfi1_1");
    rewind(log);
    while (fgets(line, sizeof(line), log))
        named += strstr(line, "ep_open_opts: unit=1 ") != NULL;
    CHECK_EQ(named, job_provider_is("psm2"));
    open_on(rank, "lo", "any");
    open_on(rank, "any", "any");
    fclose(log);
}

JOB_TEST(adapters, a_variable_that_would_override_the_name_is_refused, .ranks = 1,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    setenv("HFI_UNIT", "0", 1);
    opts.nic = "hfi1_1";
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -ENODEV, "hfi1_1");
    open_on(rank, "lo", "hfi1_0");
}

Test(adapters, the_command_knows_its_options)
{
    assert_contains(exited_with(0, shell("fabctx-psm2-shm --version"))->out, fabctx_version());
    assert_contains(exited_with(2, shell("fabctx-psm2-shm --verbose true"))->err, "--help");
}
