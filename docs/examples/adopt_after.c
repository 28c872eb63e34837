/*
 * This is adopt_before.c with an adopted queue. The set-up and the fi_* calls are the same. fabctx
 * replaces the loop over the entries, the test of each one's kind, and the list of transfers in
 * flight.
 */
#include "common/fabric.h"
#include "common/launch.h"

#include <errno.h>
#include <fabctx.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    COUNT = 100
};

struct transfer {
    long value;
    struct fabctx_req req; /* unlike a raw context, it need not come first */
};

static struct fabric f;
static long sum, finished, abandoned;
static struct fabctx_cq *cq;

static void retire(struct fabctx_req *req, const struct fabctx_event *event)
{
    if (event->status == -ECANCELED)
        abandoned++;
    else
        TRY(event->status);
    finished++;
    free(fabctx_container_of(req, struct transfer, req));
}

static void add(struct fabctx_req *req, const struct fabctx_event *event)
{
    if (event->status == 0)
        sum += fabctx_container_of(req, struct transfer, req)->value;
    retire(req, event);
}

static const struct fabctx_req_ops SEND = {.name = "send", .complete = retire};
static const struct fabctx_req_ops RECV = {.name = "recv", .complete = add};

static void progress(void *unused)
{
    (void)unused;
    TRY(fabctx_cq_wait(cq, 1));
}

static void post(const struct fabctx_req_ops *kind, fi_addr_t peer, long number)
{
    struct transfer *transfer = malloc(sizeof(*transfer));
    EXPECT(transfer);
    fabctx_req_init(&transfer->req, kind);
    transfer->value = kind == &SEND ? number : 0;
    for (;; progress(NULL)) {
        void *context = fabctx_arm(cq, &transfer->req, kind == &SEND ? 0 : FABCTX_ARM_RECV);
        void *buf = &transfer->value;
        EXPECT(context);
        ssize_t result = kind == &SEND
                             ? fi_tsend(f.ep, buf, sizeof(long), NULL, peer, number, context)
                             : fi_trecv(f.ep, buf, sizeof(long), NULL, peer, number, 0, context);
        if (result == 0)
            break;
        /* The provider did not take the operation, so no entry will come for the request. */
        fabctx_disarm(cq, &transfer->req);
        EXPECT(result == -FI_EAGAIN);
    }
}

static void run(int rank)
{
    struct fi_info *hints = fabric_hints(FI_TAGGED);
    fabctx_hints(hints);
    fabric_open(&f, hints, FI_WAIT_NONE);
    fabric_connect(&f, 2, launch_allgather);
    struct fabctx_cq_opts opts = {
        .size = sizeof(opts), .info = f.info, .format = FI_CQ_FORMAT_TAGGED};
    TRY(fabctx_cq_adopt(f.cq, &opts, &cq));

    for (long number = 0; number <= COUNT; number++)
        post(&RECV, FI_ADDR_UNSPEC, number);
    for (long number = 1; number <= COUNT; number++)
        post(&SEND, !rank, number);
    while (finished < 2 * COUNT)
        progress(NULL);
    launch_barrier(progress, NULL);

    /* Once the endpoint is closed, the release completes the unmatched receive with -ECANCELED. */
    FI_TRY(fi_close(&f.ep->fid));
    TRY(fabctx_cq_release(cq));
    fabric_close(&f);
    EXPECT(sum == COUNT * (COUNT + 1) / 2 && abandoned == 1);
    printf("rank %d: the sum is %ld, and %ld receive came back at close\n", rank, sum, abandoned);
}

int main(void)
{
    return launch(2, run);
}
