/* Providers that demand registered buffers, and like verbs will not register read-only memory. */
#include "support/op.h"
#include "support/scripted.h"

#include <stdlib.h>
#include <sys/mman.h>

#define CAP ((size_t)16 << 20)

static void open_on(struct rank *rank, const char *script, uint64_t features)
{
    struct fabctx_ep_opts opts = job_options(rank, features);
    opts.provider = "verbs";
    opts.nic = "mlx5_0";
    script_provider("verbs", script);
    job_open(rank, &opts);
}

static struct fabctx_cache_counters counters_of(struct rank *rank)
{
    struct fabctx_cache_counters counters = {.size = sizeof(counters)};
    CHECK_OK(fabctx_domain_counters(fabctx_ep_domain(rank->ep), &counters));
    return counters;
}

/* Sends the buffer to the next rank, and checks that the same bytes come from the one before. */
static void exchange(struct rank *rank, const void *out, size_t len)
{
    struct op ops[2];
    char *in = zeroed(len);
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, in, len, NULL, op_start(&ops[0])));
    CHECK_OK(fabctx_send(rank->ep, rank->other, 1, out, len, NULL, op_start(&ops[1])));
    op_await_all(rank, ops, 2);
    CHECK(memcmp(in, out, len) == 0);
    free(in);
}

JOB_TEST(local_mr, it_is_not_offered_where_the_provider_does_without, .no_endpoint = true)
{
    open_on(rank, "nics=mlx5_0 local=offered", 0);
    char *large = patterned(100000, 1);
    exchange(rank, "literal", 8);
    exchange(rank, large, 100000);
    CHECK_EQ(counters_of(rank).registrations, 0);
    free(large);
}

JOB_TEST(local_mr, read_only_memory_can_be_sent, .no_endpoint = true)
{
    const size_t len = 100000;
    char *constant = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct op op;
    pattern_fill(constant, len, 1);
    CHECK_OK(mprotect(constant, len, PROT_READ));
    open_on(rank, "nics=mlx5_0 local=always", 0);
    exchange(rank, "literal", 8);
    uint64_t entries = counters_of(rank).entries;
    exchange(rank, constant, len);
    CHECK_EQ(counters_of(rank).entries, entries);

    CHECK_ERROR(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 2, 0, constant, len, NULL, op_start(&op)),
                -EIO, "fi_mr_regattr");
    CHECK_OK(mprotect(constant, len, PROT_NONE));
    CHECK_ERROR(fabctx_send(rank->ep, rank->other, 2, constant, len, NULL, op_start(&op)), -EIO,
                "fi_mr_regattr");
    munmap(constant, len);
}

static void operate(struct rank *rank, struct fabctx_remote *remote, uint64_t round)
{
    struct op op;
    uint64_t before = UINT64_MAX;
    char got[8] = "", halves[2][4];
    CHECK_OK(fabctx_put(rank->ep, remote, 8, "literal", 8, NULL, op_start(&op)));
    CHECK_EQ(op_await(rank, &op), 0);
    CHECK_OK(fabctx_flush(rank->ep, rank->other, op_start(&op)));
    CHECK_EQ(op_await(rank, &op), 0);
    CHECK_OK(fabctx_get(rank->ep, remote, 8, got, 8, NULL, op_start(&op)));
    CHECK(op_await(rank, &op) == 0 && strcmp(got, "literal") == 0);
    CHECK_OK(fabctx_atomic64(rank->ep, remote, 0, FABCTX_FETCH_ADD, 3, 0, &before, op_start(&op)));
    CHECK(op_await(rank, &op) == 0 && before == 3 * round);

    struct iovec pieces[] = {{halves[0], 4}, {halves[1], 4}};
    CHECK_OK(fabctx_recvv(rank->ep, FABCTX_PEER_ANY, 2, 0, pieces, 2, op_start(&op)));
    while (fabctx_inject(rank->ep, rank->other, 2, "injected", 8) == -EAGAIN)
        progress_once(rank);
    CHECK(op_await(rank, &op) == 0 && memcmp(halves, "injected", 8) == 0);
}

JOB_TEST(local_mr, no_small_operation_registers_after_warm_up, .ranks = 3, .no_endpoint = true)
{
    uint64_t window[2] = {0}, warm = 0;
    char key[FABCTX_KEY_MAX] = "", theirs[FABCTX_KEY_MAX];
    struct fabctx_mem *mem;
    struct fabctx_remote *remote;
    open_on(rank, "nics=mlx5_0 local=offered", FABCTX_ATOMIC);
    CHECK_OK(fabctx_mem_register(fabctx_ep_domain(rank->ep), window, sizeof(window),
                                 FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE, &mem));
    CHECK_OK(fabctx_mem_export(mem, key, &(size_t){sizeof(key)}));
    job_exchange(rank, key, (int)rank->other, theirs, sizeof(theirs));
    CHECK_OK(fabctx_remote_import(rank->ep, rank->other, theirs, sizeof(theirs), &remote));
    for (uint64_t round = 0; round < 20; round++) {
        operate(rank, remote, round);
        exchange(rank, "literal", 8);
        warm = round ? warm : counters_of(rank).registrations;
    }
    CHECK(warm > 1 && counters_of(rank).registrations == warm);
    job_barrier(rank);
    fabctx_remote_release(remote);
    fabctx_mem_release(mem);
}

/* All receives share one buffer, which no message reaches. */
JOB_TEST(local_mr, bounce_buffers_are_capped_and_reused, .ranks = 1, .no_endpoint = true)
{
    const size_t len = 4096, count = CAP / len + 100;
    struct op *ops = zeroed(count * sizeof(*ops));
    char *buf = patterned(len, 1);
    open_on(rank, "nics=mlx5_0 local=always", 0);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < count; i++)
            CHECK_OK(
                fabctx_recv(rank->ep, FABCTX_PEER_ANY, 9, 0, buf, len, NULL, op_start(&ops[i])));
        CHECK_EQ(counters_of(rank).bytes, CAP + len);
        for (size_t i = 0; i < count; i++) {
            CHECK_OK(fabctx_cancel(rank->ep, &ops[i].req));
            CHECK_EQ(op_await(rank, &ops[i]), -ECANCELED);
        }
        CHECK(counters_of(rank).bytes == CAP && pattern_holds(buf, len, 1));
    }
    free(buf);
    free(ops);
}
