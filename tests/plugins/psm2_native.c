/* What only "psm2-native" has: its refusals, its connects, and sharing libpsm2 with libfabric. */
#include "support/op.h"

#include <stdlib.h>
#include <unistd.h>

static void require_psm2(void)
{
    if (!job_provider_is("psm2-native"))
        cr_skip_test("PSM2 exists only on x86-64");
}

TestSuite(psm2_native, .init = require_psm2);

JOB_TEST(psm2_native, what_it_lacks_is_refused_at_open, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_RMA);
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EOPNOTSUPP, "\"psm2\"");
    opts.features = FABCTX_ATOMIC;
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EOPNOTSUPP, "\"psm2\"");
    opts.features = 0;
    opts.nic = "hfi1_9";
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -ENODEV, "hfi1_0");
}

static void allow_native_peers(struct fabctx_ep_opts *opts)
{
    (void)opts;
    setenv("PSM2_KASSIST_MODE", "none", 1);
}

JOB_TEST(psm2_native, an_address_that_would_abort_libpsm2_is_refused, .ranks = 1,
         .configure = allow_native_peers)
{
    fabctx_peer peer;
    uint64_t epid = UINT64_MAX;
    CHECK_ERROR(fabctx_peer_add_native(rank->ep, &epid, sizeof(epid), 0, &peer), -EINVAL, "epid");
    CHECK_ERROR(fabctx_peer_add_native(rank->ep, &epid, 4, 0, &peer), -EINVAL, "epid");
}

JOB_TEST(psm2_native, it_takes_turns_with_libfabrics_psm2, .no_endpoint = true)
{
    /* More often than the simulated adapter has contexts. */
    for (int turn = 0; turn < 40; turn++) {
        struct fabctx_ep_opts opts = job_options(rank, 0);
        opts.provider = turn % 4 == 1 ? "psm2" : "psm2-native";
        job_open(rank, &opts);
        greet(rank);
        job_barrier(rank);
        job_close(rank, 1000);
        job_barrier(rank);
    }
}

JOB_TEST(psm2_native, without_a_card_it_shares_the_one_address_with_psm2, .ranks = 1)
{
    struct fabctx_ep *second;
    struct fabctx_ep_opts opts = job_options(rank, 0);
    if (!getenv("FABCTX_PSM2_SHM"))
        job_skip("an adapter gives each endpoint an address of its own");
    CHECK_ERROR(fabctx_ep_open(&opts, &second), -EBUSY, "second PSM2 endpoint");
    opts.provider = "psm2";
    CHECK_ERROR(fabctx_ep_open(&opts, &second), -EBUSY, "second PSM2 endpoint");
    CHECK_OK(fabctx_inject(rank->ep, 0, 1, NULL, 0));
    CHECK_OK(recv_now(rank, 1, NULL, 0).status);
}

static void impatient(struct fabctx_ep_opts *opts)
{
    opts->connect_timeout_ms = 200;
}

static void nap(void *unused)
{
    (void)unused;
    usleep(1000);
}

/* Between ranks 0 and 1, with no barrier. */
static void round_trip(struct rank *rank)
{
    if (rank->id == 0)
        send_now(rank, 1, 2, NULL, 0);
    CHECK_OK(recv_now(rank, 2, NULL, 0).status);
    if (rank->id == 1)
        send_now(rank, 0, 2, NULL, 0);
}

JOB_TEST(psm2_native, a_connect_that_times_out_is_an_error, .ranks = 3, .configure = impatient)
{
    struct op unanswered;
    if (rank->id == 2) {
        job_barrier_with(nap, NULL);
        return;
    }
    round_trip(rank);
    if (rank->id == 0)
        CHECK_OK(fabctx_send(rank->ep, 2, 1, NULL, 0, NULL, op_start(&unanswered)));
    round_trip(rank);
    if (rank->id == 0) {
        CHECK_EQ(op_await(rank, &unanswered), -ECONNRESET);
        CHECK_ERROR(fabctx_inject(rank->ep, 2, 1, NULL, 0), -ECONNRESET, "connect_timeout_ms");
    }
    job_barrier(rank);
}

JOB_TEST(psm2_native, a_peer_that_answers_late_is_reached_and_holds_up_no_other, .ranks = 3)
{
    struct op late;
    if (rank->id == 2) {
        job_barrier_with(nap, NULL);
        CHECK_OK(recv_now(rank, 1, NULL, 0).status);
        return;
    }
    round_trip(rank);
    if (rank->id == 0)
        CHECK_OK(fabctx_send(rank->ep, 2, 1, NULL, 0, NULL, op_start(&late)));
    /* If every round tried to connect again, these would take longer than the job may. */
    for (int i = 0; i < 50; i++)
        round_trip(rank);
    job_barrier(rank);
    if (rank->id == 0)
        CHECK_OK(op_await(rank, &late));
}

/* PSM2_DEVICES changes after libpsm2 has read it, so only fabctx believes that the peer is reached
 * through an adapter. */
JOB_TEST(psm2_native, a_peer_behind_the_card_is_tried_only_once, .configure = impatient)
{
    char mine[FABCTX_ADDRESS_MAX], theirs[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(mine);
    fabctx_peer peer;
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &len));
    job_exchange(rank, mine, 1, theirs, sizeof(theirs));
    setenv("PSM2_DEVICES", "self,hfi", 1);
    job_barrier_with(nap, NULL);
    if (rank->id == 0)
        CHECK_EQ(fabctx_inject(rank->ep, 1, 1, NULL, 0), -ECONNRESET);
    job_barrier_with(nap, NULL);
    /* Rank 1 would answer now. */
    if (rank->id == 0) {
        CHECK_OK(fabctx_peer_remove(rank->ep, 1));
        CHECK_OK(fabctx_peer_add(rank->ep, theirs, sizeof(theirs), &peer));
        CHECK_EQ(fabctx_inject(rank->ep, peer, 1, NULL, 0), -ECONNRESET);
    }
    job_barrier(rank);
    job_leave();
}
