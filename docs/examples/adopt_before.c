/*
 * This program uses libfabric without fabctx. Two ranks exchange numbers, and each leaves one
 * receive unmatched. adopt_after.c is the same program with fabctx; compare the two with diff.
 */
#include "common/fabric.h"
#include "common/launch.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

enum {
    COUNT = 100
};

struct transfer {
    struct fi_context2 context; /* first, so that an entry's context is the transfer */
    enum {
        SEND,
        RECV
    } kind;
    LIST_ENTRY(transfer) link;
    long value;
};

static struct fabric f;
static long sum, finished, abandoned;
/* Closing an endpoint discards its operations without entries, so the program must track them. */
static LIST_HEAD(, transfer) in_flight;

static void progress(void *unused)
{
    (void)unused;
    struct fi_cq_tagged_entry entries[16];
    ssize_t count = fi_cq_read(f.cq, entries, 16);
    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry error = {0};
        FI_TRY(fi_cq_readerr(f.cq, &error, 0));
        errx(1, "a transfer failed: %s", fi_strerror(abs(error.err)));
    }
    if (count == -FI_EAGAIN)
        sched_yield();
    else
        FI_TRY(count);
    for (ssize_t i = 0; i < count; i++) {
        struct transfer *transfer = entries[i].op_context;
        if (transfer->kind == RECV)
            sum += transfer->value;
        finished++;
        LIST_REMOVE(transfer, link);
        free(transfer);
    }
}

static void post(int kind, fi_addr_t peer, long number)
{
    struct transfer *transfer = malloc(sizeof(*transfer));
    EXPECT(transfer);
    transfer->kind = kind;
    transfer->value = kind == SEND ? number : 0;
    for (;; progress(NULL)) {
        void *context = &transfer->context, *buf = &transfer->value;
        ssize_t result = kind == SEND
                             ? fi_tsend(f.ep, buf, sizeof(long), NULL, peer, number, context)
                             : fi_trecv(f.ep, buf, sizeof(long), NULL, peer, number, 0, context);
        if (result == 0)
            break;
        EXPECT(result == -FI_EAGAIN);
    }
    LIST_INSERT_HEAD(&in_flight, transfer, link);
}

static void run(int rank)
{
    struct fi_info *hints = fabric_hints(FI_TAGGED);
    hints->mode |= FI_CONTEXT | FI_CONTEXT2;
    fabric_open(&f, hints, FI_WAIT_NONE);
    fabric_connect(&f, 2, launch_allgather);

    for (long number = 0; number <= COUNT; number++)
        post(RECV, FI_ADDR_UNSPEC, number);
    for (long number = 1; number <= COUNT; number++)
        post(SEND, !rank, number);
    while (finished < 2 * COUNT)
        progress(NULL);
    launch_barrier(progress, NULL);

    FI_TRY(fi_close(&f.ep->fid));
    for (struct transfer *left = LIST_FIRST(&in_flight), *next; left; left = next) {
        next = LIST_NEXT(left, link);
        free(left);
        abandoned++;
    }
    fabric_close(&f);
    EXPECT(sum == COUNT * (COUNT + 1) / 2 && abandoned == 1);
    printf("rank %d: the sum is %ld, and %ld receive came back at close\n", rank, sum, abandoned);
}

int main(void)
{
    return launch(2, run);
}
