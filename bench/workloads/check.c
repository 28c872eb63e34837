#include "workloads/check.h"

#include "harness/worker.h"
#include "workloads/buffers.h"
#include "workloads/check_step.h"
#include "workloads/comm.h"
#include "workloads/stopwatch.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define BURST 32 /* how often a check repeats an operation */
#define SMALL 256
#define MEDIUM 5000
#define ANY_SUBTAG 0x5a /* a mixture of ones and zeroes */
#define RECV_TIMEOUT_MS 10
#define LATE_US 20000

static const size_t sizes[] = {8, MEDIUM, CHECK_LARGE};

static void post_send(const struct step *step, uint64_t tag, size_t offset, size_t len,
                      struct operation *send)
{
    pattern_fill(buffers.out + offset, len, self.rank, tag);
    must(fabctx_send(comm.ep, step->to, tag, buffers.out + offset, len, NULL, begin(send)));
}

static void post_recv(fabctx_peer from, uint64_t tag, uint64_t ignore, size_t offset, size_t len,
                      struct operation *recv)
{
    must(fabctx_recv(comm.ep, from, tag, ignore, buffers.in + offset, len, NULL, begin(recv)));
}

static void finish_recv(const struct step *step, uint64_t tag, size_t len, struct operation *recv)
{
    finish(recv);
    expect("a message's length", recv->event.len, len);
    expect("a message's tag", recv->event.tag, tag);
    pattern_check(recv->event.buf, len, step->from, tag);
}

static void exchange(const struct step *step, uint64_t tag, uint64_t ignore, size_t offset)
{
    struct operation send, recv;
    post_recv(FABCTX_PEER_ANY, tag & ~ignore, ignore, offset, SMALL, &recv);
    post_send(step, tag, offset, SMALL, &send);
    finish_recv(step, tag, SMALL, &recv);
    finish(&send);
}

/* The messages have one tag and differ in length, so their order shows. */
static void unexpected(const struct step *step)
{
    const size_t growth = (size_t)4 * SMALL;
    struct operation sends[BURST], recv;
    for (size_t i = 0; i < BURST; i++)
        post_send(step, step->tag, i * BURST * growth, i * growth, &sends[i]);
    worker_barrier();
    for (size_t i = 0; i < BURST; i++) {
        post_recv(FABCTX_PEER_ANY, step->tag, 0, 0, CHECK_LARGE, &recv);
        finish_recv(step, step->tag, i * growth, &recv);
    }
    for (size_t i = 0; i < BURST; i++)
        finish(&sends[i]);
}

static void wildcards(const struct step *step)
{
    exchange(step, step->tag | ANY_SUBTAG, SUBTAG_MASK, 0);
}

/* The two sides cut the message into pieces at different places. */
static void scatter_gather(const struct step *step)
{
    enum {
        LEN = 100000,
        SEND_CUT = 7,
        RECV_CUT = 300,
        GAP = 64
    };
    struct operation send, recv;
    char *out = buffers.out, *in = buffers.in;
    struct iovec gather[] = {{out, SEND_CUT},
                             {out + SEND_CUT, MEDIUM},
                             {out + SEND_CUT + MEDIUM, LEN - SEND_CUT - MEDIUM}};
    struct iovec scatter[] = {{in, RECV_CUT}, {in + RECV_CUT + GAP, LEN - RECV_CUT}};
    pattern_fill(out, LEN, self.rank, step->tag);
    must(fabctx_recvv(comm.ep, FABCTX_PEER_ANY, step->tag, 0, scatter, 2, begin(&recv)));
    must(fabctx_sendv(comm.ep, step->to, step->tag, gather, 3, begin(&send)));
    finish(&recv);
    finish(&send);
    memmove(in + RECV_CUT, in + RECV_CUT + GAP, LEN - RECV_CUT);
    pattern_check(in, LEN, step->from, step->tag);
}

static void truncate_one(const struct step *step, uint64_t tag, size_t len, bool posted_first)
{
    struct operation send, recv;
    size_t capacity = len / 2;
    buffers.in[capacity] = 0;
    if (posted_first)
        post_recv(FABCTX_PEER_ANY, tag, 0, 0, capacity, &recv);
    else
        post_send(step, tag, 0, len, &send);
    worker_barrier();
    if (posted_first)
        post_send(step, tag, 0, len, &send);
    else
        post_recv(FABCTX_PEER_ANY, tag, 0, 0, capacity, &recv);
    finish_with(&recv, -EMSGSIZE);
    finish(&send);
    /* opx copies no byte of a truncated message. */
    size_t placed = strcmp(self.fabric.provider, "opx") == 0 ? 0 : capacity;
    expect("the length of a truncated message", recv.event.len, placed);
    pattern_check(buffers.in, placed, step->from, tag);
    expect("the byte after a short buffer", (uint8_t)buffers.in[capacity], 0);
}

static void truncation(const struct step *step)
{
    for (size_t i = 0; i < 2 * FCX_COUNT(sizes); i++)
        truncate_one(step, step->tag + i, sizes[i / 2], i % 2);
    exchange(step, step->tag + SUBTAG_MASK, 0, 0);
}

/* Ends a receive by a cancel or a time-out. It must not consume the message that is sent
 * afterwards. */
static void abandon_recv(const struct step *step, int status)
{
    struct operation recv;
    struct fabctx_req *req = begin(&recv);
    if (status == -ETIMEDOUT)
        must(fabctx_req_timeout(req, RECV_TIMEOUT_MS));
    must(fabctx_recv(comm.ep, FABCTX_PEER_ANY, step->tag, 0, buffers.in, SMALL, NULL, req));
    if (status == -ECANCELED)
        must(fabctx_cancel(comm.ep, req));
    finish_with(&recv, status);
    worker_barrier();
    exchange(step, step->tag, 0, 0);
}

static void cancel(const struct step *step)
{
    abandon_recv(step, -ECANCELED);
}

static void timeout(const struct step *step)
{
    abandon_recv(step, -ETIMEDOUT);
}

/* A receive that was posted earlier, but names another sender, must not match the messages. */
static void source(const struct step *step)
{
    struct operation other_recv, send, recv;
    if (step->from != self.rank)
        post_recv(self.rank, step->tag, 0, SMALL, SMALL, &other_recv);
    for (int named = 0; named < 2; named++) {
        post_recv(named ? step->from : FABCTX_PEER_ANY, step->tag, 0, 0, SMALL, &recv);
        post_send(step, step->tag, 0, SMALL, &send);
        finish_recv(step, step->tag, SMALL, &recv);
        expect("a message's sender", recv.event.source, step->from);
        finish(&send);
    }
    if (step->from != self.rank) {
        must(fabctx_cancel(comm.ep, &other_recv.req));
        finish_with(&other_recv, -ECANCELED);
    }
}

/* Half of the ranks are late, so that the others are asleep when their message comes. */
static void sleeping(const struct step *step)
{
    for (uint32_t late = 0; late < 2; late++) {
        if (self.rank % 2 == late)
            usleep(LATE_US);
        exchange(step, step->tag + late, 0, 0);
    }
}

static void *exchange_many(void *arg)
{
    const struct step *step = arg;
    for (uint64_t i = 0; i < BURST; i++)
        exchange(step, step->tag + 2 * i, 0, step->tag % 2 * SMALL);
    return NULL;
}

static void threads(const struct step *step)
{
    struct step even = *step, odd = *step;
    pthread_t thread;
    odd.tag++;
    if (pthread_create(&thread, NULL, exchange_many, &odd))
        fatal("cannot start a thread");
    exchange_many(&even);
    pthread_join(thread, NULL);
}

static void flush(fabctx_peer peer)
{
    struct operation operation;
    must(fabctx_flush(comm.ep, peer, begin(&operation)));
    finish(&operation);
}

static void put(const struct step *step)
{
    struct operation operation;
    for (size_t i = 0; i < FCX_COUNT(sizes); i++) {
        pattern_fill(buffers.out, sizes[i], self.rank, step->tag);
        must(fabctx_put(comm.ep, comm.remotes[step->to], i * CHECK_LARGE, buffers.out, sizes[i],
                        NULL, begin(&operation)));
        finish(&operation);
        flush(i % 2 ? step->to : FABCTX_PEER_ANY);
    }
    worker_barrier();
    for (size_t i = 0; i < FCX_COUNT(sizes); i++)
        pattern_check(buffers.in + i * CHECK_LARGE, sizes[i], step->from, step->tag);
}

static void put_notify(const struct step *step)
{
    struct operation operation, notification;
    for (size_t i = 0; i < FCX_COUNT(sizes); i++) {
        post_recv(FABCTX_PEER_ANY, step->tag + i, 0, buffers.spare, 0, &notification);
        pattern_fill(buffers.out, sizes[i], self.rank, step->tag);
        must(fabctx_put_notify(comm.ep, comm.remotes[step->to], i * CHECK_LARGE, buffers.out,
                               sizes[i], NULL, step->tag + i, begin(&operation)));
        finish(&notification);
        pattern_check(buffers.in + i * CHECK_LARGE, sizes[i], step->from, step->tag);
        finish(&operation);
    }
}

static void get(const struct step *step)
{
    struct operation operation;
    for (size_t i = 0; i < FCX_COUNT(sizes); i++)
        pattern_fill(buffers.in + i * CHECK_LARGE, sizes[i], self.rank, step->tag + i);
    worker_barrier();
    for (size_t i = 0; i < FCX_COUNT(sizes); i++) {
        must(fabctx_get(comm.ep, comm.remotes[step->to], i * CHECK_LARGE, buffers.out, sizes[i],
                        NULL, begin(&operation)));
        finish(&operation);
        pattern_check(buffers.out, sizes[i], step->to, step->tag + i);
    }
}

static uint64_t apply(size_t width, uint32_t rank, size_t offset, enum fabctx_atomic_op op,
                      uint32_t operand, uint32_t compare)
{
    struct operation operation;
    struct fabctx_remote *remote = comm.remotes[rank];
    uint64_t wide = 0;
    uint32_t narrow = 0;
    struct fabctx_req *req = begin(&operation);
    must(width == sizeof(wide)
             ? fabctx_atomic64(comm.ep, remote, offset, op, operand, compare, &wide, req)
             : fabctx_atomic32(comm.ep, remote, offset, op, operand, compare, &narrow, req));
    finish(&operation);
    flush(rank);
    count_verified();
    return wide + narrow;
}

/* First each operation on a word that only this rank uses, then all ranks add to one word of rank
 * 0. */
static void atomics(const struct step *step, size_t width)
{
    const size_t shared = CACHE_LINE;
    uint32_t to = step->to;
    apply(width, to, 0, FABCTX_ADD, 5, 0);
    expect("the word after an add", apply(width, to, 0, FABCTX_FETCH_ADD, 2, 0), 5);
    expect("the word after a fetch-add", apply(width, to, 0, FABCTX_SWAP, 40, 0), 7);
    expect("the word after a swap", apply(width, to, 0, FABCTX_COMPARE_SWAP, 1, 41), 40);
    expect("the word after a mismatch", apply(width, to, 0, FABCTX_COMPARE_SWAP, 9, 40), 40);
    expect("the word after a compare-swap", apply(width, to, 0, FABCTX_FETCH_ADD, 0, 0), 9);
    for (int i = 0; i < BURST; i++)
        apply(width, 0, shared, FABCTX_FETCH_ADD, 1, 0);
    worker_barrier();
    expect("a contended counter", apply(width, 0, shared, FABCTX_FETCH_ADD, 0, 0),
           (uint64_t)BURST * self.ranks);
}

static void atomics32(const struct step *step)
{
    atomics(step, sizeof(uint32_t));
}

static void atomics64(const struct step *step)
{
    atomics(step, sizeof(uint64_t));
}

static void run(const struct task *task, struct result *result)
{
    static void (*const checks[])(const struct step *) = {[CHECK_UNEXPECTED] = unexpected,
                                                          [CHECK_WILDCARDS] = wildcards,
                                                          [CHECK_SCATTER_GATHER] = scatter_gather,
                                                          [CHECK_TRUNCATION] = truncation,
                                                          [CHECK_CANCEL] = cancel,
                                                          [CHECK_TIMEOUT] = timeout,
                                                          [CHECK_SOURCE] = source,
                                                          [CHECK_WAIT] = sleeping,
                                                          [CHECK_THREADS] = threads,
                                                          [CHECK_PUT] = put,
                                                          [CHECK_PUT_NOTIFY] = put_notify,
                                                          [CHECK_GET] = get,
                                                          [CHECK_ATOMIC32] = atomics32,
                                                          [CHECK_ATOMIC64] = atomics64};
    struct step step = step_of(task);
    buffers_clear();
    worker_barrier();
    checks[task->test](&step);
    worker_barrier();
    result->verified = take_verified();
}

const struct workload check_workload = {.name = "fabctx-check",
                                        .open = comm_open,
                                        .run = run,
                                        .progress = comm_progress,
                                        .close = comm_close};
