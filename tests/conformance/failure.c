/* Peers that die, close or are removed. */
#include "support/op.h"

#include <stdlib.h>
#include <unistd.h>

#define LARGE ((size_t)32 << 20)

struct failures {
    int count;
    fabctx_peer peer;
};

static void note_failure(void *arg, fabctx_peer peer, int status)
{
    struct failures *failures = arg;
    CHECK_ERROR(status, -ECONNRESET, "has failed");
    failures->count++;
    failures->peer = peer;
}

static struct failures *watch_failures(struct rank *rank)
{
    static struct failures failures;
    CHECK_OK(fabctx_ep_on_peer_failure(rank->ep, note_failure, &failures));
    return &failures;
}

static void await_failure(struct rank *rank, const struct failures *failures, fabctx_peer peer)
{
    while (!failures->count)
        CHECK(fabctx_wait(rank->ep, -1) >= 0);
    CHECK(failures->count == 1 && failures->peer == peer);
}

static void send_must_fail(struct rank *rank, fabctx_peer to)
{
    struct op op;
    int status = fabctx_send(rank->ep, to, 1, "hello", 5, NULL, op_start(&op));
    CHECK_EQ(status ? status : op_await(rank, &op), -ECONNRESET);
}

JOB_TEST(failure, a_first_send_to_a_killed_peer_fails_and_others_go_on, .ranks = 3)
{
    struct failures *failures = watch_failures(rank);
    if (rank->id == 2)
        job_die();
    job_await_end(2);
    if (rank->id == 0) {
        send_must_fail(rank, 2);
        await_failure(rank, failures, 2);
        CHECK_ERROR(fabctx_inject(rank->ep, 2, 1, "", 0), -ECONNRESET, "peer 2 has failed");
    }
    greet(rank);
}

static void short_connect_timeout(struct fabctx_ep_opts *opts)
{
    opts->connect_timeout_ms = 300;
}

JOB_TEST(failure, a_first_send_to_a_closed_endpoint_fails, .configure = short_connect_timeout)
{
    if (rank->id == 1)
        job_close(rank, 0);
    job_barrier(rank);
    if (rank->id == 0)
        send_must_fail(rank, 1);
}

JOB_TEST(failure, a_peer_that_is_slow_to_start_is_no_failure, 0)
{
    /* Past the 5 s at which psm2 would abort. */
    if (rank->id == 1)
        usleep(job_provider_is("psm2") ? 6000000 : 600000);
    greet(rank);
}

JOB_TEST(failure, what_a_dead_peer_sent_can_be_received_and_the_rest_fails,
         .features = FABCTX_SOURCE)
{
    struct failures *failures = watch_failures(rank);
    struct op waiting, late;
    int got = 0;
    greet(rank);
    if (rank->id == 1)
        send_now(rank, 0, 1, &(int){8}, 4);
    progress_for(rank, 20);
    job_barrier(rank);
    if (rank->id == 1)
        job_die();
    CHECK_OK(fabctx_recv(rank->ep, 1, 2, 0, NULL, 0, NULL, op_start(&waiting)));
    await_failure(rank, failures, 1);
    CHECK_EQ(op_await(rank, &waiting), -ECONNRESET);
    for (int round = 0; round < 2; round++) {
        CHECK_OK(fabctx_recv(rank->ep, 1, 1, 0, &got, 4, NULL, op_start(&late)));
        CHECK_EQ(op_await(rank, &late), round ? -ECONNRESET : 0);
    }
    CHECK(got == 8 && failures->count == 1);
    job_close(rank, -1);
}

/* Waits until the request fails or is overdue, and closes. A provider may keep it until then. */
static void await_failure_and_close(struct rank *rank, struct op *op)
{
    while (!op->completions && !op->overdues)
        CHECK(fabctx_wait(rank->ep, -1) >= 0);
    job_close(rank, 0);
    CHECK(op->completions == 1 && op->event.status != 0 && op->overdues <= 1);
}

JOB_TEST(failure, the_receiver_survives_a_sender_killed_in_a_large_message, 0)
{
    char *buf = zeroed(LARGE);
    struct op op;
    greet(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        CHECK_OK(fabctx_send(rank->ep, 0, 1, buf, LARGE, NULL, op_start(&op)));
        job_die();
    }
    job_await_end(1);
    CHECK_OK(
        fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, buf, LARGE, NULL, op_start_timed(&op, 200)));
    await_failure_and_close(rank, &op);
    free(buf);
}

JOB_TEST(failure, a_large_send_to_a_killed_peer_is_reported_and_others_go_on, .ranks = 3)
{
    char *buf = zeroed(LARGE);
    struct op op;
    if (rank->id == 0)
        send_now(rank, 2, 2, NULL, 0);
    if (rank->id == 2)
        recv_now(rank, 2, NULL, 0);
    job_barrier(rank);
    if (rank->id == 2)
        job_die();
    job_await_end(2);
    int refused = rank->id == 0 ? fabctx_send(rank->ep, 2, 1, buf, LARGE, NULL, op_start(&op)) : -1;
    greet(rank);
    if (!refused)
        await_failure_and_close(rank, &op);
    else if (rank->id == 0)
        CHECK_EQ(refused, -ECONNRESET);
    free(buf);
}

JOB_TEST(failure, removal_fails_what_waits_and_frees_the_number, .ranks = 3,
         .features = FABCTX_SOURCE)
{
    char mine[FABCTX_ADDRESS_MAX], second[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(mine);
    struct op receive, any;
    fabctx_peer peer;
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &len));
    job_exchange(rank, mine, 2, second, sizeof(second));
    if (rank->id == 0) {
        CHECK_OK(fabctx_recv(rank->ep, 2, 1, 0, NULL, 0, NULL, op_start(&receive)));
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 3, 0, NULL, 0, NULL, op_start(&any)));
        CHECK_OK(fabctx_peer_remove(rank->ep, 2));
        CHECK_EQ(receive.completions, 0);
        CHECK_EQ(op_await(rank, &receive), -ECONNRESET);
        CHECK_ERROR(fabctx_peer_remove(rank->ep, 2), -ENOENT, "no peer 2");
        CHECK_EQ(fabctx_send(rank->ep, 2, 1, NULL, 0, NULL, &receive.req), -ENOENT);
        CHECK(fabctx_peer_add(rank->ep, second, sizeof(second), &peer) == 0 && peer == 2);
    }
    greet(rank);
    if (rank->id == 0) {
        send_now(rank, 2, 4, NULL, 0);
        CHECK(op_await(rank, &any) == 0 && any.event.source == 2);
    } else if (rank->id == 2) {
        CHECK_EQ(recv_now(rank, 4, NULL, 0).source, 0);
        send_now(rank, 0, 3, NULL, 0);
    }
}

JOB_TEST(failure, a_peer_that_was_in_use_can_be_removed_and_added_again, 0)
{
    char mine[FABCTX_ADDRESS_MAX], theirs[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(mine);
    fabctx_peer peer;
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &len));
    job_exchange(rank, mine, (int)rank->other, theirs, sizeof(theirs));
    for (int round = 0; round < 4; round++) {
        greet(rank);
        if (round < 2 ? rank->id == round : true) {
            CHECK_OK(fabctx_peer_remove(rank->ep, rank->other));
            progress_for(rank, 20);
            CHECK(fabctx_peer_add(rank->ep, theirs, sizeof(theirs), &peer) == 0 &&
                  peer == rank->other);
        }
        progress_for(rank, 20);
        job_barrier(rank);
    }
    greet(rank);
}

JOB_TEST(failure, large_messages_of_a_removed_peer_do_no_harm, 0)
{
    const size_t len = 1 << 20;
    char *buf = rank->id == 1 ? patterned(len, 1) : zeroed(len);
    struct op sends[2];
    greet(rank);
    /* One arrives before the removal, and one after. */
    for (int i = 0; i < 2; i++) {
        if (rank->id == 1)
            CHECK_OK(fabctx_send(rank->ep, 0, 1, buf, len, NULL, op_start(&sends[i])));
        job_barrier(rank);
        progress_for(rank, 20);
        if (rank->id == 0 && i == 0)
            CHECK_OK(fabctx_peer_remove(rank->ep, 1));
        job_barrier(rank);
    }
    /* With FABCTX_MATCH, nothing can fetch their bytes, and so they match nothing. */
    if (rank->id == 0 && job_matches())
        CHECK_EQ(fabctx_probe(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, NULL), -ENOMSG);
    for (int i = 0, status = 0; rank->id == 0 && i < 2 && !status && !job_matches(); i++) {
        status = recv_now(rank, 1, buf, len).status;
        /* UCX closes the connection over which it would fetch them. */
        CHECK(status ? status == -ECONNRESET && job_provider_is("ucx")
                     : pattern_holds(buf, len, 1));
    }
    job_barrier(rank);
    job_close(rank, 0);
    free(buf);
}

static void medium_connect_timeout(struct fabctx_ep_opts *opts)
{
    opts->connect_timeout_ms = 1500;
}

JOB_TEST(failure, time_spent_computing_does_not_count_against_a_connection,
         .configure = medium_connect_timeout)
{
    struct op op;
    if (job_on_psm() && !job_provider_is("psm2-native"))
        job_skip("it connects inside the post, with a time-out of its own");
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(fabctx_send(rank->ep, 1, 1, NULL, 0, NULL, op_start(&op)));
        usleep(1600000);
        progress_once(rank);
    }
    job_barrier_with(NULL, NULL);
    CHECK_EQ(rank->id == 0 ? op_await(rank, &op) : recv_now(rank, 1, NULL, 0).status, 0);
}
