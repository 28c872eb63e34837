/* A worker's fabctx endpoint, on which peer i is rank i. `comm` owns it and the buffers from
 * comm_open to comm_close. */
#ifndef BENCH_COMM_H
#define BENCH_COMM_H

#include <fabctx.h>

struct comm {
    struct fabctx_ep *ep;
    /* With FABCTX_RMA or FABCTX_ATOMIC: our `buffers.in`, and that of each rank. */
    struct fabctx_mem *exposed;
    struct fabctx_remote **remotes;
};

extern struct comm comm;

/* These can be the calls of a struct workload. */
void comm_open(void);
void comm_progress(void);
void comm_close(void);

#endif
