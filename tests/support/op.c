#include "support/op.h"

#include "support/idle.h"

#include <stdlib.h>
#include <time.h>

#define GREETING_TAG 0x7fff0001

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct op *op = fabctx_container_of(req, struct op, req);
    op->event = *event;
    op->completions++;
    if (op->then)
        op->then(op);
}

static void overdue(struct fabctx_req *req)
{
    fabctx_container_of(req, struct op, req)->overdues++;
}

const struct fabctx_req_ops op_vtable = {
    .name = "test op", .complete = complete, .overdue = overdue};

struct fabctx_req *op_start(struct op *op)
{
    *op = (struct op){.completions = 0};
    fabctx_req_init(&op->req, &op_vtable);
    return &op->req;
}

struct fabctx_req *op_start_timed(struct op *op, int timeout_ms)
{
    CHECK_OK(fabctx_req_timeout(op_start(op), timeout_ms));
    return &op->req;
}

void progress_once(struct rank *rank)
{
    static _Thread_local unsigned idle_rounds;
    int ran = fabctx_progress(rank->ep);
    CHECK(ran >= 0);
    if (ran)
        idle_rounds = 0;
    else
        idle_round(&idle_rounds);
}

int op_await(struct rank *rank, struct op *op)
{
    while (!op->completions)
        progress_once(rank);
    CHECK_EQ(op->completions, 1);
    return op->event.status;
}

void op_await_all(struct rank *rank, struct op *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        CHECK_EQ(op_await(rank, &ops[i]), 0);
}

int64_t now_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

void progress_for(struct rank *rank, int ms)
{
    for (int64_t end = now_ms() + ms; now_ms() < end;)
        CHECK(fabctx_wait(rank->ep, 5) >= 0);
}

void send_now(struct rank *rank, fabctx_peer to, uint64_t tag, const void *buf, size_t len)
{
    struct op op;
    CHECK_OK(fabctx_send(rank->ep, to, tag, buf, len, NULL, op_start(&op)));
    CHECK_EQ(op_await(rank, &op), 0);
}

struct fabctx_event recv_now(struct rank *rank, uint64_t tag, void *buf, size_t len)
{
    struct op op;
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, tag, 0, buf, len, NULL, op_start(&op)));
    op_await(rank, &op);
    return op.event;
}

void greet(struct rank *rank)
{
    for (int sender = 0; sender < 2; sender++) {
        if (rank->id == sender)
            send_now(rank, 1 - sender, GREETING_TAG, NULL, 0);
        else if (rank->id < 2)
            CHECK_EQ(recv_now(rank, GREETING_TAG, NULL, 0).status, 0);
    }
    job_barrier(rank);
}

void *zeroed(size_t len)
{
    void *buf = calloc(1, len + 1);
    CHECK(buf);
    return buf;
}

/* Never 0, and with no period that is a power of two, so that missing or misplaced bytes show. */
static unsigned char pattern_byte(size_t index, unsigned seed)
{
    return (unsigned char)(1 + (index * 7 + (index >> 8) + (index >> 16) + seed * 31) % 251);
}

void pattern_fill(void *buf, size_t len, unsigned seed)
{
    for (size_t i = 0; i < len; i++)
        ((unsigned char *)buf)[i] = pattern_byte(i, seed);
}

void *patterned(size_t len, unsigned seed)
{
    void *buf = zeroed(len);
    pattern_fill(buf, len, seed);
    return buf;
}

bool pattern_holds(const void *buf, size_t len, unsigned seed)
{
    for (size_t i = 0; i < len; i++)
        if (((const unsigned char *)buf)[i] != pattern_byte(i, seed))
            return false;
    return true;
}

bool all_bytes_are(const void *buf, size_t len, unsigned char value)
{
    for (size_t i = 0; i < len; i++)
        if (((const unsigned char *)buf)[i] != value)
            return false;
    return true;
}
