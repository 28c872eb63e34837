/* A raw libfabric program as the peer of an endpoint. */
#include "adopted/raw.h"

#include <stdlib.h>

struct name {
    size_t len;
    uint64_t bytes[64];
};

/* Rank 0 gets an endpoint, whose peer 0 is rank 1's raw one. */
static void meet(struct rank *rank, struct raw *raw, uint64_t features)
{
    struct name mine = {.len = sizeof(mine.bytes)}, theirs;
    fabctx_peer peer;
    setenv("PSM2_KASSIST_MODE", "cma-get", 1);
    bool is_raw = rank->id == 1;
    if (!is_raw) {
        struct fabctx_ep_opts opts = job_options(rank, features);
        CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
        CHECK_OK(fabctx_ep_native_address(rank->ep, mine.bytes, &mine.len));
    } else {
        raw_open(raw, (struct raw_options){0});
        CHECK_OK(fi_getname(&raw->ep->fid, mine.bytes, &mine.len));
    }
    job_exchange(rank, &mine, (int)rank->other, &theirs, sizeof(theirs));
    if (is_raw) {
        CHECK_EQ(fi_av_insert(raw->av, theirs.bytes, 1, &raw->other, 0, NULL), 1);
        return;
    }
    CHECK_ERROR(fabctx_peer_add_native(rank->ep, theirs.bytes, 3, 1, &peer), -EINVAL,
                "no address of");
    CHECK(fabctx_peer_add_native(rank->ep, theirs.bytes, theirs.len, 1, &peer) == 0 && peer == 0);
}

static void part(struct rank *rank, struct raw *raw)
{
    if (rank->id == 1) {
        raw_close(raw);
        return;
    }
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    job_close(rank, 0);
}

JOB_TEST(raw_peer, tagged_messages_are_plain_provider_messages, .no_endpoint = true)
{
    const uint64_t tag = 0x8000000100000001;
    struct raw raw;
    struct op op;
    meet(rank, &raw, 0);
    for (size_t len = 8; len < 4 << 20; len *= 20) {
        char *buf = rank->id == 0 ? patterned(len, 1) : zeroed(len);
        if (rank->id == 0) {
            send_now(rank, 0, tag, buf, len);
            CHECK(recv_now(rank, 2, buf, len).len == len && pattern_holds(buf, len, 2));
        } else {
            raw_recv(&raw, tag, buf, len, op_start(&op));
            CHECK(raw_await(&raw, &op) == 0 && op.event.len == len && pattern_holds(buf, len, 1));
            pattern_fill(buf, len, 2);
            raw_send_now(&raw, 2, buf, len);
        }
        free(buf);
    }
    part(rank, &raw);
}

JOB_TEST(raw_peer, malformed_packs_are_reported_and_stop_nothing, .no_endpoint = true)
{
    static char too_long[20000] = "\2\0\1";
    /* A hello with a header and an introduction, but with no address between them. */
    static const char hello[48] = "\2\20\1\0\0\0\0\0\1\0\0\0\0\0\0\0"
                                  "\7\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                  "\1\0\0\0\0\0\0\0\2";
    static const char version_1[32] = "\1\0\0\0\1\0\0\100\0\10\0\0\0\0\0\0"
                                      "\5\0\10\0\1\0\0\0"
                                      "8 bytes";
    struct fabctx_am_counters counters = {.size = sizeof(counters)};
    struct raw raw;
    char word[8] = "8 bytes";
    meet(rank, &raw, FABCTX_AM);
    if (rank->id == 1) {
        raw_send_now(&raw, UNTAGGED, "short", 5);
        raw_send_now(&raw, UNTAGGED, version_1, sizeof(version_1));
        raw_send_now(&raw, UNTAGGED, hello, sizeof(hello));
        raw_send_now(&raw, UNTAGGED, too_long, sizeof(too_long));
        raw_send_now(&raw, 1, word, sizeof(word));
    } else {
        int reports = 0;
        CHECK_ERROR(fabctx_am_send(rank->ep, 0, 5, "", 0), -EOPNOTSUPP, "does not use fabctx");
        for (int result = 0; counters.malformed < 4 || result;) {
            if ((result = fabctx_wait(rank->ep, 10)) < 0)
                CHECK_ERROR(result, -EBADMSG, "dropped");
            reports += result < 0;
            CHECK_OK(fabctx_ep_am_counters(rank->ep, &counters));
        }
        CHECK(reports > 0 && counters.malformed == 4 && !counters.handled && !counters.unhandled);
        CHECK_EQ(recv_now(rank, 1, word, sizeof(word)).len, sizeof(word));
    }
    part(rank, &raw);
}
