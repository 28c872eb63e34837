/* The control messages of GPU transfers, as a broken peer or another release would send them. */
#include "staging/ctrl_msg.h"
#include "channel/layer.h"
#include "gpu/gpu.h"

#include <fabctx.h>

#include <criterion/criterion.h>

#include <errno.h>
#include <string.h>

#define LONG_LEN 200000

TestSuite(ctrl_msgs, .timeout = 60);

static const struct fcx_ctrl_msg offer = {
    .kind = FCX_CTRL_OFFER,
    .flags = FCX_CTRL_IPC,
    .id = 7,
    .tag = 8,
    .len = 100,
    .chunk = 10,
    .shared = {.size = 300, .offset = 200, .handle = {{1, 2}}}};

Test(ctrl_msgs, no_cut_and_no_range_outside_its_allocation_is_taken)
{
    uint8_t bytes[FCX_CTRL_MAX];
    struct fcx_ctrl_msg read, beyond = offer;
    size_t len = fcx_ctrl_encode(&offer, bytes);
    cr_assert_null(fcx_ctrl_decode(bytes, len, &read));
    cr_assert(read.id == 7 && read.tag == 8 && read.shared.offset == 200 &&
              read.shared.handle.bytes[1] == 2);
    for (size_t cut = 0; cut < len; cut++)
        cr_assert_not_null(fcx_ctrl_decode(bytes, cut, &read));
    bytes[0]++;
    cr_assert(strstr(fcx_ctrl_decode(bytes, len, &read), "another version"));
    beyond.shared.offset++;
    cr_assert_not_null(fcx_ctrl_decode(bytes, fcx_ctrl_encode(&beyond, bytes), &read));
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

/* The endpoint is its own peer, and the message answers its first offer. */
static void answer_with(struct fcx_ctrl_msg msg, const char *buf)
{
    static const struct fabctx_req_ops ops = {.complete = sent};
    struct fabctx_ep_opts opts = {
        .size = sizeof(opts), .provider = "shm", .features = FABCTX_DEVICE};
    struct fabctx_device_counters counters = {.size = sizeof(counters)};
    struct fabctx_ep *ep;
    struct fabctx_req req;
    uint8_t bytes[FCX_CTRL_MAX];
    cr_assert_eq(fabctx_ep_open(&opts, &ep), 0, "%s", fabctx_last_error());
    cr_assert_eq(fabctx_connect_all(ep, 1, gather_own, NULL), 0);
    fabctx_req_init(&req, &ops);
    send_status = 1;
    cr_assert_eq(fabctx_send(ep, 0, 1, buf, LONG_LEN, NULL, &req), 0);
    for (int i = 0; i < 10; i++)
        cr_assert_geq(fabctx_wait(ep, 1), 0);
    cr_assert_eq(
        fcx_channel_send_control(ep, 0, FCX_CTRL_HANDLER, bytes, fcx_ctrl_encode(&msg, bytes)), 0);
    while (send_status == 1)
        cr_assert_geq(fabctx_wait(ep, 10), 0);
    cr_assert_eq(send_status, -ECONNRESET);
    cr_assert_eq(fabctx_ep_device_counters(ep, &counters), 0);
    cr_assert_eq(counters.malformed, 1);
    cr_assert_eq(fabctx_ep_close(ep, 0), 0);
}

Test(ctrl_msgs, one_that_makes_no_sense_fails_the_peer)
{
    static const struct fcx_ctrl_msg ctrl_msgs[] = {
        {.kind = 99, .id = 1},
        {.kind = FCX_CTRL_SENDER_ACK, .id = 1},
        {.kind = FCX_CTRL_DONE, .id = 2},
        {.kind = FCX_CTRL_GRANT, .id = 1, .len = LONG_LEN + 1, .chunk = 8, .credits = 1},
        {.kind = FCX_CTRL_GRANT, .id = 1, .len = LONG_LEN, .chunk = 1 << 30, .credits = 1},
        {.kind = FCX_CTRL_GRANT, .id = 1, .len = LONG_LEN, .chunk = 0, .credits = 1},
        {.kind = FCX_CTRL_GRANT, .id = 1, .len = 8, .chunk = 8, .credits = 1, .tag = UINT64_MAX},
    };
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, LONG_LEN);
    for (size_t i = 0; i < FCX_COUNT(ctrl_msgs); i++)
        answer_with(ctrl_msgs[i], buffer.addr);
}
