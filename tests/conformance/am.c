/* Active messages. */
#include "support/op.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    REQUEST = 1,
    REPLY = 255
};

struct tally {
    struct rank *rank;
    uint64_t next[JOB_MAX_RANKS], replies;
    size_t reply_len;
    bool inside;
};

static struct fabctx_am_counters counters_of(struct rank *rank)
{
    struct fabctx_am_counters counters = {.size = sizeof(counters)};
    CHECK_OK(fabctx_ep_am_counters(rank->ep, &counters));
    return counters;
}

static void send_waiting(struct rank *rank, fabctx_peer to, unsigned id, const void *payload,
                         size_t len)
{
    int status;
    while ((status = fabctx_am_send(rank->ep, to, id, payload, len)) == -EAGAIN)
        progress_once(rank);
    CHECK_EQ(status, 0);
}

static void send_sequence(struct rank *rank, fabctx_peer to, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        send_waiting(rank, to, REQUEST, &i, sizeof(i));
}

static void await_count(struct rank *rank, const uint64_t *count, uint64_t wanted)
{
    while (*count < wanted)
        progress_once(rank);
}

static void on_request(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    static const char reply[16384];
    struct tally *tally = arg;
    CHECK(!tally->inside && len == sizeof(uint64_t) && (uintptr_t)payload % 8 == 0);
    CHECK_EQ(*(const uint64_t *)payload, tally->next[source]++);
    tally->inside = true;
    if (tally->reply_len)
        CHECK_OK(fabctx_am_send(tally->rank->ep, source, REPLY, reply, tally->reply_len));
    if (tally->next[source] % 4096 == 1)
        CHECK_EQ(fabctx_progress(tally->rank->ep), 0);
    tally->inside = false;
}

static void on_reply(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    struct tally *tally = arg;
    (void)source;
    (void)payload;
    CHECK(!tally->inside && len == tally->reply_len);
    tally->replies++;
}

/* It outlives the body, as handlers may run until the close. */
static struct tally *start_tally(struct rank *rank, size_t reply_len)
{
    static struct tally tally;
    tally = (struct tally){.rank = rank, .reply_len = reply_len};
    CHECK_OK(fabctx_am_handle(rank->ep, REQUEST, on_request, &tally));
    CHECK_OK(fabctx_am_handle(rank->ep, REPLY, on_reply, &tally));
    return &tally;
}

static size_t length_of(uint64_t index, size_t max)
{
    return index % 50 == 49 ? max : index / 3 % 70;
}

static void on_mixed(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    struct tally *tally = arg;
    uint64_t index = tally->next[source]++;
    CHECK(source == tally->rank->other && (uintptr_t)payload % 8 == 0);
    CHECK_EQ(len, length_of(index, tally->rank->info.max_am));
    CHECK(pattern_holds(payload, len, (unsigned)index));
}

JOB_TEST(am, every_id_and_length_arrives_in_order, .features = FABCTX_AM)
{
    enum {
        COUNT = 6000
    };
    struct tally *tally = start_tally(rank, 0);
    char *payload = zeroed(rank->info.max_am);
    CHECK(rank->info.max_am >= 8192);
    for (unsigned id = 0; id < FABCTX_AM_IDS; id++)
        CHECK_OK(fabctx_am_handle(rank->ep, id, on_mixed, tally));
    for (unsigned i = 0; i < COUNT; i++) {
        size_t len = length_of(i, rank->info.max_am);
        pattern_fill(payload, len, i);
        send_waiting(rank, rank->other, i / 2 % FABCTX_AM_IDS, payload, len);
    }
    await_count(rank, &tally->next[rank->other], COUNT);
    job_barrier(rank);
    struct fabctx_am_counters counters = counters_of(rank);
    CHECK(counters.sent == COUNT && counters.handled == COUNT && counters.packs < COUNT / 4);
    free(payload);
}

static void small_cap(struct fabctx_ep_opts *opts)
{
    opts->am_memory = 1 << 20;
}

JOB_TEST(am, all_ranks_flood_all_with_replies_within_the_cap, .ranks = 3, .features = FABCTX_AM,
         .configure = small_cap)
{
    enum {
        COUNT = 200000
    };
    struct tally *tally = start_tally(rank, 8);
    for (uint64_t i = 0; i < COUNT; i++)
        for (int to = 0; to < rank->count; to++)
            send_waiting(rank, to, REQUEST, &i, sizeof(i));
    await_count(rank, &tally->replies, 3 * COUNT);
    job_barrier(rank);
    CHECK(counters_of(rank).peak_memory <= 1 << 20);
    CHECK_EQ(counters_of(rank).handled, 6 * COUNT);
}

JOB_TEST(am, large_replies_to_a_flood_stay_within_the_cap, .features = FABCTX_AM,
         .configure = small_cap)
{
    enum {
        COUNT = 5000
    };
    struct tally *tally = start_tally(rank, 8192);
    if (rank->id == 1) {
        send_sequence(rank, 0, COUNT);
        await_count(rank, &tally->replies, COUNT);
    }
    job_barrier(rank);
    CHECK(counters_of(rank).peak_memory <= 1 << 20);
}

JOB_TEST(am, two_floods_with_large_replies_do_not_deadlock, .features = FABCTX_AM,
         .configure = small_cap)
{
    enum {
        COUNT = 3000
    };
    struct tally *tally = start_tally(rank, 4096);
    send_sequence(rank, rank->other, COUNT);
    await_count(rank, &tally->replies, COUNT);
}

static void forward(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    (void)source;
    CHECK_OK(fabctx_am_send(arg, 2, REQUEST, payload, len));
}

JOB_TEST(am, a_slow_last_stage_holds_back_the_first, .ranks = 3, .features = FABCTX_AM,
         .configure = small_cap)
{
    enum {
        COUNT = 1000000
    };
    struct tally *tally = start_tally(rank, 0);
    if (rank->id == 0) {
        send_sequence(rank, 1, COUNT);
    } else if (rank->id == 1) {
        CHECK_OK(fabctx_am_handle(rank->ep, REQUEST, forward, rank->ep));
    } else {
        await_count(rank, &tally->next[1], 1);
        usleep(300000);
        await_count(rank, &tally->next[1], COUNT);
    }
    job_barrier(rank);
    CHECK(counters_of(rank).peak_memory <= 1 << 20);
}

JOB_TEST(am, a_sender_is_refused_while_its_peer_handles_nothing, .features = FABCTX_AM)
{
    struct tally *tally = start_tally(rank, 0);
    uint64_t accepted = 0;
    greet(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        while (fabctx_am_send(rank->ep, 1, REQUEST, &accepted, sizeof(accepted)) == 0)
            accepted++;
        CHECK_ERROR(fabctx_am_send(rank->ep, 1, REQUEST, &accepted, 8), -EAGAIN, "progress");
        CHECK(accepted > 1000 && accepted < 1000000);
    }
    job_barrier_with(NULL, NULL);
    job_exchange(rank, &accepted, 0, &accepted, sizeof(accepted));
    if (rank->id == 1)
        await_count(rank, &tally->next[0], accepted);
}

JOB_TEST(am, a_lone_message_leaves_on_flush_and_on_close, .features = FABCTX_AM)
{
    struct tally *tally = start_tally(rank, 0);
    greet(rank);
    if (rank->id == 0) {
        send_waiting(rank, 1, REQUEST, &(uint64_t){0}, 8);
        CHECK_OK(fabctx_am_flush(rank->ep));
        job_barrier_with(NULL, NULL);
        for (uint64_t i = 1; i < 100000; i++)
            send_waiting(rank, 1, REQUEST, &i, 8);
        job_close(rank, 30000);
    } else {
        await_count(rank, &tally->next[0], 1);
        job_barrier(rank);
        await_count(rank, &tally->next[0], 100000);
    }
}

JOB_TEST(am, messages_wait_until_their_sender_is_added, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_AM);
    char mine[FABCTX_ADDRESS_MAX], theirs[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(mine);
    fabctx_peer peer;
    opts.rank = 1000 + rank->id;
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &len));
    job_exchange(rank, mine, (int)rank->other, theirs, sizeof(theirs));
    struct tally *tally = start_tally(rank, 0);
    if (rank->id == 0) {
        CHECK_OK(fabctx_peer_add(rank->ep, theirs, sizeof(theirs), &peer));
        for (uint64_t i = 0; i < 100; i++) {
            send_waiting(rank, peer, REQUEST, &i, sizeof(i));
            progress_once(rank);
        }
    }
    progress_for(rank, 100);
    job_barrier(rank);
    if (rank->id == 1) {
        CHECK_EQ(counters_of(rank).handled, 0);
        CHECK_OK(fabctx_peer_add(rank->ep, theirs, sizeof(theirs), &peer));
        await_count(rank, &tally->next[peer], 100);
    }
}

JOB_TEST(am, a_message_with_no_handler_is_reported_and_traffic_goes_on, .features = FABCTX_AM)
{
    struct tally *tally = start_tally(rank, 0);
    if (rank->id == 0) {
        send_waiting(rank, 1, 77, "x", 1);
        send_sequence(rank, 1, 3);
        return;
    }
    int result;
    while ((result = fabctx_wait(rank->ep, -1)) >= 0)
        continue;
    CHECK_ERROR(result, -EBADMSG, "id 77");
    await_count(rank, &tally->next[0], 3);
    CHECK_EQ(counters_of(rank).unhandled, 1);
}

JOB_TEST(am, bad_sends_are_refused_and_idle_peers_cost_no_buffer, .features = FABCTX_AM)
{
    uint64_t memory = counters_of(rank).memory;
    char *large = zeroed(rank->info.max_am + 1);
    CHECK_ERROR(fabctx_am_send(rank->ep, 0, FABCTX_AM_IDS, "", 0), -EINVAL, "below 256");
    CHECK_ERROR(fabctx_am_handle(rank->ep, FABCTX_AM_IDS, NULL, NULL), -EINVAL, "below 256");
    CHECK_ERROR(fabctx_am_send(rank->ep, 0, 0, large, rank->info.max_am + 1), -EMSGSIZE, "max_am");
    CHECK_ERROR(fabctx_am_send(rank->ep, 0, 0, NULL, 8), -EINVAL, "NULL");
    CHECK_ERROR(fabctx_am_send(rank->ep, 9, 0, "", 0), -ENOENT, "no peer 9");
    CHECK(counters_of(rank).sent == 0 && counters_of(rank).memory == memory && memory < 1 << 20);
    free(large);
}

static void check_gathered(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    size_t *expected = arg;
    CHECK(source == 0 && len == *expected && pattern_holds(payload, len, 7));
    *expected = len ? 3 * len : 1;
}

JOB_TEST(am, pieces_arrive_as_one_message, .features = FABCTX_AM)
{
    char *buf = patterned(rank->info.max_am, 7);
    size_t expected = 0;
    CHECK_OK(fabctx_am_handle(rank->ep, REQUEST, check_gathered, &expected));
    job_barrier(rank);
    for (size_t len = 0; rank->id == 0 && len <= rank->info.max_am; len = len ? 3 * len : 1) {
        struct iovec pieces[] = {{buf, len / 2}, {NULL, 0}, {buf + len / 2, len - len / 2}};
        CHECK_OK(fabctx_am_sendv(rank->ep, 1, REQUEST, pieces, len ? 3 : 0));
        progress_once(rank);
    }
    while (rank->id == 1 && expected <= rank->info.max_am)
        progress_once(rank);
    struct iovec bad[] = {{buf, rank->info.max_am}, {buf, 1}, {NULL, 1}};
    CHECK_ERROR(fabctx_am_sendv(rank->ep, 0, REQUEST, bad, 2), -EMSGSIZE, "max_am");
    CHECK_ERROR(fabctx_am_sendv(rank->ep, 0, REQUEST, bad + 1, 2), -EINVAL, "piece 1 is NULL");
    CHECK_ERROR(fabctx_am_sendv(rank->ep, 0, REQUEST, NULL, 1), -EINVAL, "NULL");
    CHECK_ERROR(fabctx_am_sendv(rank->ep, 0, REQUEST, bad, FABCTX_IOV_MAX + 1), -EINVAL,
                "too many");
    free(buf);
}

static void remove_sender(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    (void)payload;
    (void)len;
    CHECK_OK(fabctx_am_send(arg, source, REPLY, NULL, 0));
    CHECK_OK(fabctx_peer_remove(arg, source));
}

JOB_TEST(am, a_handler_may_remove_its_sender, .features = FABCTX_AM)
{
    greet(rank);
    CHECK_OK(fabctx_am_handle(rank->ep, REQUEST, remove_sender, rank->ep));
    job_barrier(rank);
    if (rank->id == 0) {
        send_sequence(rank, 1, 10);
        return;
    }
    while (!counters_of(rank).handled)
        progress_once(rank);
    CHECK(counters_of(rank).handled == 1 && counters_of(rank).dropped == 1);
}
