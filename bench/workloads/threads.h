/* The stream of tagged_loops.h from several threads that share one endpoint. Each thread has a tag
 * of its own, and its partner is the thread of the same number in the other rank. Any thread may
 * run the completion of any other's operation. */
#ifndef BENCH_THREADS_H
#define BENCH_THREADS_H

#include "harness/bench.h"

#include <fabctx/req.h>

#include <stdatomic.h>

/* UCX keeps its state in the bytes before a request. */
#define REQUEST_HEADROOM 384

struct thread_op {
    _Alignas(64) char headroom[REQUEST_HEADROOM];
    struct fabctx_req req; /* initialised, so it serves as any interface's context */
    atomic_size_t *pending;
};

/* A post returns whether it will complete later, by thread_op_complete. */
struct thread_calls {
    bool (*send)(struct thread_op *, uint32_t to, uint64_t tag, const void *buf, size_t len);
    bool (*recv)(struct thread_op *, uint64_t tag, void *buf, size_t len);
    void (*poll)(void);
};

static inline void thread_op_complete(void *req)
{
    atomic_fetch_sub_explicit(fabctx_container_of(req, struct thread_op, req)->pending, 1,
                              memory_order_release);
}

BENCH_API void threads_run(const struct thread_calls *calls, const struct task *task,
                           struct result *result);

/* Those of libfabric, for a task in STYLE_SEND, STYLE_INJECT or STYLE_ADOPTED. */
struct fabctx_cq;
const struct thread_calls *ofi_thread_calls(enum style style, struct fabctx_cq *adopted);

#endif
