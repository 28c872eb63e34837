/* Entries of every kind reach the right callback. */
#include "adopted/raw.h"

#include <stdlib.h>

JOB_TEST(dispatch, psm2_overwrites_a_plain_object_and_a_record_prevents_it, .no_endpoint = true)
{
    unsigned char plain[64];
    struct {
        unsigned char before[32];
        struct op op;
        unsigned char after[32];
    } guarded;
    struct fi_cq_tagged_entry entry;
    struct raw raw;
    char got[2][4];
    raw_pair(rank, &raw, (struct raw_options){0});
    memset(plain, 0xa5, sizeof(plain));
    memset(&guarded, 0xa5, sizeof(guarded));
    if (rank->id == 1) {
        raw_barrier(&raw);
        raw_send_now(&raw, UNTAGGED, "one", 4);
        raw_send_now(&raw, UNTAGGED, "two", 4);
    } else {
        RETRY(&raw, fi_recv(raw.ep, got[0], 4, NULL, FI_ADDR_UNSPEC, plain));
        for (size_t word = 0; job_provider_is("psm2") && word < 4; word++)
            CHECK(!all_bytes_are(plain + 8 * word, 8, 0xa5));
        job_barrier_with(NULL, NULL);
        while (fi_cq_read(raw.rx_fid, &entry, 1) != 1)
            continue;

        raw_recv(&raw, UNTAGGED, got[1], 4, op_start(&guarded.op));
        CHECK(raw_await(&raw, &guarded.op) == 0 && strcmp(got[1], "two") == 0);
        CHECK(all_bytes_are(guarded.before, 32, 0xa5) && all_bytes_are(guarded.after, 32, 0xa5));
        CHECK(guarded.op.req.ops == &op_vtable);
    }
    raw_close(&raw);
}

static void check_format(struct rank *rank, struct raw_options options)
{
    static const uint32_t fields[] = {
        [FI_CQ_FORMAT_MSG] = FABCTX_EV_LEN,
        [FI_CQ_FORMAT_DATA] = FABCTX_EV_LEN | FABCTX_EV_DATA,
        [FI_CQ_FORMAT_TAGGED] = FABCTX_EV_LEN | FABCTX_EV_DATA | FABCTX_EV_TAG,
    };
    uint32_t valid =
        fields[options.format] | (options.features & FABCTX_SOURCE ? FABCTX_EV_SOURCE : 0);
    struct raw raw;
    struct op sends[100], receives[100];
    int got[100];
    options.cq_data_size = 4;
    raw_pair(rank, &raw, options);
    for (int i = 0; i < 100; i++)
        raw_recv(&raw, 70 + i, &got[i], sizeof(int), op_start(&receives[i]));
    for (int i = 0; i < 100; i++) {
        void *context = fabctx_arm(raw.tx, op_start(&sends[i]), 0);
        RETRY(&raw, fi_tsenddata(raw.ep, &rank->id, 3, NULL, 500 + i, raw.other, 70 + i, context));
    }
    for (unsigned i = 0; i < 100; i++) {
        const struct fabctx_event *event = &receives[i].event;
        CHECK(raw_await(&raw, &sends[i]) == 0 && !(sends[i].event.valid & ~FABCTX_EV_SOURCE));
        CHECK(raw_await(&raw, &receives[i]) == 0 && event->native);
        CHECK_EQ(event->valid, valid);
        CHECK(!(valid & FABCTX_EV_LEN) || event->len == 3);
        CHECK(!(valid & FABCTX_EV_DATA) || event->data == 500 + i);
        CHECK(!(valid & FABCTX_EV_TAG) || event->tag == 70 + i);
        CHECK_EQ(event->source, valid & FABCTX_EV_SOURCE ? raw.other : FABCTX_PEER_ANY);
    }
    raw_close(&raw);
}

JOB_TEST(dispatch, all_four_formats_on_one_queue_and_on_two, .no_endpoint = true)
{
    for (int i = 0; i < 4; i++) {
        enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT + i;
        check_format(rank, (struct raw_options){.format = format, .separate_queues = i % 2});
        check_format(rank, (struct raw_options){.format = format,
                                                .separate_queues = !(i % 2),
                                                .features = FABCTX_THREADS});
    }
}

JOB_TEST(dispatch, source_addresses, .no_endpoint = true)
{
    check_format(rank, (struct raw_options){.format = FI_CQ_FORMAT_TAGGED,
                                            .caps = FI_SOURCE,
                                            .features = FABCTX_SOURCE});
}

JOB_TEST(dispatch, an_unknown_sender_still_delivers, .no_endpoint = true)
{
    struct raw raw;
    struct op op;
    uint64_t name[64] = {0};
    size_t len = sizeof(name);
    int got = 0;
    raw_open(&raw, (struct raw_options){.caps = FI_SOURCE, .features = FABCTX_SOURCE});
    CHECK_OK(fi_getname(&raw.ep->fid, name, &len));
    job_exchange(rank, name, 1, name, sizeof(name));
    if (rank->id == 0) {
        CHECK_EQ(fi_av_insert(raw.av, name, 1, &raw.other, 0, NULL), 1);
        raw_send_now(&raw, 3, &(int){6}, 4);
    } else {
        raw_recv(&raw, 3, &got, 4, op_start(&op));
        CHECK(raw_await(&raw, &op) == 0 && got == 6 && op.event.len == 4 && op.event.tag == 3);
        /* shm 1.17 leaves an earlier sender's address in the slot. */
        CHECK(!(op.event.valid & FABCTX_EV_SOURCE) || job_provider_is("shm"));
    }
    raw_close(&raw);
}

static void check_error_entry(struct op *op)
{
    const struct fi_cq_err_entry *entry = op->event.native;
    CHECK(entry->op_context == &op->req && abs(entry->err) == FI_ETRUNC);
}

JOB_TEST(dispatch, an_error_entry_reaches_its_record, .no_endpoint = true)
{
    struct raw raw;
    struct op op;
    char buf[100] = {0};
    raw_pair(rank, &raw, (struct raw_options){0});
    if (rank->id == 0) {
        raw_send_now(&raw, 1, buf, 100);
    } else {
        raw_recv(&raw, 1, buf, 8, op_start(&op));
        op.then = check_error_entry;
        CHECK_EQ(raw_await(&raw, &op), -EMSGSIZE);
        CHECK(!(op.event.valid & FABCTX_EV_LEN) || op.event.len == 8);
    }
    raw_close(&raw);
}

JOB_TEST(dispatch, an_entry_with_no_context_goes_to_unowned, .no_endpoint = true)
{
    static uint64_t target;
    struct raw raw;
    struct fid_mr *mr;
    struct op op;
    raw_pair(rank, &raw, (struct raw_options){.caps = FI_RMA, .cq_data_size = 4});
    CHECK_OK(fi_mr_reg(raw.domain, &target, 8, FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
    uint64_t key[2] = {fi_mr_key(mr),
                       raw.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)&target : 0};
    job_exchange(rank, key, 1, key, sizeof(key));
    if (rank->id == 0) {
        void *context = fabctx_arm(raw.tx, op_start(&op), 0);
        RETRY(&raw,
              fi_writedata(raw.ep, "abcdefg", 8, NULL, 1234, raw.other, key[1], key[0], context));
        CHECK_EQ(raw_await(&raw, &op), 0);
    }
    while (rank->id == 1 && !raw.unowned)
        raw_poll(&raw);
    CHECK(rank->id == 0 ||
          (raw.last_unowned.valid & FABCTX_EV_DATA && raw.last_unowned.data == 1234 && target));
    raw_barrier(&raw);
    CHECK_OK(fi_close(&mr->fid));
    raw_close(&raw);
}

static int peek(struct raw *raw, struct op *op, char *buf, size_t len, uint64_t flags)
{
    struct fi_msg_tagged message = {.msg_iov = &(struct iovec){buf, len},
                                    .iov_count = len > 0,
                                    .addr = FI_ADDR_UNSPEC,
                                    .tag = 4};
    struct fi_context2 before = op->req.context;
    op->completions = 0;
    fabctx_req_init(&op->req, &op_vtable);
    message.context = fabctx_arm(raw->rx, &op->req, FABCTX_ARM_RECV);
    CHECK(memcmp(&before, &op->req.context, sizeof(before)) == 0);
    RETRY(raw, fi_trecvmsg(raw->ep, &message, flags | FI_COMPLETION));
    return raw_await(raw, op);
}

JOB_TEST(dispatch, peek_then_claim, .no_endpoint = true)
{
    struct raw raw;
    struct op op;
    char got[8] = "";
    if (job_provider_is("shm") && fi_version() < FI_VERSION(1, 19))
        job_skip("shm before libfabric 1.19 has no FI_PEEK");
    raw_pair(rank, &raw, (struct raw_options){0});
    op_start(&op);
    if (rank->id == 1)
        CHECK_EQ(peek(&raw, &op, NULL, 0, FI_PEEK), -ENOMSG);
    raw_barrier(&raw);
    if (rank->id == 0) {
        raw_send_now(&raw, 4, "claimed", 8);
    } else {
        while (peek(&raw, &op, NULL, 0, FI_PEEK | FI_CLAIM) == -ENOMSG)
            continue;
        CHECK(op.event.status == 0 && op.event.len == 8);
        CHECK(peek(&raw, &op, got, 8, FI_CLAIM) == 0 && strcmp(got, "claimed") == 0);
    }
    raw_close(&raw);
}

static void read_by_hand(struct raw *raw)
{
    struct fi_cq_tagged_entry entries[4];
    struct fi_cq_err_entry error = {0};
    ssize_t count = fi_cq_read(raw->rx_fid, entries, 4);
    if (count == -FI_EAVAIL && fi_cq_readerr(raw->rx_fid, &error, 0) == 1)
        CHECK(fabctx_cq_dispatch_error(raw->rx, &error) >= 1);
    else
        CHECK(fabctx_cq_dispatch(raw->rx, entries, count > 0 ? (size_t)count : 0, NULL) >=
              (count > 0 ? count : 0));
}

/* Rank 0 sends `count` empty messages, and rank 1 posts a receive for each without polling. */
static void post_empty_messages(const struct rank *rank, struct raw *raw, struct op *ops, int count)
{
    for (int i = 0; i < count; i++)
        if (rank->id == 0)
            raw_send_now(raw, 1, NULL, 0);
        else
            raw_recv(raw, 1, NULL, 0, op_start(&ops[i]));
}

JOB_TEST(dispatch, entries_that_the_caller_read_itself, .no_endpoint = true)
{
    struct raw raw;
    struct op ops[12];
    raw_pair(rank, &raw, (struct raw_options){0});
    post_empty_messages(rank, &raw, ops, 10);
    if (rank->id == 1) {
        raw_recv(&raw, 2, NULL, 0, op_start(&ops[10]));
        raw_recv(&raw, 2, NULL, 0, op_start_timed(&ops[11], 5));
        CHECK_OK(fabctx_cq_cancel(raw.rx, raw.ep, &ops[10].req));
        for (int i = 0; i < 12; i++) {
            while (!ops[i].completions)
                read_by_hand(&raw);
            CHECK_EQ(ops[i].event.status, i < 10 ? 0 : i == 10 ? -ECANCELED : -ETIMEDOUT);
        }
    }
    raw_close(&raw);
}

JOB_TEST(dispatch, poll_keeps_to_its_maximum, .no_endpoint = true)
{
    struct raw raw;
    struct op ops[10];
    raw_pair(rank, &raw, (struct raw_options){0});
    post_empty_messages(rank, &raw, ops, 10);
    for (int done = 0; rank->id == 1 && done < 10;) {
        CHECK_EQ(fabctx_cq_poll(raw.rx, 0), 0);
        int ran = fabctx_cq_poll(raw.rx, 3), counted = 0;
        for (int i = 0; i < 10; i++)
            counted += ops[i].completions;
        CHECK(ran >= 0 && ran <= 3 && counted == (done += ran));
    }
    raw_close(&raw);
}

JOB_TEST(dispatch, a_queue_of_unstated_format_still_dispatches, .no_endpoint = true)
{
    struct raw raw;
    struct op ops[20];
    raw_pair(rank, &raw, (struct raw_options){0});
    CHECK_OK(fabctx_cq_release(raw.rx));
    CHECK_OK(fabctx_cq_adopt(
        raw.rx_fid,
        &(struct fabctx_cq_opts){.size = sizeof(struct fabctx_cq_opts), .info = raw.info},
        &raw.rx));
    raw.tx = raw.rx;
    CHECK_ERROR(fabctx_cq_dispatch(raw.rx, ops, 2, NULL), -EINVAL, "`format`");
    for (int i = 0; i < 10; i++)
        raw_recv(&raw, 1, NULL, 0, op_start(&ops[i]));
    CHECK(fabctx_req_in_flight(&ops[9].req));
    for (int i = 10; i < 20; i++)
        raw_send(&raw, 1, NULL, 0, &ops[i]);
    for (int i = 0; i < 20; i++)
        CHECK(raw_await(&raw, &ops[i]) == 0 && !fabctx_req_in_flight(&ops[i].req));
    raw_close(&raw);
}
