/* FABCTX_MATCH under floods, and with peers that stall, die, are removed and return. */
#include "support/op.h"

#include <stdlib.h>
#include <string.h>

#define CAP (1 << 20)
#define LONG 100000
#define LAST_TAG UINT64_MAX

static struct fabctx_match_counters counters_of(const struct rank *rank)
{
    struct fabctx_match_counters counters = {.size = sizeof(counters)};
    CHECK_OK(fabctx_ep_match_counters(rank->ep, &counters));
    return counters;
}

static void await_unexpected(struct rank *rank, uint64_t count)
{
    while (counters_of(rank).unexpected != count)
        progress_once(rank);
}

static struct op *send_numbered(struct rank *rank, size_t count, const void *buf, size_t len)
{
    struct op *ops = zeroed((count + 1) * sizeof(*ops));
    for (size_t i = 0; i < count; i++)
        CHECK_OK(fabctx_send(rank->ep, 0, i, buf, len, NULL, op_start(&ops[i])));
    CHECK_OK(fabctx_send(rank->ep, 0, LAST_TAG, NULL, 0, NULL, op_start(&ops[count])));
    return ops;
}

static void announce_two(struct rank *rank, fabctx_peer to, const char *buf, struct op ops[2])
{
    for (int i = 0; i < 2; i++)
        CHECK_OK(fabctx_send(rank->ep, to, 1, buf, LONG, NULL, op_start(&ops[i])));
}

static void least_cap(struct fabctx_ep_opts *opts)
{
    opts->unexpected_memory = CAP;
}

/* Rank 1 floods with the smallest messages, which cost most beside their bytes, and rank 2 with the
 * largest that travel in one pack. */
JOB_TEST(match, floods_stay_under_the_cap_and_a_later_message_arrives, .ranks = 4,
         .features = FABCTX_MATCH, .configure = least_cap)
{
    const size_t counts[] = {0, 12000, 300}, lengths[] = {0, 0, 15000};
    char *buf = patterned(lengths[2], 1);
    struct op *ops = rank->id == 1 || rank->id == 2
                         ? send_numbered(rank, counts[rank->id], buf, lengths[rank->id])
                         : NULL;
    if (rank->id == 0) {
        recv_now(rank, LAST_TAG, NULL, 0);
        recv_now(rank, LAST_TAG, NULL, 0);
        /* A matched announcement still counts until its answer has left. */
        await_unexpected(rank, counts[1] + counts[2]);
        struct fabctx_match_counters counters = counters_of(rank);
        CHECK(counters.peak_memory > CAP / 2 && counters.peak_memory <= CAP);
        CHECK(counters.announcements && counters.throttled);
    }
    job_barrier(rank);
    /* One that has had no part in it still needs no receive. */
    if (rank->id == 3)
        send_now(rank, 0, LAST_TAG, buf, 100);
    job_barrier(rank);
    for (int from = 1; rank->id == 0 && from < 3; from++) {
        ops = zeroed(counts[from] * sizeof(*ops));
        for (size_t i = counts[from]; i--;)
            CHECK_OK(
                fabctx_recv(rank->ep, from, i, 0, buf, lengths[from], NULL, op_start(&ops[i])));
        op_await_all(rank, ops, counts[from]);
        free(ops);
        ops = NULL;
    }
    if (ops)
        op_await_all(rank, ops, counts[rank->id] + 1);
    CHECK(rank->id ||
          (recv_now(rank, LAST_TAG, buf, 100).source == 3 && !counters_of(rank).memory));
    CHECK(pattern_holds(buf, lengths[2], 1));
    free(ops);
    free(buf);
}

static void few_announcements(struct fabctx_ep_opts *opts)
{
    opts->announcements = 100;
}

JOB_TEST(match, a_stall_at_the_limit_of_announcements_is_reported, .features = FABCTX_MATCH,
         .configure = few_announcements)
{
    const size_t count = 5000;
    char *buf = zeroed(LONG);
    struct op last;
    if (rank->id) {
        struct op *ops = send_numbered(rank, count, buf, LONG);
        op_await_all(rank, ops, count + 1);
        free(ops);
    } else {
        int status;
        CHECK_OK(fabctx_recv(rank->ep, 1, LAST_TAG, 0, NULL, 0, NULL, op_start(&last)));
        while (!(status = fabctx_wait(rank->ep, 100)))
            continue;
        CHECK_ERROR(status, -ENOBUFS, "FABCTX_ANNOUNCEMENTS");
        CHECK(counters_of(rank).announcements < count / 2);
        for (size_t i = 0; i < count; i++)
            CHECK_EQ(recv_now(rank, i, NULL, 0).status, -EMSGSIZE);
        CHECK_EQ(op_await(rank, &last), 0);
    }
    free(buf);
}

JOB_TEST(match, receives_of_many_patterns_keep_their_order, .ranks = 1, .features = FABCTX_MATCH)
{
    enum {
        COUNT = 640
    };
    struct op *ops = zeroed(COUNT * sizeof(*ops));
    uint64_t got[COUNT];
    /* Each pair has one tag and one of 40 masks, and the messages come in the reverse order. */
    for (uint64_t i = 0; i < COUNT; i++)
        CHECK_OK(fabctx_recv(rank->ep, i % 2 ? 0 : FABCTX_PEER_ANY, i / 2 << 8, i % 40, &got[i],
                             sizeof(*got), NULL, op_start(&ops[i])));
    for (uint64_t pair = COUNT / 2; pair--;)
        for (uint64_t i = 2 * pair; i < 2 * pair + 2; i++)
            send_now(rank, 0, pair << 8, &i, sizeof(i));
    op_await_all(rank, ops, COUNT);
    for (uint64_t i = 0; i < COUNT; i++)
        CHECK_EQ(got[i], i);
    free(ops);
}

JOB_TEST(match, sends_to_a_stalled_peer_wait_and_hold_up_no_other, .ranks = 3,
         .features = FABCTX_MATCH)
{
    const size_t count = 200, len = 8000;
    char *buf = zeroed(len);
    struct op *ops = NULL;
    if (rank->id == 1) {
        send_now(rank, 0, 0, NULL, 0);
    } else if (rank->id == 0) {
        recv_now(rank, 0, NULL, 0);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        ops = send_numbered(rank, count, buf, len);
        send_now(rank, 2, 1, buf, len);
        CHECK_OK(fabctx_cancel(rank->ep, &ops[count - 1].req));
        CHECK_EQ(op_await(rank, &ops[count - 1]), -ECANCELED);
    } else if (rank->id == 2) {
        recv_now(rank, 1, buf, len);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        recv_now(rank, LAST_TAG, NULL, 0);
        CHECK_EQ(counters_of(rank).unexpected, count - 1);
    } else if (ops) {
        op_await_all(rank, ops, count - 1);
        CHECK_EQ(op_await(rank, &ops[count]), 0);
    }
    free(ops);
    free(buf);
}

/* On shm, packs above 4 KiB would complete in order across all peers. */
JOB_TEST(match, bursts_for_a_stalled_peer_hold_up_no_other, .ranks = 3, .features = FABCTX_MATCH)
{
    const size_t count = 20;
    char *buf = zeroed(1000);
    struct op *ops = NULL, others[20];
    if (rank->id != 0)
        send_now(rank, 0, 0, NULL, 0);
    for (int i = 0; rank->id == 0 && i < 2; i++)
        recv_now(rank, 0, NULL, 0);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        ops = send_numbered(rank, count, buf, 1000);
        progress_once(rank);
        for (size_t i = 0; i < count; i++)
            CHECK_OK(fabctx_send(rank->ep, 2, 1, buf, 1000, NULL, op_start(&others[i])));
        op_await_all(rank, others, count);
    }
    for (size_t i = 0; rank->id == 2 && i < count; i++)
        recv_now(rank, 1, buf, 1000);
    job_barrier_with(NULL, NULL);
    if (ops)
        op_await_all(rank, ops, count + 1);
    else if (rank->id == 0)
        recv_now(rank, LAST_TAG, NULL, 0);
    free(ops);
    free(buf);
}

JOB_TEST(match, an_inject_names_the_flood_that_holds_it_back, .features = FABCTX_MATCH,
         .configure = least_cap)
{
    size_t len = rank->info.max_inject;
    char *buf = zeroed(len);
    if (rank->id) {
        while (!fabctx_inject(rank->ep, 0, 1, buf, len) ||
               !strstr(fabctx_last_error(), "too many unmatched"))
            progress_once(rank);
        CHECK_EQ(fabctx_inject(rank->ep, 0, 1, buf, len), -EAGAIN);
    }
    job_barrier(rank);
    job_close(rank, 0);
    free(buf);
}

JOB_TEST(match, a_removed_senders_announcements_take_no_receive, .ranks = 3,
         .features = FABCTX_MATCH)
{
    char *buf = zeroed(LONG);
    struct fabctx_claim *claim = NULL;
    struct op ops[3];
    if (rank->id == 1) {
        announce_two(rank, 0, buf, ops);
    } else if (rank->id == 0) {
        await_unexpected(rank, 2);
        CHECK_OK(fabctx_probe(rank->ep, 1, 1, 0, NULL, &claim));
        CHECK_OK(fabctx_peer_remove(rank->ep, 1));
        CHECK_OK(fabctx_recv_claimed(rank->ep, claim, buf, LONG, NULL, op_start(ops)));
        CHECK_EQ(op_await(rank, ops), -ECONNRESET);
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, buf, LONG, NULL, op_start(ops)));
    }
    job_barrier(rank);
    /* This one finds the receive posted. */
    if (rank->id == 1) {
        CHECK_OK(fabctx_send(rank->ep, 0, 1, buf, LONG, NULL, op_start(&ops[2])));
        send_now(rank, 0, 2, NULL, 0);
    } else if (rank->id == 0) {
        recv_now(rank, 2, NULL, 0);
    }
    job_barrier(rank);
    if (rank->id == 2)
        send_now(rank, 0, 1, buf, 8);
    else if (rank->id == 0)
        CHECK(op_await(rank, ops) == 0 && ops->event.source == 2);
    job_barrier(rank);
    job_close(rank, 0);
    free(buf);
}

JOB_TEST(match, a_stall_for_a_sender_that_is_not_added_is_reported, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_MATCH);
    char mine[FABCTX_ADDRESS_MAX] = {0}, theirs[sizeof(mine)], *buf = zeroed(1000);
    const size_t count = 1000;
    fabctx_peer peer;
    job_open_alone(rank, &opts);
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
    job_exchange(rank, mine, !rank->id, theirs, sizeof(mine));
    if (rank->id) {
        CHECK_OK(fabctx_peer_add(rank->ep, theirs, sizeof(theirs), &peer));
        struct op *ops = send_numbered(rank, count, buf, 1000);
        op_await_all(rank, ops, count + 1);
        free(ops);
    } else {
        struct op last;
        int status;
        CHECK_OK(
            fabctx_recv(rank->ep, FABCTX_PEER_ANY, LAST_TAG, 0, NULL, 0, NULL, op_start(&last)));
        while (!(status = fabctx_wait(rank->ep, 100)))
            continue;
        CHECK_ERROR(status, -ENOBUFS, "add every sender");
        CHECK_OK(fabctx_peer_add(rank->ep, theirs, sizeof(theirs), &peer));
        CHECK_EQ(op_await(rank, &last), 0);
    }
    free(buf);
}

JOB_TEST(match, a_dead_senders_announcements_go_and_its_short_messages_stay, .ranks = 3,
         .features = FABCTX_MATCH)
{
    char *buf = zeroed(LONG);
    struct fabctx_claim *claim = NULL;
    struct op ops[3];
    if (rank->id == 1) {
        announce_two(rank, 0, buf, ops);
        send_now(rank, 0, 2, buf, 8);
    } else if (rank->id == 0) {
        await_unexpected(rank, 3);
        CHECK_OK(fabctx_probe(rank->ep, 1, 1, 0, NULL, &claim));
    }
    job_barrier(rank);
    if (rank->id == 1)
        job_die();
    if (rank->id == 0) {
        await_unexpected(rank, 2);
        CHECK_OK(fabctx_recv_claimed(rank->ep, claim, buf, LONG, NULL, op_start(ops)));
        CHECK_EQ(op_await(rank, ops), -ECONNRESET);
        CHECK_EQ(recv_now(rank, 2, buf, LONG).source, 1);
    }
    job_barrier(rank);
    if (rank->id == 2)
        send_now(rank, 0, 1, buf, LONG);
    else
        CHECK_EQ(recv_now(rank, 1, buf, LONG).source, 2);
    free(buf);
}

JOB_TEST(match, a_removal_gives_both_ends_of_a_long_message_their_buffers_back,
         .features = FABCTX_MATCH)
{
    char *buf = zeroed(LONG);
    struct op op;
    CHECK_OK(fabctx_send(rank->ep, rank->other, 1, buf, LONG, NULL, op_start(&op)));
    await_unexpected(rank, 1);
    job_barrier(rank);
    if (rank->id == 0)
        CHECK_OK(fabctx_peer_remove(rank->ep, 1));
    CHECK_EQ(op_await(rank, &op), -ECONNRESET);
    CHECK_EQ(counters_of(rank).unexpected, 0);
    free(buf);
}

JOB_TEST(match, a_long_message_waits_until_its_sender_is_added, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_MATCH);
    char *buf = rank->id ? patterned(LONG, 2) : zeroed(LONG), address[2048];
    size_t len = sizeof(address);
    fabctx_peer peer;
    struct op ops[2];
    job_open_alone(rank, &opts);
    CHECK_OK(fabctx_ep_address(rank->ep, address, &len));
    if (rank->id) {
        char servers[sizeof(address)];
        job_exchange(rank, address, 0, servers, sizeof(address));
        CHECK_OK(fabctx_peer_add(rank->ep, servers, sizeof(servers), &peer));
        announce_two(rank, peer, buf, ops);
        send_now(rank, peer, 2, address, len);
        CHECK(op_await(rank, &ops[0]) == -ECONNRESET && op_await(rank, &ops[1]) == 0);
    } else {
        job_exchange(rank, address, 0, address, sizeof(address));
        struct fabctx_event event = recv_now(rank, 2, address, sizeof(address));
        CHECK(event.source == FABCTX_PEER_ANY && !(event.valid & FABCTX_EV_SOURCE));
        /* Nothing tells whether such a sender lives, so a receive need not wait for it. */
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, buf, LONG, NULL,
                             op_start_timed(&ops[0], 10)));
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, buf, LONG, NULL, op_start(&ops[1])));
        CHECK_EQ(op_await(rank, &ops[0]), -ETIMEDOUT);
        CHECK_OK(fabctx_peer_add(rank->ep, address, event.len, &peer));
        CHECK(op_await(rank, &ops[1]) == 0 && ops[1].event.source == peer &&
              pattern_holds(buf, LONG, 2));
    }
    free(buf);
}
