/* Multi-receive: every payload is intact in `partial`, and one `complete` with no message
 * follows. */
#include "adopted/raw.h"

#include <stdlib.h>

#define MINIMUM ((size_t)1 << 20)

struct buffer {
    struct op op;
    char *bytes;
    size_t messages, failures, received;
};

/* Each message's pattern is seeded by its length. */
static void partial(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct buffer *buffer = fabctx_container_of(req, struct buffer, op.req);
    CHECK(!buffer->op.completions);
    buffer->messages++;
    if (event->status) {
        CHECK_ERROR(event->status, -EMSGSIZE, "truncated");
        buffer->failures++;
        return;
    }
    CHECK(event->valid & FABCTX_EV_LEN &&
          pattern_holds(event->buf, event->len, (unsigned)event->len));
    buffer->received += event->len;
}

static void post_buffer(struct raw *raw, struct buffer *buffer, size_t len, bool named,
                        int timeout_ms)
{
    static struct fabctx_req_ops ops;
    ops = op_vtable;
    ops.partial = partial;
    *buffer = (struct buffer){.bytes = zeroed(len)};
    fabctx_req_init(&buffer->op.req, &ops);
    CHECK_OK(fabctx_req_timeout(&buffer->op.req, timeout_ms));
    struct fi_msg message = {
        .msg_iov = &(struct iovec){buffer->bytes, len},
        .iov_count = 1,
        .addr = FI_ADDR_UNSPEC,
        .context = named ? fabctx_arm_multi(raw->rx, raw->ep, &buffer->op.req, buffer->bytes, len)
                         : fabctx_arm(raw->rx, &buffer->op.req, FABCTX_ARM_MULTI)};
    CHECK(message.context);
    RETRY(raw, fi_recvmsg(raw->ep, &message, FI_MULTI_RECV | FI_COMPLETION));
}

static void send_all(struct raw *raw, const size_t *sizes, size_t count)
{
    struct op ops[8];
    void *bufs[8];
    for (size_t i = 0; i < count; i++)
        raw_send(raw, UNTAGGED, bufs[i] = patterned(sizes[i], (unsigned)sizes[i]), sizes[i],
                 &ops[i]);
    raw_barrier(raw);
    for (size_t i = 0; i < count; i++) {
        CHECK_EQ(raw_await(raw, &ops[i]), 0);
        free(bufs[i]);
    }
}

static void fill_buffer(struct raw *raw, bool sender, bool posted_first, bool named,
                        const size_t *sizes, size_t count, size_t len, struct buffer *buffer)
{
    if (!sender && posted_first)
        post_buffer(raw, buffer, len, named, -1);
    raw_barrier(raw);
    if (sender) {
        send_all(raw, sizes, count);
        return;
    }
    raw_barrier(raw);
    if (!posted_first) {
        raw_poll_for(raw, 20);
        post_buffer(raw, buffer, len, named, -1);
    }
    CHECK(raw_await(raw, &buffer->op) == 0 && !buffer->op.event.valid);
    raw_poll_for(raw, 10);
    CHECK(buffer->messages == count && buffer->op.completions == 1);
    free(buffer->bytes);
}

/* The small message that releases the buffer overtakes the large ones on rxm. */
JOB_TEST(multi, it_completes_after_its_last_message_whatever_the_order, .no_endpoint = true)
{
    static const size_t sizes[][6] = {{8, 2 << 20, 0, 300000, 100, 64},
                                      {4 << 20, 8, 9, 10, 11, 64}};
    struct raw raw;
    struct buffer buffer;
    raw_pair(
        rank, &raw,
        (struct raw_options){.caps = FI_MULTI_RECV, .trace_events = 64, .min_multi_recv = MINIMUM});
    for (int round = 0; round < 7; round++) {
        /* A leading large message into an unnamed buffer is the case that rests on timing. */
        bool named = round < 4;
        const size_t *row = sizes[named && round / 2];
        size_t total = 0;
        for (int i = 0; i < 6; i++)
            total += row[i];
        fill_buffer(&raw, rank->id == 0, round % 2, named, row, 6, total + MINIMUM - 1, &buffer);
        CHECK(rank->id == 0 || buffer.received == total);
    }
    raw_close(&raw);
}

JOB_TEST(multi, a_message_that_overflows_it_is_a_failed_partial, .no_endpoint = true)
{
    static const size_t sizes[] = {100, 20000};
    struct raw raw;
    struct buffer buffer;
    if (job_provider_is("shm"))
        job_skip("shm hangs when a message overflows a multi-receive buffer");
    raw_pair(rank, &raw, (struct raw_options){.caps = FI_MULTI_RECV, .min_multi_recv = 64});
    for (int round = 0; round < 4; round++) {
        fill_buffer(&raw, rank->id == 0, round % 2, round / 2, sizes, 2, 10000, &buffer);
        CHECK(rank->id == 0 || (buffer.failures == 1 && buffer.received == 100));
    }
    raw_close(&raw);
}

JOB_TEST(multi, cancelling_it_adds_no_message, .no_endpoint = true)
{
    struct raw raw;
    struct buffer buffer;
    job_allow_leaks_on("psm2"); /* it leaks a cancelled multi-receive */
    raw_pair(rank, &raw, (struct raw_options){.caps = FI_MULTI_RECV, .min_multi_recv = 64});
    if (rank->id == 0) {
        send_all(&raw, (size_t[]){40, 50}, 2);
    } else {
        post_buffer(&raw, &buffer, 10000, true, -1);
        raw_barrier(&raw);
        while (buffer.messages < 2)
            raw_poll(&raw);
        CHECK_OK(fabctx_cq_cancel(raw.rx, raw.ep, &buffer.op.req));
        CHECK(raw_await(&raw, &buffer.op) == -ECANCELED && buffer.messages == 2);
        free(buffer.bytes);
    }
    raw_close(&raw);
}

JOB_TEST(multi, a_released_buffer_whose_sender_stalls_is_overdue, .no_endpoint = true)
{
    const size_t len = 32 << 20;
    struct raw raw;
    struct buffer buffer;
    struct op sends[2];
    if (!job_provider_is("tcp") || fi_version() >= FI_VERSION(1, 18))
        job_skip("only rxm releases a buffer early");
    raw_pair(
        rank, &raw,
        (struct raw_options){.caps = FI_MULTI_RECV, .trace_events = 64, .min_multi_recv = MINIMUM});
    char *large = patterned(len, (unsigned)len), *small = patterned(64, 64);
    if (rank->id == 0)
        raw_send_now(&raw, 1, NULL, 0);
    else
        post_buffer(&raw, &buffer, len + 63 + MINIMUM, true, 3000);
    raw_barrier(&raw);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        raw_send(&raw, UNTAGGED, large, len, &sends[0]);
        raw_send(&raw, UNTAGGED, small, 64, &sends[1]);
        job_barrier_with(NULL, NULL);
        CHECK(raw_await(&raw, &sends[0]) == 0 && raw_await(&raw, &sends[1]) == 0);
    } else {
        while (!buffer.op.overdues)
            CHECK(fabctx_cq_wait(raw.rx, -1) >= 0);
        CHECK(buffer.messages == 1 && !buffer.op.completions);
        job_barrier_with(NULL, NULL);
        CHECK(raw_await(&raw, &buffer.op) == 0 && buffer.messages == 2);
        free(buffer.bytes);
    }
    raw_close(&raw);
    free(large);
    free(small);
}
