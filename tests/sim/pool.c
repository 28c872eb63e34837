/* Pools, as the simulator and AddressSanitizer need them. */
#include "core/pool.h"
#include "os/process.h"

#include <criterion/criterion.h>

#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OBJECT_SIZE 48

static struct fcx_pool pool;

static void set_up(void)
{
    sim_begin(1, NULL);
    sim_enter(sim_process_create(0));
    fcx_pool_init(&pool, OBJECT_SIZE);
}

static void tear_down(void)
{
    fcx_pool_destroy(&pool);
    sim_process_check_clean(sim_self->process);
    sim_processes_free();
}

TestSuite(pool, .init = set_up, .fini = tear_down, .timeout = 120);

Test(pool, each_take_that_finds_no_free_object_can_fail)
{
    void *first = fcx_pool_take(&pool);
    sim.faults.allocation = 1000;
    cr_assert(first && !fcx_pool_take(&pool));
    fcx_pool_give(&pool, first);
    cr_assert_eq(fcx_pool_take(&pool), first);
    fcx_pool_give(&pool, first);
}

Test(pool, an_object_that_is_never_given_back_is_reported, .signal = SIGABRT)
{
    cr_assert(fcx_pool_take(&pool) && freopen("/dev/null", "we", stderr));
    fcx_pool_destroy(&pool);
}

Test(pool, a_use_after_give_is_reported)
{
#ifndef FCX_ASAN
    cr_skip_test("the build has no AddressSanitizer");
#endif
    char report[256] = "";
    FILE *errors = tmpfile();
    char *object = fcx_pool_take(&pool);
    cr_assert(errors && object);
    fcx_pool_give(&pool, object);
    pid_t child = fork();
    if (!child) {
        dup2(fileno(errors), STDERR_FILENO);
        ((volatile char *)object)[OBJECT_SIZE - 1] = 1;
        _exit(0);
    }
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(status && pread(fileno(errors), report, sizeof(report) - 1, 0) > 0);
    cr_assert(strstr(report, "use-after-poison"), "%s", report);
    fclose(errors);

    cr_assert_eq(fcx_pool_take(&pool), object);
    memset(object, 0, OBJECT_SIZE);
    fcx_pool_give(&pool, object);
}
