/* The control messages of GPU transfers, as a broken peer would send them. */
#include "staging/ctrl_msg.h"
#include "gpu/gpu.h"
#include "match/mover.h"

#include <fabctx.h>

#include <criterion/criterion.h>

#include <errno.h>
#include <string.h>

#define LONG_LEN 200000

TestSuite(ctrl_msgs, .timeout = 60);

Test(ctrl_msgs, only_a_whole_one_is_taken)
{
    const struct fcx_ctrl_msg offer = {
        FCX_CTRL_OFFER, FCX_VIA_MAPPING, {.id = 7, .chunk = 10, .exported.handle = {{1, 2}}}};
    uint64_t words[FCX_CTRL_WORDS + 1] = {0};
    struct fcx_ctrl_msg read;
    size_t whole = fcx_ctrl_encode(&offer, words) * sizeof(*words);
    for (size_t len = 0; len <= sizeof(words); len++)
        cr_assert_eq(fcx_ctrl_decode(words, len, &read), len == whole);
    cr_assert(read.kind == offer.kind && read.flags == offer.flags);
    cr_assert_eq(memcmp(&read.fields, &offer.fields, sizeof(read.fields)), 0);
}

static int send_status = 1;

static void sent(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req;
    send_status = event->status;
}

static int gather_own(void *arg, const void *mine, void *all, size_t len)
{
    (void)arg;
    memcpy(all, mine, len);
    return 0;
}

/* The endpoint is its own peer, and the message answers its first announcement. */
static void answer_with(struct fcx_ctrl_msg msg, const char *buf)
{
    static const struct fabctx_req_ops ops = {.complete = sent};
    struct fabctx_ep_opts opts = {
        .size = sizeof(opts), .provider = "shm", .features = FABCTX_DEVICE};
    struct fabctx_device_counters counters = {.size = sizeof(counters)};
    struct fabctx_ep *ep;
    struct fabctx_req req;
    struct fcx_match_peer *channel;
    uint64_t words[FCX_CTRL_WORDS];
    cr_assert_eq(fabctx_ep_open(&opts, &ep), 0, "%s", fabctx_last_error());
    cr_assert_eq(fabctx_connect_all(ep, 1, gather_own, NULL), 0);
    fabctx_req_init(&req, &ops);
    send_status = 1;
    cr_assert_eq(fabctx_send(ep, 0, 1, buf, LONG_LEN, NULL, &req), 0);
    cr_assert_eq(fcx_match_connect(ep, 0, &channel), 0);
    /* Each attempt to announce it takes the next id, until the channel is open. */
    for (int i = 0; i < 10; i++)
        cr_assert_geq(fabctx_wait(ep, 1), 0);
    while (!fcx_match_find_announced(channel, msg.fields.id))
        msg.fields.id++;
    cr_assert(fcx_match_tell_mover(channel, words, fcx_ctrl_encode(&msg, words)));
    while (send_status == 1)
        fabctx_wait(ep, 10);
    cr_assert_eq(send_status, -ECONNRESET);
    cr_assert_eq(fabctx_ep_device_counters(ep, &counters), 0);
    cr_assert_eq(counters.malformed, 1, "for kind %d", msg.kind);
    cr_assert_eq(fabctx_ep_close(ep, 0), 0);
}

Test(ctrl_msgs, one_that_makes_no_sense_fails_the_peer)
{
    static const struct fcx_ctrl_msg ctrl_msgs[] = {
        {.kind = FCX_CTRL_KINDS},
        {.kind = FCX_CTRL_PUT},
        {.kind = FCX_CTRL_ACCEPT},
        {.kind = FCX_CTRL_ACCEPT, .fields.len = LONG_LEN + 1},
        {.kind = FCX_CTRL_GET, .fields.len = 8},
        {.kind = FCX_CTRL_CREDIT, .fields = {.chunk = 8, .count = 1}},
    };
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, LONG_LEN);
    for (size_t i = 0; i < FCX_COUNT(ctrl_msgs); i++)
        answer_with(ctrl_msgs[i], buffer.addr);
}
