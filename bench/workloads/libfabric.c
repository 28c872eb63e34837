/* The loops on libfabric's own calls: raw, with a bare callback, or through an adopted queue. */
#include "workloads/libfabric_comm.h"
#include "workloads/peers.h"
#include "workloads/rma_loops.h"
#include "workloads/threads.h"

#include <fabctx/cq.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#define BATCH 64
#define HOUR_MS 3600000

/* The least that a runtime needs to get from a completion to its callback. */
struct bare_request {
    struct fi_context2 context;
    void (*complete)(struct bare_request *, const struct fi_cq_tagged_entry *);
};

/* In each array, the slots for sends come first and those for receives second. */
static struct bare_request requests[2 * SLOTS];
static struct fabctx_req adopted_requests[2 * SLOTS];
static struct fabctx_cq *adopted;

static void bare_completed(struct bare_request *request, const struct fi_cq_tagged_entry *entry)
{
    (void)request, (void)entry;
    pending--;
}

static void adopted_completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req;
    must(event->status);
    pending--;
}

static const struct fabctx_req_ops adopted_ops = {.name = "bench", .complete = adopted_completed};

FCX_INLINE bool is_adopted(enum style style)
{
    return style == STYLE_ADOPTED || style == STYLE_TIMED;
}

FCX_INLINE void poll_completions(enum style style)
{
    if (is_adopted(style)) {
        must(fabctx_cq_poll(adopted, BATCH));
        return;
    }
    struct fi_cq_tagged_entry entries[BATCH];
    ssize_t count = fi_cq_read(ofi.cq, entries, BATCH);
    if (count == -FI_EAGAIN)
        return;
    if (count < 0)
        ofi_fail("fi_cq_read", count);
    if (style != STYLE_CALLBACK) {
        pending -= (size_t)count;
        return;
    }
    for (ssize_t i = 0; i < count; i++) {
        struct bare_request *request = entries[i].op_context;
        request->complete(request, &entries[i]);
    }
}

/* Random time-outs of one to two hours: they spread over the timer structure, and none expires. */
static void set_timeout(struct fabctx_req *req)
{
    static uint32_t state;
    state = state * 1664525 + 1013904223; /* a linear congruential generator */
    must(fabctx_req_timeout(req, HOUR_MS + (int)(state >> 8) % HOUR_MS));
}

FCX_INLINE void *arm(struct fabctx_req *req, unsigned flags)
{
    void *context = fabctx_arm(adopted, req, flags);
    if (fcx_unlikely(!context))
        fatal_last_error();
    return context;
}

FCX_INLINE void *context_for(enum style style, size_t index, unsigned flags)
{
    pending++;
    if (style == STYLE_TIMED)
        set_timeout(&adopted_requests[index]);
    return is_adopted(style) ? arm(&adopted_requests[index], flags) : &requests[index];
}

static FCX_OUT_OF_LINE void progress_before_retry(enum style style, const char *call,
                                                  ssize_t status)
{
    static unsigned spins;
    if (status != -FI_EAGAIN)
        ofi_fail(call, status);
    poll_completions(style);
    spin(&spins);
}

/* After -FI_EAGAIN, makes progress and returns true. Any other error ends the run. */
FCX_INLINE bool must_retry(enum style style, const char *call, ssize_t status)
{
    if (fcx_likely(!status))
        return false;
    progress_before_retry(style, call, status);
    return true;
}

FCX_INLINE void post_send(enum style style, size_t slot, uint32_t to, uint64_t tag, const void *buf,
                          size_t len)
{
    if (style == STYLE_INJECT) {
        while (must_retry(style, "fi_tinject", fi_tinject(ofi.ep, buf, len, ofi.peers[to], tag)))
            continue;
        return;
    }
    void *context = context_for(style, slot, 0);
    while (must_retry(style, "fi_tsend",
                      fi_tsend(ofi.ep, buf, len, NULL, ofi.peers[to], tag, context)))
        continue;
}

FCX_INLINE void post_recv(enum style style, size_t slot, uint64_t tag, void *buf, size_t len)
{
    void *context = context_for(style, SLOTS + slot, FABCTX_ARM_RECV);
    while (must_retry(style, "fi_trecv",
                      fi_trecv(ofi.ep, buf, len, NULL, FI_ADDR_UNSPEC, tag, 0, context)))
        continue;
}

FCX_INLINE void post_put(enum style style, size_t slot, size_t offset, const void *buf, size_t len)
{
    uint64_t address = ofi.target.base + offset;
    if (style == STYLE_INJECT) {
        while (
            must_retry(style, "fi_inject_write",
                       fi_inject_write(ofi.ep, buf, len, ofi.target_peer, address, ofi.target.key)))
            continue;
        return;
    }
    void *context = context_for(style, slot, 0);
    while (must_retry(
        style, "fi_write",
        fi_write(ofi.ep, buf, len, NULL, ofi.target_peer, address, ofi.target.key, context)))
        continue;
}

FCX_INLINE void post_get(size_t slot, size_t offset, void *buf, size_t len)
{
    void *context = context_for(STYLE_SEND, slot, 0);
    while (must_retry(STYLE_SEND, "fi_read",
                      fi_read(ofi.ep, buf, len, NULL, ofi.target_peer, ofi.target.base + offset,
                              ofi.target.key, context)))
        continue;
}

FCX_INLINE void post_fetch_add(size_t offset, const uint64_t *operand, uint64_t *old)
{
    void *context = context_for(STYLE_SEND, 0, 0);
    while (must_retry(STYLE_SEND, "fi_fetch_atomic",
                      fi_fetch_atomic(ofi.ep, operand, 1, NULL, old, NULL, ofi.target_peer,
                                      ofi.target.base + offset, ofi.target.key, FI_UINT64, FI_SUM,
                                      context)))
        continue;
}

/* libfabric has no flush. A last write that completes on delivery stands for one. */
FCX_INLINE void post_flush(void)
{
    struct iovec local = {buffers.out, sizeof(uint64_t)};
    struct fi_rma_iov remote = {ofi.target.base + buffers.spare, local.iov_len, ofi.target.key};
    struct fi_msg_rma message = {.msg_iov = &local,
                                 .iov_count = 1,
                                 .addr = ofi.target_peer,
                                 .rma_iov = &remote,
                                 .rma_iov_count = 1,
                                 .context = context_for(STYLE_SEND, 0, 0)};
    while (must_retry(STYLE_SEND, "fi_writemsg",
                      fi_writemsg(ofi.ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)))
        continue;
}

static uint64_t loop(const struct task *task)
{
    if (is_one_sided(task))
        return task->style == STYLE_INJECT ? rma_loop(STYLE_INJECT, task)
                                           : rma_loop(STYLE_SEND, task);
    switch (task->style) {
    case STYLE_INJECT:
        return tagged_loop(STYLE_INJECT, task);
    case STYLE_CALLBACK:
        return tagged_loop(STYLE_CALLBACK, task);
    case STYLE_ADOPTED:
        return tagged_loop(STYLE_ADOPTED, task);
    case STYLE_TIMED:
        return tagged_loop(STYLE_TIMED, task);
    default:
        return tagged_loop(STYLE_SEND, task);
    }
}

/* The other time-outs are on requests that are armed but not posted, so that the provider's own
 * lists stay short. */
static void run_beside_timeouts(const struct task *task, struct result *result)
{
    struct fabctx_req *others = allocate(task->armed, sizeof(*others));
    for (size_t i = 0; i < task->armed; i++) {
        fabctx_req_init(&others[i], &adopted_ops);
        set_timeout(&others[i]);
        arm(&others[i], FABCTX_ARM_RECV);
    }
    stopwatch_run(loop, task, result);
    for (size_t i = 0; i < task->armed; i++)
        fabctx_disarm(adopted, &others[i]);
    free(others);
}

static bool insert_address(const void *address, size_t len)
{
    fi_addr_t peer;
    (void)len;
    return fi_av_insert(ofi.av, address, 1, &peer, 0, NULL) == 1;
}

static void run(const struct task *task, struct result *result)
{
    if (is_adopted(task->style) && !adopted) {
        struct fabctx_cq_opts opts = {.size = sizeof(opts),
                                      .info = ofi.info,
                                      .format = FI_CQ_FORMAT_TAGGED,
                                      .features = self.fabric.features & FABCTX_THREADS,
                                      .trace_events = self.traced ? TRACE_EVENTS : 0};
        must(fabctx_cq_adopt(ofi.cq, &opts, &adopted));
    }
    if (task->test == TEST_ADD_PEERS)
        add_synthetic_peers(task, ofi.own.address, ofi.own.address_len, insert_address, result);
    else if (task->test == TEST_THREADS)
        threads_run(ofi_thread_calls(task->style, adopted), task, result);
    else
        run_beside_timeouts(task, result);
}

static void progress(void)
{
    poll_completions(STYLE_SEND);
}

static void open_workload(void)
{
    for (size_t i = 0; i < FCX_COUNT(requests); i++) {
        requests[i].complete = bare_completed;
        fabctx_req_init(&adopted_requests[i], &adopted_ops);
    }
    ofi_open();
}

static void close_workload(void)
{
    must(fabctx_cq_release(adopted)); /* the provider holds no request by now */
    ofi_close();
}

const struct workload libfabric_workload = {.name = "libfabric",
                                            .raw = true,
                                            .open = open_workload,
                                            .run = run,
                                            .progress = progress,
                                            .close = close_workload};
