/* The loops on libpsm2's own matched queues. A module, so that the benchmark runs without it. */
#include "workloads/tagged_loops.h"
#include "workloads/threads.h"

#include <psm2.h>
#include <psm2_mq.h>
#include <stdlib.h>
#include <string.h>

static psm2_ep_t ep;
static psm2_mq_t queue;
static psm2_epaddr_t *peers;

static void check(const char *call, psm2_error_t status)
{
    if (fcx_unlikely(status != PSM2_OK))
        fatal("%s failed: %s", call, psm2_error_get_string(status));
}

static int check_request(struct psm2_mq_req_user *request, void *unused, int index)
{
    (void)unused, (void)index;
    check("a PSM2 operation", request->error_code);
    return 1;
}

FCX_INLINE void poll_completions(enum style style)
{
    (void)style;
    int count = (int)pending;
    psm2_mq_ipeek_dequeue_multi(queue, NULL, check_request, &count);
    pending -= (size_t)count;
}

/* Returns whether it will complete later. */
FCX_INLINE bool send_in(enum style style, void *context, uint32_t to, uint64_t tag, const void *buf,
                        size_t len)
{
    psm2_mq_tag_t wide = {.tag = {(uint32_t)tag}};
    psm2_mq_req_t request;
    if (style == STYLE_INJECT)
        check("psm2_mq_send2", psm2_mq_send2(queue, peers[to], 0, &wide, buf, (uint32_t)len));
    else
        check("psm2_mq_isend2",
              psm2_mq_isend2(queue, peers[to], 0, &wide, buf, (uint32_t)len, context, &request));
    return style != STYLE_INJECT;
}

FCX_INLINE void receive(void *context, uint64_t tag, void *buf, size_t len)
{
    psm2_mq_tag_t wide = {.tag = {(uint32_t)tag}}, all = {.tag = {~0u, ~0u, ~0u}};
    psm2_mq_req_t request;
    check("psm2_mq_irecv2", psm2_mq_irecv2(queue, PSM2_MQ_ANY_ADDR, &wide, &all, 0, buf,
                                           (uint32_t)len, context, &request));
}

FCX_INLINE void post_send(enum style style, size_t slot, uint32_t to, uint64_t tag, const void *buf,
                          size_t len)
{
    (void)slot;
    pending += send_in(style, NULL, to, tag, buf, len);
}

FCX_INLINE void post_recv(enum style style, size_t slot, uint64_t tag, void *buf, size_t len)
{
    (void)style, (void)slot;
    receive(NULL, tag, buf, len);
    pending++;
}

/* libpsm2 takes a lock of its own in each of these. */
static bool thread_send(struct thread_op *op, uint32_t to, uint64_t tag, const void *buf,
                        size_t len)
{
    return send_in(STYLE_SEND, &op->req, to, tag, buf, len);
}

static bool thread_inject(struct thread_op *op, uint32_t to, uint64_t tag, const void *buf,
                          size_t len)
{
    return send_in(STYLE_INJECT, &op->req, to, tag, buf, len);
}

static bool thread_recv(struct thread_op *op, uint64_t tag, void *buf, size_t len)
{
    receive(&op->req, tag, buf, len);
    return true;
}

static int thread_completed(struct psm2_mq_req_user *request, void *unused, int index)
{
    thread_op_complete(request->context);
    return check_request(request, unused, index);
}

static void thread_poll(void)
{
    psm2_mq_ipeek_dequeue_multi(queue, NULL, thread_completed, &(int){WINDOW_MAX});
}

static uint64_t loop(const struct task *task)
{
    return task->style == STYLE_INJECT ? tagged_loop(STYLE_INJECT, task)
                                       : tagged_loop(STYLE_SEND, task);
}

static void run(const struct task *task, struct result *result)
{
    struct thread_calls calls = {task->style == STYLE_INJECT ? thread_inject : thread_send,
                                 thread_recv, thread_poll};
    if (task->test == TEST_THREADS)
        threads_run(&calls, task, result);
    else
        stopwatch_run(loop, task, result);
}

static void progress(void)
{
    psm2_poll(ep);
}

static void connect_all(psm2_epid_t own)
{
    psm2_epid_t *ids = worker_allgather(&own, sizeof(own));
    psm2_error_t *errors = allocate(self.ranks, sizeof(*errors));
    peers = allocate(self.ranks, sizeof(psm2_epaddr_t));
    check("psm2_ep_connect", psm2_ep_connect(ep, (int)self.ranks, ids, NULL, errors, peers,
                                             (int64_t)settings.timeout_s * FCX_SECOND));
    free(errors);
    free(ids);
}

static void open_workload(void)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    struct psm2_ep_open_opts opts;
    psm2_epid_t own;
    buffers_open();
    check("psm2_init", psm2_init(&major, &minor));
    check("psm2_error_register_handler",
          psm2_error_register_handler(NULL, PSM2_ERRHANDLER_NO_HANDLER));
    check("psm2_ep_open_opts_get_defaults", psm2_ep_open_opts_get_defaults(&opts));
    opts.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    if (*settings.nic && starts_with(self.fabric.nic, "hfi1_"))
        opts.unit = (int)strtol(self.fabric.nic + strlen("hfi1_"), NULL, 10);
    check("psm2_ep_open", psm2_ep_open(self.job_key, &opts, &ep, &own));
    check("psm2_mq_init", psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &queue));
    connect_all(own);
}

static void close_workload(void)
{
    psm2_mq_finalize(queue);
    psm2_ep_close(ep, PSM2_EP_CLOSE_GRACEFUL, FCX_SECOND);
    psm2_finalize();
    free(peers);
    buffers_close();
}

BENCH_API const struct workload bench_workload = {.name = "libpsm2",
                                                  .raw = true,
                                                  .open = open_workload,
                                                  .run = run,
                                                  .progress = progress,
                                                  .close = close_workload};
