/* The fabctx endpoint of a worker, connected to all ranks, for the drivers that use one. */
#ifndef BENCH_LINK_H
#define BENCH_LINK_H

#include <fabctx.h>

/* Until the library has them; it refuses their features at open. */
#pragma weak fabctx_put
#pragma weak fabctx_put_notify
#pragma weak fabctx_get
#pragma weak fabctx_flush
#pragma weak fabctx_atomic32
#pragma weak fabctx_atomic64
#pragma weak fabctx_remote_import
#pragma weak fabctx_remote_release
#pragma weak fabctx_am_send
#pragma weak fabctx_am_handle
#pragma weak fabctx_am_counters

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
