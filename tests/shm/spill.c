/* The spill area under limits, and between ranks whose limits differ. */
#include "support/op.h"
#include "support/process.h"

#include <stdlib.h>
#include <sys/resource.h>

static void open_plain(struct rank *rank)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_RMA);
    job_open(rank, &opts);
}

static void takes_a_share(struct rank *rank, int resource, const char *label)
{
    process_limit(resource, label, 4200 * MIB);
    size_t before = process_memory(label);
    open_plain(rank);
    CHECK(rank->info.max_message >= 128 * MIB && process_memory(label) - before < 512 * MIB);
    job_close(rank, 0);
    CHECK(process_memory(label) < before + 100 * MIB);
}

JOB_TEST(spill, it_takes_a_share_of_the_address_space, .ranks = 1, .no_endpoint = true)
{
    takes_a_share(rank, RLIMIT_AS, "VmSize:");
}

JOB_TEST(spill, it_takes_a_share_of_the_data_limit, .ranks = 1, .no_endpoint = true)
{
    takes_a_share(rank, RLIMIT_DATA, "VmData:");
}

JOB_TEST(spill, it_lasts_as_long_as_the_last_endpoint, .ranks = 1)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct fabctx_ep *second;
    char *buf = zeroed(8 * MIB), byte;
    struct op send;
    CHECK_OK(fabctx_ep_open(&opts, &second));
    CHECK_OK(fabctx_ep_close(second, 0));
    CHECK_OK(fabctx_send(rank->ep, 0, 1, buf, 8 * MIB, NULL, op_start(&send)));
    CHECK_EQ(recv_now(rank, 1, &byte, 1).status, -EMSGSIZE);
    CHECK_OK(op_await(rank, &send));
    size_t before = process_memory("VmSize:");
    job_close(rank, 0);
    CHECK(before - process_memory("VmSize:") >= rank->info.max_message);
    free(buf);
}

JOB_TEST(spill, a_bad_size_is_refused, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    const char *sizes[] = {"plenty", "4k"};
    for (size_t i = 0; i < 2; i++) {
        setenv("FABCTX_SPILL_MEMORY", sizes[i], 1);
        CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EINVAL, "FABCTX_SPILL_MEMORY");
    }
    process_limit(RLIMIT_AS, "VmSize:", 1024 * MIB);
    setenv("FABCTX_SPILL_MEMORY", "2 GiB", 1);
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -ENOMEM, "ulimit -v");
}

JOB_TEST(spill, a_send_that_the_peer_cannot_take_is_refused, .ranks = 3, .no_endpoint = true)
{
    const size_t limit = 2 * MIB, more = limit + 1;
    char *buf = rank->id == 0 ? patterned(more, 1) : zeroed(more);
    struct op op;
    if (rank->id == 1)
        setenv("FABCTX_SPILL_MEMORY", "2MiB", 1);
    open_plain(rank);
    if (rank->id == 0) {
        struct iovec halves[] = {{buf, limit}, {buf, 1}};
        CHECK_ERROR(fabctx_send(rank->ep, 1, 1, buf, more, NULL, op_start(&op)), -EMSGSIZE,
                    "2097152 that the peer takes");
        CHECK_EQ(fabctx_sendv(rank->ep, 1, 1, halves, 2, op_start(&op)), -EMSGSIZE);
        send_now(rank, 1, 1, buf, limit);
        send_now(rank, 2, 1, buf, more);
    } else if (rank->id == 1) {
        CHECK_EQ(rank->info.max_message, limit);
        CHECK_EQ(recv_now(rank, 1, NULL, 0).status, -EMSGSIZE);
        send_now(rank, 2, 2, buf, more);
    } else {
        CHECK(recv_now(rank, 1, buf, more).len == more && pattern_holds(buf, more, 1));
        CHECK_EQ(recv_now(rank, 2, buf, more).len, more);
    }
    free(buf);
}

/* A peer that is added by its native address is not known to have a limit, as with release 1.0. */
JOB_TEST(spill, a_message_that_fits_its_buffer_arrives_whole, .no_endpoint = true)
{
    const size_t len = 8 * MIB;
    char *buf = rank->id == 0 ? patterned(len, 1) : zeroed(len);
    char mine[256] = "", theirs[256];
    size_t address_len = sizeof(mine);
    struct fabctx_ep_opts opts = job_options(rank, 0);
    fabctx_peer peer;
    if (rank->id == 1)
        setenv("FABCTX_SPILL_MEMORY", "1m", 1);
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_ep_native_address(rank->ep, mine, &address_len));
    job_exchange(rank, mine, (int)rank->other, theirs, sizeof(theirs));
    CHECK_OK(fabctx_peer_add_native(rank->ep, theirs, sizeof(theirs), 0, &peer));
    if (rank->id == 0)
        send_now(rank, peer, 1, buf, len);
    else
        CHECK(recv_now(rank, 1, buf, len).status == 0 && pattern_holds(buf, len, 1));
    free(buf);
}
