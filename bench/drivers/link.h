/* The fabctx endpoint of a worker, connected to all ranks, for the drivers that use one. */
#ifndef BENCH_LINK_H
#define BENCH_LINK_H

#include <fabctx.h>

struct link {
    struct fabctx_ep *ep;
    /* With FABCTX_RMA or FABCTX_ATOMIC: our `buffers.in`, and that of each rank. */
    struct fabctx_mem *exposed;
    struct fabctx_remote **remotes;
};

extern struct link fabric;

/* These fit struct driver. */
void link_open(void);
void link_progress(void);
void link_close(void);

#endif
