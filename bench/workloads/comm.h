/* The fabctx endpoint of a worker, connected to all ranks, for the drivers that use one. */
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

/* These fit struct driver. */
void comm_open(void);
void comm_progress(void);
void comm_close(void);

#endif
