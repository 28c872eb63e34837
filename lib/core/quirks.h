/* What libfabric's providers do that their manual does not say, by provider and version. Adopted
 * queues need it as much as the ofi back end does. docs/providers.md explains each. */
#ifndef FCX_QUIRKS_H
#define FCX_QUIRKS_H

#include <rdma/fabric.h>

#include <stdbool.h>

enum {
    FCX_QUIRK_CANCEL_READS_CONTEXT = 1 << 0, /* cancelling a finished receive hits another */
    FCX_QUIRK_ONE_SOURCE_PER_READ = 1 << 1,  /* fi_cq_readfrom may fill only the first slot */
    FCX_QUIRK_EARLY_MULTI_RELEASE = 1 << 2,  /* a buffer is released while messages still land */
    FCX_QUIRK_TRUNCATED_LEN_WHOLE = 1 << 3,  /* an error entry's `len` includes the excess */
    FCX_QUIRK_NO_DESCRIPTOR = 1 << 4,        /* it has none, or one that misses arrivals */
    FCX_QUIRK_UNSAFE_TRUNCATION = 1 << 5,    /* it hangs or loses data when it truncates */
    FCX_QUIRK_NO_WILDCARDS = 1 << 6,         /* `ignore` fails against earlier arrivals */
    FCX_QUIRK_SHARED_RECEIVE_POOL = 1 << 7,  /* unmatched messages can fill it, and block all */
    FCX_QUIRK_INJECT_LINGERS = 1 << 8,       /* injected data may wait for later progress */
    FCX_QUIRK_INJECT_PAYS = 1 << 9,          /* inject is final, and cheaper than a completion */
    FCX_QUIRK_INJECT_CROWDS = 1 << 10,   /* but a faster sender keeps the receiver from its lock */
    FCX_QUIRK_PSM = 1 << 11,             /* it stands on libpsm2, or on its copy in psm3 */
    FCX_QUIRK_KEEP_ADDRESSES = 1 << 12,  /* fi_av_remove blocks, or leads to a crash */
    FCX_QUIRK_VERSION_ON_WIRE = 1 << 14, /* different releases cannot talk */
    FCX_QUIRK_HMEM_COSTS = 1 << 15,      /* FI_HMEM is claimed by any build, and slows it */
    FCX_QUIRK_SENDS_END_IN_ORDER = 1 << 16, /* an unmatched long send holds up later completions */
    FCX_QUIRK_UNSAFE_SHORT_TRUNCATION = 1 << 17,   /* it mishandles truncating up to some size */
    FCX_QUIRK_TRUNCATION_COPIES_NOTHING = 1 << 18, /* though it reports a full buffer */
    FCX_QUIRK_SHM = 1 << 19,                       /* peers map its file in /dev/shm */
    FCX_QUIRK_KERNEL_TCP = 1 << 20,                /* a send completes once a socket has taken it */
    FCX_QUIRK_CLOSE_IN_READ_CRASHES = 1 << 21,     /* as when half a long message has arrived */
    FCX_QUIRK_VAGUE_ABOUT_LOST_PEERS = 1 << 22,    /* it gives ENOENT or EIO for them */
    FCX_QUIRK_FIXED_RECEIVE_POOL = 1 << 23,        /* on rxm; later ones allocate as they go */
    FCX_QUIRK_RXM = 1 << 24, /* its pools are small unless more is asked for */
};

unsigned fcx_quirks_of(const struct fi_info *info);

/* Whether `name` is one of the layers of a stack such as "tcp;ofi_rxm". */
bool fcx_stack_has(const char *stack, const char *name);

/* The status for an error entry's `err`, whichever sign it has. */
int fcx_status_of_fi_error(int error);

#endif
