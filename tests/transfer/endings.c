/* Bad input, cancels, time-outs, failures and closing. */
#include "transfer/fixture.h"

DEVICE_TEST(endings, bad_buffers_are_refused_and_traffic_goes_on, .ranks = 2)
{
    struct fabctx_ep *ep = rank->ep;
    char *buf = filled(GPU_PLAIN, 2 * MIB, 0), host[8];
    struct gpu_buffer freed = gpu_alloc(GPU_PLAIN, 32 * MIB);
    struct fabctx_mem *part = registered(rank, buf, MIB), *stale = registered(rank, freed.addr, 8);
    struct iovec pieces[] = {{host, 8}, {buf, 8}};
    struct op op;
    gpu_free(freed);
    struct fabctx_req *req = op_start(&op);
    CHECK_ERROR(fabctx_send(ep, 0, 1, freed.addr, 8, NULL, req), -EFAULT, "freed");
    CHECK_ERROR(fabctx_recv(ep, 0, 1, 0, freed.addr, 8, NULL, req), -EFAULT, "freed");
    CHECK_ERROR(fabctx_send(ep, 0, 1, freed.addr, 8, stale, req), -EFAULT, "freed");
    CHECK_ERROR(fabctx_send(ep, 0, 1, buf + MIB, MIB + 1, NULL, req), -ERANGE, "past the end");
    CHECK_ERROR(fabctx_recv(ep, 0, 1, 0, buf, 2 * MIB + 1, NULL, req), -ERANGE, "past the end");
    CHECK_ERROR(fabctx_recv(ep, 0, 1, 0, buf + 1, MIB, part, req), -EINVAL, "does not cover");
    CHECK_ERROR(fabctx_inject(ep, 0, 1, buf, 8), -EINVAL, "host memory");
    CHECK_ERROR(fabctx_sendv(ep, 0, 1, pieces, 2, req), -EINVAL, "host memory");
    CHECK_ERROR(fabctx_recvv(ep, 0, 1, 0, pieces, 2, req), -EINVAL, "host memory");
    pass(rank, buf, MIB, part);
    CHECK_EQ(op.completions, 0);
    fabctx_mem_release(part);
    fabctx_mem_release(stale);
}

DEVICE_TEST(endings, bad_settings_are_refused, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_DEVICE);
    setenv("FABCTX_DEVICE_PATH", "fast", 1);
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EINVAL, "auto, direct, ipc or staged");
    setenv("FABCTX_DEVICE_PATH", " Staged ", 1);
    setenv("FABCTX_PINNED_MEMORY", "64k", 1);
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EINVAL, "1 MiB at least");
    setenv("FABCTX_PINNED_MEMORY", "3MiB", 1);
    setenv("FABCTX_DEVICE_RING_MEMORY", "4k", 1);
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EINVAL, "256 KiB at least");
    setenv("FABCTX_DEVICE_RING_MEMORY", "1 GiB", 1);
    opts.device_path = 9;
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EINVAL, "FABCTX_PATH_");
    opts.device_path = 0;
    job_open(rank, &opts);

    struct op op;
    CHECK_EQ(device_counters(rank).pinned_bytes, 0);
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, filled(GPU_PLAIN, 8, 0), 8, NULL,
                         op_start(&op)));
    CHECK_EQ(device_counters(rank).pinned_bytes, 3 * MIB / 4 * 3);
    job_close(rank, 0);
    CHECK_EQ(op.event.status, -ECANCELED);
}

JOB_TEST(endings, the_calls_need_the_feature, .ranks = 1)
{
    struct fabctx_device_counters counters = {.size = sizeof(counters)};
    uint32_t word;
    struct op op;
    struct fabctx_req *req = op_start(&op);
    CHECK_ERROR(fabctx_ep_device_counters(rank->ep, &counters), -EOPNOTSUPP, "FABCTX_DEVICE");
    CHECK_ERROR(fabctx_ep_trim(rank->ep), -EOPNOTSUPP, "FABCTX_DEVICE");
    CHECK_ERROR(fabctx_stream_send(rank->ep, NULL, 0, 0, NULL, 0, NULL, req), -EOPNOTSUPP,
                "FABCTX_DEVICE");
    CHECK_ERROR(fabctx_recv_signal(rank->ep, 0, 0, 0, NULL, 0, NULL, &word, 1, req), -EOPNOTSUPP,
                "FABCTX_DEVICE");
    CHECK_ERROR(fabctx_ep_trim(NULL), -EINVAL, "NULL");
}

DEVICE_TEST(endings, receives_are_cancelled_and_time_out, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, LARGE, 1);
    struct op cancelled, timed;
    CHECK_OK(fabctx_recv(rank->ep, rank->other, 99, 0, buf, LARGE, NULL, op_start(&cancelled)));
    CHECK_OK(
        fabctx_recv(rank->ep, FABCTX_PEER_ANY, 99, 0, buf, 8, NULL, op_start_timed(&timed, 5)));
    CHECK_OK(fabctx_cancel(rank->ep, &cancelled.req));
    CHECK_EQ(op_await(rank, &cancelled), -ECANCELED);
    CHECK_EQ(op_await(rank, &timed), -ETIMEDOUT);
    CHECK(gpu_holds(buf, LARGE, 1));
    job_barrier(rank);
    pass(rank, buf, LARGE, NULL);
}

/* A bug that another library had: UCXX's issue 729. */
DEVICE_TEST(endings, the_peer_never_sees_a_cancelled_send, .ranks = 2)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, LARGE, 1);
    struct op copying, queued;
    if (rank->id == 0) {
        post_half(rank, 99, buf, SMALL, NULL, &copying);
        post_half(rank, 99, buf, LARGE, NULL, &queued);
        CHECK_OK(fabctx_cancel(rank->ep, &queued.req));
        CHECK_OK(fabctx_cancel(rank->ep, &copying.req));
        CHECK_EQ(op_await(rank, &copying), -ECANCELED);
        CHECK_EQ(op_await(rank, &queued), -ECANCELED);
    }
    pass(rank, buf, LARGE - 1, NULL);
}

DEVICE_TEST(endings, a_send_that_times_out_unmatched_is_withdrawn, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, LARGE, rank->id ? 0 : 2);
    struct op op;
    greet(rank);
    if (rank->id == 0) {
        CHECK_OK(fabctx_send(rank->ep, 1, 99, buf, LARGE, NULL, op_start_timed(&op, 5)));
        CHECK_EQ(op_await(rank, &op), -ETIMEDOUT);
    }
    job_barrier(rank);
    pass(rank, buf, LARGE - 1, NULL);
}

/* Rank 0 has a long message under way to rank 1, which has matched it, and rank 1 one that is
 * unmatched. Afterwards rank 0 makes no progress. */
static void entangle(struct rank *rank, char *buf, struct op ops[2])
{
    greet(rank);
    if (rank->id == 0) {
        post_half(rank, 1, buf, LARGE, NULL, &ops[0]);
        progress_for(rank, 20);
    }
    job_barrier(rank);
    if (rank->id == 1) {
        CHECK_OK(fabctx_send(rank->ep, 0, 2, buf + LARGE, LARGE, NULL, op_start(&ops[1])));
        progress_for(rank, 20);
    }
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, buf, LARGE, NULL, op_start(&ops[0])));
        progress_for(rank, 20);
        CHECK(!ops[0].completions && !ops[1].completions);
    }
    job_barrier_with(NULL, NULL);
}

DEVICE_TEST(endings, a_dead_peer_fails_its_transfers, .ranks = 2)
{
    struct op ops[2];
    entangle(rank, filled(GPU_PLAIN, 2 * LARGE, 0), ops);
    if (rank->id == 0)
        job_die();
    CHECK_EQ(op_await(rank, &ops[0]), -ECONNRESET);
    CHECK_EQ(op_await(rank, &ops[1]), -ECONNRESET);
}

DEVICE_TEST(endings, removing_a_peer_fails_its_transfers, .ranks = 2)
{
    struct op ops[2];
    entangle(rank, filled(GPU_HOST, 2 * LARGE, 0), ops);
    if (rank->id == 1) {
        CHECK_OK(fabctx_peer_remove(rank->ep, 0));
        CHECK_EQ(op_await(rank, &ops[0]), -ECONNRESET);
        CHECK_EQ(op_await(rank, &ops[1]), -ECONNRESET);
    }
    job_barrier_with(NULL, NULL);
    job_close(rank, 0);
}

DEVICE_TEST(endings, what_a_dead_peer_announced_matches_no_receive, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    struct op op;
    if (rank->id == 0)
        post_half(rank, 1, buf, LARGE, NULL, &op);
    /* Messages keep their order, so once this one is through, the first one's announcement has
     * arrived. */
    pass(rank, filled(GPU_PLAIN, LARGE, 0), LARGE, NULL);
    job_barrier(rank);
    if (rank->id == 0)
        job_die();
    CHECK_OK(fabctx_recv(rank->ep, 0, 2, 0, NULL, 0, NULL, op_start(&op)));
    CHECK_EQ(op_await(rank, &op), -ECONNRESET);
    CHECK_OK(fabctx_peer_remove(rank->ep, 0));
    CHECK_OK(
        fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, buf, LARGE, NULL, op_start_timed(&op, 20)));
    CHECK_EQ(op_await(rank, &op), -ETIMEDOUT);
}

DEVICE_TEST(endings, close_gives_every_record_back_and_frees_all, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, 2 * LARGE, 0);
    long before = gpu_sim() ? gpu_sim()->live_objects() : 0;
    struct op ops[2] = {0};
    entangle(rank, buf, ops);
    job_close(rank, 0);
    /* The close may still hear that the peer has left. */
    for (int i = 0; i < (rank->id ? 2 : 1); i++)
        CHECK(ops[i].completions == 1 &&
              (ops[i].event.status == -ECANCELED || ops[i].event.status == -ECONNRESET));
    CHECK(!gpu_sim() || gpu_sim()->live_objects() == before);
}

DEVICE_TEST(endings, close_drains_a_send, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, 3 * MIB, rank->id ? 0 : 4);
    struct op op;
    post_half(rank, 1, buf, 3 * MIB, NULL, &op);
    if (rank->id == 1)
        op_await(rank, &op);
    job_close(rank, -1);
    CHECK(op.completions == 1 && op.event.status == 0 && gpu_holds(buf, 3 * MIB, 4));
}

DEVICE_TEST(endings, a_failed_copy_fails_only_its_message, .ranks = 2)
{
    skip_if_path_is_forced();
    if (!gpu_sim())
        job_skip("only the simulated device fails on request");
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    struct op op;
    for (int failing = 0; failing < 2; failing++) {
        if (rank->id == failing)
            gpu_sim()->fail("cuMemcpyAsync", 1);
        post_half(rank, 1, buf, LARGE, NULL, &op);
        CHECK_EQ(op_await(rank, &op), -EIO);
        pass(rank, buf, LARGE, NULL);
    }
    CHECK_OK(fabctx_ep_trim(rank->ep));
    gpu_sim()->fail("cuMemHostAlloc", 1);
    CHECK(fabctx_send(rank->ep, rank->other, 1, buf, 8, NULL, op_start(&op)) < 0);
    CHECK(strstr(fabctx_last_error(), "FABCTX_PINNED_MEMORY"));
    pass(rank, buf, SMALL, NULL);
}

DEVICE_TEST(endings, a_faulted_gpu_fails_what_waits_for_it, .ranks = 1)
{
    skip_if_path_is_forced();
    if (!gpu_sim())
        job_skip("only the simulated device fails on request");
    char *buf = filled(GPU_PLAIN, SMALL, 0);
    CUstream stream = gpu_stream_create();
    struct op ops[2];
    gpu_sim()->hold_streams(true);
    CHECK_OK(fabctx_send(rank->ep, 0, 1, buf, SMALL, NULL, op_start(&ops[0])));
    CHECK_OK(fabctx_stream_recv(rank->ep, stream, 0, 2, 0, buf, 8, NULL, op_start(&ops[1])));
    gpu_sim()->shut_down();
    CHECK_EQ(op_await(rank, &ops[0]), -EIO);
    CHECK_EQ(op_await(rank, &ops[1]), -EIO);
}

DEVICE_TEST(endings, a_mapped_send_that_was_given_back_is_never_taken_for_data,
            .configure = force_ipc)
{
    char *buf = filled(GPU_PLAIN, LARGE, 1);
    struct fabctx_mem *mem = registered(rank, buf, LARGE);
    struct op op;
    pass(rank, buf, LARGE, mem);
    if (rank->id == 0)
        post_half(rank, 1, buf, LARGE, mem, &op);
    pass(rank, filled(GPU_HOST, 8, 0), 8, NULL);
    job_barrier(rank);
    if (rank->id == 0) {
        CHECK_OK(fabctx_peer_remove(rank->ep, 1));
        CHECK_EQ(op_await(rank, &op), -ECONNRESET);
        gpu_fill(buf, LARGE, 2);
    }
    job_barrier(rank);
    if (rank->id == 1) {
        CHECK_OK(fabctx_recv(rank->ep, 0, 1, 0, buf, LARGE, NULL, op_start_timed(&op, 100)));
        while (!op.completions && !op.overdues)
            progress_once(rank);
        CHECK_OK(fabctx_peer_remove(rank->ep, 0));
        CHECK(op_await(rank, &op) < 0);
    }
    fabctx_mem_release(mem);
    job_barrier_with(NULL, NULL);
    job_close(rank, 0);
}

/* Rank 1 and its senders take turns until it has given them credit: for the announcements, the
 * ACCEPTs, the OFFERs and the CREDITs. */
static void give_credit(struct rank *rank, bool sends)
{
    for (int step = 0; step < 4; step++) {
        if (step % 2 ? rank->id == 1 : sends)
            progress_for(rank, 10);
        job_barrier_with(NULL, NULL);
    }
}

DEVICE_TEST(endings, a_send_ends_when_its_receiver_removes_it_after_giving_credit, .ranks = 2)
{
    char *buf = filled(rank->id ? GPU_PLAIN : GPU_HOST, LARGE, 0);
    struct op op;
    pass(rank, buf, LARGE, NULL);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    post_half(rank, 1, buf, LARGE, NULL, &op);
    give_credit(rank, rank->id == 0);
    if (rank->id == 1) {
        CHECK_OK(fabctx_peer_remove(rank->ep, 0));
        progress_once(rank);
    }
    job_barrier_with(NULL, NULL);
    int status = op_await(rank, &op);
    CHECK(status == -ECONNRESET || !status);
}

static void least_staged(struct fabctx_ep_opts *opts)
{
    least_pinned(opts);
    force_staged(opts);
}

DEVICE_TEST(endings, silent_senders_that_hold_every_slot_hold_up_no_other, .ranks = 5,
            .configure = least_staged)
{
    char *buf = filled(GPU_PLAIN, LARGE, 0), *other = filled(GPU_PLAIN, LARGE, 0);
    struct op ops[3];
    for (fabctx_peer silent = 2; silent < 5; silent++) {
        if (rank->id == 1)
            CHECK_OK(recv_now(rank, 2, NULL, 0).status);
        else if (rank->id == (int)silent)
            send_now(rank, 1, 2, NULL, 0);
        job_barrier(rank);
    }
    job_barrier_with(NULL, NULL);
    for (fabctx_peer i = 0; i < 3 && rank->id == 1; i++)
        CHECK_OK(fabctx_recv(rank->ep, 2 + i, 1, 0, other, LARGE, NULL, op_start(&ops[i])));
    if (rank->id > 1)
        CHECK_OK(fabctx_send(rank->ep, 1, 1, other, LARGE, NULL, op_start(ops)));
    give_credit(rank, rank->id > 1);
    if (rank->id < 2)
        pass(rank, buf, LARGE, NULL);
    job_barrier_with(NULL, NULL);
    op_await_all(rank, ops, rank->id == 1 ? 3 : rank->id > 1);
}
