/* A seeded, model-based test. Two ranks post, cancel, time out, poll, wait and close at random.
 * Whatever happens, each accepted post completes once, inside progress or close, and on each tag
 * the receives, in the order of posting, get the messages that were sent, in the order of posting.
 * Faults come from running it under fabctx-strict. */
#include "support/op.h"
#include "support/soak.h"

#include <stdlib.h>

enum {
    TAGS = 3,
    WINDOW = 48,
    LARGEST = 20000,
    EPOCH_LIMIT = 100000
};
enum {
    SEND,
    RECV
};
enum fate {
    UNKNOWN,
    DELIVERED,
    WITHDRAWN,
    DOUBTFUL
};

struct slot {
    struct fabctx_req req;
    bool busy, done, may_cancel, may_time_out;
    int overdues;
    uint32_t sequence;
    size_t len;
    struct fabctx_event event;
    uint32_t words[LARGEST / 4];
};

/* The operations of one kind on one tag. Slots are posted, and checked, in ring order. */
struct stream {
    int kind;
    uint32_t posted, checked;
    int64_t last_sequence;
    struct slot slots[WINDOW];
    /* Of each message: what its sender learned, or whether it was received. */
    uint8_t fates[EPOCH_LIMIT];
};

static struct {
    struct rank *rank;
    uint64_t random;
    bool callbacks_allowed, closing;
    bool quiet; /* callbacks post nothing */
    long accepted, completed;
    struct stream streams[2][TAGS];
} model;

static uint32_t draw(uint32_t bound)
{
    model.random = model.random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(model.random >> 33) % bound;
}

static size_t length_of(uint32_t sequence)
{
    return sequence % 61 == 0 ? LARGEST : sequence % 7 == 0 ? 600 : 8 + sequence % 4 * 4;
}

static void act(bool in_callback);

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct slot *slot = fabctx_container_of(req, struct slot, req);
    CHECK(model.callbacks_allowed && slot->busy && !slot->done);
    slot->done = true;
    slot->event = *event;
    model.completed++;
    if (!model.quiet && draw(4) == 0) {
        model.callbacks_allowed = false;
        act(true);
        model.callbacks_allowed = true;
    }
}

static void overdue(struct fabctx_req *req)
{
    struct slot *slot = fabctx_container_of(req, struct slot, req);
    CHECK(model.callbacks_allowed && slot->busy && !slot->done && slot->overdues++ == 0);
}

static void check_slot(struct stream *stream, const struct slot *slot)
{
    int status = slot->event.status;
    bool withdrawn =
        (status == -ECANCELED && slot->may_cancel) || (status == -ETIMEDOUT && slot->may_time_out);
    bool injected = status == -EIO && getenv("FABCTX_TEST_FAULTS");
    CHECK(!status || withdrawn || injected || model.closing ||
          (status == -EMSGSIZE && stream->kind == RECV));
    if (stream->kind == SEND) {
        stream->fates[slot->sequence] = !status ? DELIVERED : model.closing ? DOUBTFUL : WITHDRAWN;
    } else if (!status || status == -EMSGSIZE) {
        uint32_t sequence = slot->words[0];
        size_t sent = length_of(sequence);
        CHECK(sequence < EPOCH_LIMIT && (int64_t)sequence > stream->last_sequence);
        CHECK(slot->event.len == (sent < slot->len ? sent : slot->len) &&
              !status == (sent <= slot->len));
        CHECK_EQ(slot->words[slot->event.len / 4 - 1], sequence);
        stream->last_sequence = sequence;
        stream->fates[sequence] = DELIVERED;
    }
}

static void check_finished(struct stream *stream)
{
    for (struct slot *slot; (slot = &stream->slots[stream->checked % WINDOW])->done;
         stream->checked++) {
        check_slot(stream, slot);
        slot->busy = slot->done = false;
    }
}

static void post(struct stream *stream, uint64_t tag, bool plain)
{
    static const struct fabctx_req_ops ops = {
        .name = "model", .complete = complete, .overdue = overdue};
    struct rank *rank = model.rank;
    check_finished(stream);
    struct slot *slot = &stream->slots[stream->posted % WINDOW];
    if (slot->busy || (stream->kind == SEND && stream->posted == EPOCH_LIMIT))
        return;
    fabctx_req_init(&slot->req, &ops);
    slot->may_cancel = false;
    slot->overdues = 0;
    if ((slot->may_time_out = !plain && draw(8) == 0))
        CHECK_OK(fabctx_req_timeout(&slot->req, (int)draw(3)));
    slot->sequence = stream->posted++;
    slot->busy = true;
    model.accepted++;
    if (stream->kind == RECV) {
        slot->len = draw(16) ? LARGEST : 12;
        CHECK_OK(fabctx_recv(rank->ep, draw(2) ? rank->other : FABCTX_PEER_ANY, tag, 0, slot->words,
                             slot->len, NULL, &slot->req));
        return;
    }
    slot->len = length_of(slot->sequence);
    for (size_t i = 0; i < slot->len / 4; i++)
        slot->words[i] = slot->sequence;
    CHECK_OK(fabctx_send(rank->ep, rank->other, tag, slot->words, slot->len, NULL, &slot->req));
}

static void run_callbacks(int timeout_ms)
{
    long before = model.completed;
    model.callbacks_allowed = true;
    int ran =
        timeout_ms ? fabctx_wait(model.rank->ep, timeout_ms) : fabctx_progress(model.rank->ep);
    model.callbacks_allowed = false;
    CHECK(ran >= model.completed - before);
}

static void act(bool in_callback)
{
    uint32_t choice = draw(100), tag = draw(TAGS);
    struct stream *stream = &model.streams[draw(100) < 52 ? RECV : SEND][tag];
    if (choice < 70) {
        post(stream, tag, false);
    } else if (choice < 75) {
        struct slot *slot = &stream->slots[draw(WINDOW)];
        slot->may_cancel = true;
        if (slot->busy)
            CHECK_EQ(fabctx_cancel(model.rank->ep, &slot->req), slot->done ? -EALREADY : 0);
    } else if (in_callback) {
        CHECK_EQ(fabctx_progress(model.rank->ep), 0);
    } else {
        run_callbacks(draw(50) == 0);
    }
}

static void keep_receiving(void *arg)
{
    (void)arg;
    for (uint64_t tag = 0; tag < TAGS; tag++) {
        check_finished(&model.streams[SEND][tag]);
        post(&model.streams[RECV][tag], tag, true);
    }
    run_callbacks(0);
}

static uint32_t hash_of_delivered(const struct stream *stream)
{
    uint32_t hash = 0;
    for (uint32_t sequence = 0; sequence < EPOCH_LIMIT; sequence++)
        if (stream->fates[sequence] == DELIVERED)
            hash = hash * 31 + sequence + 1;
    return hash;
}

/* Exactly the sends that succeeded are received. */
static void settle(struct rank *rank)
{
    struct {
        int64_t last[TAGS];
        uint32_t hash[TAGS];
    } mine, all[2];
    for (int tag = 0; tag < TAGS; tag++) {
        const struct stream *sends = &model.streams[SEND][tag];
        while (sends->checked < sends->posted)
            keep_receiving(NULL);
        for (mine.last[tag] = (int64_t)sends->posted - 1;
             mine.last[tag] >= 0 && sends->fates[mine.last[tag]] != DELIVERED;)
            mine.last[tag]--;
        mine.hash[tag] = hash_of_delivered(sends);
    }
    job_barrier_with(keep_receiving, NULL);
    job_allgather(rank, &mine, all, sizeof(mine));
    for (int tag = 0; tag < TAGS; tag++) {
        const struct stream *receives = &model.streams[RECV][tag];
        while (receives->last_sequence < all[rank->other].last[tag])
            keep_receiving(NULL);
        CHECK_EQ(hash_of_delivered(receives), all[rank->other].hash[tag]);
    }
    job_barrier_with(keep_receiving, NULL);
}

static void run_epoch(struct rank *rank, uint64_t features, long posts, bool abruptly)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_SOURCE | features);
    for (int i = 0; i < 2 * TAGS; i++) {
        struct stream *stream = &model.streams[i % 2][i / 2];
        memset(stream, 0, sizeof(*stream));
        stream->kind = i % 2;
        stream->last_sequence = -1;
    }
    job_open(rank, &opts);
    model.closing = model.quiet = false;
    for (long until = model.accepted + posts, steps = 0;
         model.accepted < until && steps < 20 * posts; steps++)
        act(false);
    model.quiet = true;
    if (abruptly)
        job_barrier_with(keep_receiving, NULL);
    else
        settle(rank);

    /* A rank that closed first could leave its peer blocked inside psm2. */
    job_barrier_with(NULL, NULL);
    model.closing = model.callbacks_allowed = true;
    job_close(rank, (int)draw(3));
    model.callbacks_allowed = false;
    CHECK_EQ(model.completed, model.accepted);
    for (int i = 0; i < 2 * TAGS; i++)
        check_finished(&model.streams[i % 2][i / 2]);
    job_barrier(rank);
}

JOB_TEST(soak, random_operations_complete_once_and_in_order, .no_endpoint = true,
         .seconds = soak_seconds())
{
    static const uint64_t features[] = {0, FABCTX_THREADS, FABCTX_SLEEP};
    const char *seed = getenv("FABCTX_TEST_SEED");
    long wanted = soak_size(20000, 10000000), per_epoch = soak_size(2500, 100000);
    model.rank = rank;
    model.random = (seed ? strtoull(seed, NULL, 0) : 1) * 2 + rank->id;
    /* libfabric can crash there if a connection ends in the middle of a long message. */
    bool may_close_abruptly = !job_provider_is("sockets;ofi_rxm");
    for (long epoch = 0, accepted[2] = {0}; accepted[0] + accepted[1] < wanted; epoch++) {
        run_epoch(rank, features[epoch % 3], per_epoch, may_close_abruptly && epoch % 2);
        job_allgather(rank, &model.accepted, accepted, sizeof(long));
    }
}
