/* Programs of others, on which there must be no false alarm. */
#include "running.h"

#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

TestSuite(real_programs, .timeout = 240);

/* The socket stays bound until the test ends, so that no other test is given the port. It does not
 * listen, and so fi_pingpong, which sets SO_REUSEADDR too, can bind beside it. */
static int reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    cr_assert_eq(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    cr_assert_eq(bind(holder, (struct sockaddr *)&address, length), 0);
    cr_assert_eq(getsockname(holder, (struct sockaddr *)&address, &length), 0);
    return ntohs(address.sin_port);
}

/* Each side has a checker of its own. Larger messages stall fi_pingpong on psm2 even without one.
 */
static void ping_pong(const char *options, const char *provider, const char *arguments)
{
    int port = reserve_port();
    const struct outcome *outcome =
        run_line("side() { %s fabctx-strict %s fi_pingpong -p %s %s %s -I 20 -S 4096 -c \"$@\"; }; "
                 "side -B %d & "
                 "until grep -q ':%04X 0*:0000 0A' /proc/net/tcp; do sleep 0.05; done; "
                 "side -P %d 127.0.0.1 && wait $!",
                 launcher_for(provider), options, provider, strcmp(provider, "tcp") ? "" : "-d lo",
                 arguments, port, port, port);

    expect_clean(outcome);
    expect_text(outcome, "=20");
}

Test(real_programs, fi_pingpong)
{
    /* No refusals: fi_pingpong gives up if its last send meets one. */
    const char *demanding = "--mr-mode local,virt_addr,allocated,prov_key --late 0.4 --reorder 0.4";

    for (const char *const *provider = providers(); *provider; provider++) {
        ping_pong("", *provider, "-e rdm");
        ping_pong(demanding, *provider, "-e rdm -m tagged");
    }
    ping_pong(demanding, "tcp", "-e msg");
}

static void run_open_mpi(const char *options, const char *provider)
{
    const struct outcome *outcome = run_line(
        "FI_TCP_IFACE=lo fabctx-strict %s %s $(command -v mpirun.openmpi || echo mpirun) "
        "--allow-run-as-root --oversubscribe --bind-to none -np 2 --mca oob_tcp_if_include lo "
        "--mca pml cm --mca mtl ofi --mca btl self --mca osc ^ucx --mca mpi_yield_when_idle 1 "
        "--mca mtl_ofi_provider_include '%s' strict_mpi",
        options, launcher_for(provider), provider);

    expect_clean(outcome);
    expect_text(outcome, "rank 1 is done");
}

Test(real_programs, open_mpi)
{
    if (run_line("command -v strict_mpi")->status)
        cr_skip_test("Open MPI was not found at build time");
    for (const char *const *provider = providers(); *provider; provider++) {
        if (strcmp(*provider, "shm") == 0)
            continue;
        const char *name = strcmp(*provider, "tcp") == 0 ? "tcp;ofi_rxm" : *provider;
        run_open_mpi("", name);
        run_open_mpi(TIMING_FAULTS, name);
    }
}
