/*
 * This program builds MPI-style isend, irecv, probe and cancel on an adopted queue, and uses them.
 */
#include "common/fabric.h"
#include "common/launch.h"

#include <errno.h>
#include <fabctx.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- The layer */

enum {
    ANY = -1 /* for a source or a tag */
};

struct status {
    int source, tag, error;
    size_t count;
};

/* The provider may write to the fabctx_req, but the fields on either side of it are safe. */
struct request {
    struct status status;
    struct fabctx_req req;
    bool done;
};

static struct fabric f;
static struct fabctx_cq *cq;
static int my_rank;

/* The sender's rank travels in bits 32 to 55 of the tag, since psm2 may have only 60 bits. */
static uint64_t match_bits(int source, int tag)
{
    return (source == ANY ? 0 : (uint64_t)source << 32) | (tag == ANY ? 0 : (uint32_t)tag);
}

static uint64_t ignored_bits(int source, int tag)
{
    return (source == ANY ? 0xffffffULL << 32 : 0) | (tag == ANY ? UINT32_MAX : 0);
}

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct request *request = fabctx_container_of(req, struct request, req);
    request->status = (struct status){.source = ANY, .tag = ANY, .error = event->status};
    if (event->valid & FABCTX_EV_TAG) {
        request->status.source = (int)(event->tag >> 32);
        request->status.tag = (int)(uint32_t)event->tag;
    }
    if (event->valid & FABCTX_EV_LEN)
        request->status.count = event->len;
    request->done = true;
}

static void progress(void *unused)
{
    (void)unused;
    TRY(fabctx_cq_wait(cq, 1));
}

static void post(struct request *request, bool receive, void *buf, size_t len,
                 struct fi_msg_tagged message, uint64_t flags)
{
    static const struct fabctx_req_ops ops = {.name = "mpi request", .complete = complete};
    message.msg_iov = &(struct iovec){buf, len};
    message.iov_count = len > 0;
    *request = (struct request){.done = false};
    fabctx_req_init(&request->req, &ops);
    for (;; progress(NULL)) {
        message.context = fabctx_arm(cq, &request->req, receive ? FABCTX_ARM_RECV : 0);
        EXPECT(message.context);
        ssize_t result = (receive ? fi_trecvmsg : fi_tsendmsg)(f.ep, &message, flags);
        if (result == 0)
            return;
        fabctx_disarm(cq, &request->req);
        if (result != -FI_EAGAIN)
            FI_TRY(result);
    }
}

static struct fi_msg_tagged matching(int source, int tag)
{
    return (struct fi_msg_tagged){.addr = FI_ADDR_UNSPEC,
                                  .tag = match_bits(source, tag),
                                  .ignore = ignored_bits(source, tag)};
}

static void isend(const void *buf, size_t len, int destination, int tag, struct request *request)
{
    struct fi_msg_tagged message = {.addr = destination, .tag = match_bits(my_rank, tag)};
    post(request, false, (void *)buf, len, message, FI_COMPLETION);
}

static void irecv(void *buf, size_t len, int source, int tag, struct request *request)
{
    post(request, true, buf, len, matching(source, tag), FI_COMPLETION);
}

static struct status wait_for(struct request *request)
{
    while (!request->done)
        TRY(fabctx_cq_wait(cq, -1));
    return request->status;
}

/* A peek completes without waiting for a message, so this function can wait for it. */
static bool iprobe(int source, int tag, struct status *status)
{
    struct request peek;
    post(&peek, true, NULL, 0, matching(source, tag), FI_COMPLETION | FI_PEEK);
    *status = wait_for(&peek);
    return status->error != -ENOMSG;
}

static struct status probe(int source, int tag)
{
    struct status status;
    while (!iprobe(source, tag, &status))
        progress(NULL);
    return status;
}

/* As in MPI, the request must still be waited for, and its status says if it was cancelled. */
static void cancel(struct request *request)
{
    if (!request->done)
        TRY(fabctx_cq_cancel(cq, f.ep, &request->req));
}

/* Before libfabric 1.19, shm treats a peek as a receive, and so consumes the message. */
static bool can_probe(void)
{
    return strcmp(f.info->fabric_attr->prov_name, "shm") != 0 || fi_version() >= FI_VERSION(1, 19);
}

static void init(int rank, int ranks)
{
    struct fi_info *hints = fabric_hints(FI_TAGGED);
    fabctx_hints(hints);
    fabric_open(&f, hints, FI_WAIT_NONE);
    fabric_connect(&f, ranks, launch_allgather);
    struct fabctx_cq_opts opts = {
        .size = sizeof(opts), .info = f.info, .format = FI_CQ_FORMAT_TAGGED};
    TRY(fabctx_cq_adopt(f.cq, &opts, &cq));
    my_rank = rank;
}

static void finalize(void)
{
    launch_barrier(progress, NULL);
    FI_TRY(fi_close(&f.ep->fid));
    TRY(fabctx_cq_release(cq));
    fabric_close(&f);
}

/* ---- The program */

enum {
    RANKS = 3,
    RING = 1,
    NEVER_SENT,
    TEXT
};

static void pass_round_the_ring(int left, int right)
{
    struct request receive, send;
    int token = -1;
    irecv(&token, sizeof(token), ANY, ANY, &receive);
    /* Before libfabric 1.19, shm matches a wildcard only if it is posted before the message comes.
     */
    launch_barrier(progress, NULL);
    isend(&my_rank, sizeof(my_rank), right, RING, &send);
    EXPECT(wait_for(&send).error == 0);
    struct status status = wait_for(&receive);
    EXPECT(status.error == 0 && status.source == left && status.tag == RING && token == left);
}

static void cancel_a_receive(int left)
{
    struct request receive;
    char byte;
    irecv(&byte, 1, left, NEVER_SENT, &receive);
    cancel(&receive);
    EXPECT(wait_for(&receive).error == -ECANCELED);
}

static void receive_an_unknown_length(int left, int right)
{
    static const char letters[] = "abcdefgh"; /* rank i sends the first i + 1 */
    struct request receive, send;
    struct status status;
    EXPECT(!iprobe(left, NEVER_SENT, &status));
    isend(letters, my_rank + 1, right, TEXT, &send);
    status = probe(ANY, TEXT);
    EXPECT(status.source == left && status.count == (size_t)left + 1);

    char *text = malloc(status.count);
    EXPECT(text);
    irecv(text, status.count, status.source, TEXT, &receive);
    EXPECT(wait_for(&receive).error == 0 && wait_for(&send).error == 0);
    EXPECT(memcmp(text, letters, status.count) == 0);
    free(text);
}

static void run(int rank)
{
    int left = (rank + RANKS - 1) % RANKS, right = (rank + 1) % RANKS;
    init(rank, RANKS);
    pass_round_the_ring(left, right);
    launch_barrier(progress, NULL);
    cancel_a_receive(left);
    bool probed = can_probe();
    if (probed)
        receive_an_unknown_length(left, right);
    finalize();
    printf("rank %d: isend, irecv and cancel work; %s\n", rank,
           probed ? "so does probe" : "probe was left out, since this shm has no FI_PEEK");
}

int main(void)
{
    return launch(RANKS, run);
}
