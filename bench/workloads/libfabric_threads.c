/* libfabric's calls for threads.h: on its thread-safe mode alone, or through an adopted queue. */
#include "harness/worker.h"
#include "workloads/libfabric_comm.h"
#include "workloads/stopwatch.h"
#include "workloads/threads.h"

#include <fabctx/cq.h>

#include <rdma/fi_tagged.h>

#define BATCH 64

static struct fabctx_cq *queue; /* NULL unless the task goes through it */

static void poll_queue(void)
{
    if (queue) {
        must(fabctx_cq_poll(queue, BATCH));
        return;
    }
    struct fi_cq_tagged_entry entries[BATCH];
    ssize_t count = fi_cq_read(ofi.cq, entries, BATCH);
    if (count < 0 && count != -FI_EAGAIN)
        ofi_fail("fi_cq_read", count);
    for (ssize_t i = 0; i < count; i++)
        thread_op_complete(entries[i].op_context);
}

static bool must_retry(const char *call, ssize_t status)
{
    static _Thread_local unsigned spins;
    if (fcx_likely(!status))
        return false;
    if (status != -FI_EAGAIN)
        ofi_fail(call, status);
    poll_queue();
    spin(&spins);
    return true;
}

static void *context_of(struct thread_op *op, unsigned flags)
{
    if (queue && !fabctx_arm(queue, &op->req, flags))
        fatal_last_error();
    return &op->req;
}

static bool post_send(struct thread_op *op, uint32_t to, uint64_t tag, const void *buf, size_t len)
{
    void *context = context_of(op, 0);
    while (must_retry("fi_tsend", fi_tsend(ofi.ep, buf, len, NULL, ofi.peers[to], tag, context)))
        continue;
    return true;
}

static bool inject(struct thread_op *op, uint32_t to, uint64_t tag, const void *buf, size_t len)
{
    (void)op;
    while (must_retry("fi_tinject", fi_tinject(ofi.ep, buf, len, ofi.peers[to], tag)))
        continue;
    return false;
}

static bool post_recv(struct thread_op *op, uint64_t tag, void *buf, size_t len)
{
    void *context = context_of(op, FABCTX_ARM_RECV);
    while (
        must_retry("fi_trecv", fi_trecv(ofi.ep, buf, len, NULL, FI_ADDR_UNSPEC, tag, 0, context)))
        continue;
    return true;
}

const struct thread_calls *ofi_thread_calls(enum style style, struct fabctx_cq *adopted)
{
    static const struct thread_calls sending = {post_send, post_recv, poll_queue};
    static const struct thread_calls injecting = {inject, post_recv, poll_queue};
    queue = style == STYLE_ADOPTED ? adopted : NULL;
    return style == STYLE_INJECT ? &injecting : &sending;
}
