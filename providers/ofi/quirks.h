/* What libfabric's providers do that their manual does not say, by provider and release.
 * docs/providers.md tells users of each.
 *
 * Adopted queues need this too, so lib/adopt includes it. quirks.c must therefore use nothing else
 * of this back end: a static program that only adopts queues links no endpoint code. */
#ifndef FCX_OFI_QUIRKS_H
#define FCX_OFI_QUIRKS_H

#include <rdma/fabric.h>

#include <stdbool.h>

enum {
    /* -- The provider is one of these, and its own files in this folder apply -- */
    /* It stands on libpsm2, or on its copy in psm3. */
    FCX_QUIRK_PSM = 1 << 0,
    /* Its addresses are strings, and its peers map its file in /dev/shm. */
    FCX_QUIRK_SHM = 1 << 1,
    /* A send completes once a socket has taken it. */
    FCX_QUIRK_KERNEL_TCP = 1 << 2,
    /* Its pools are small unless more is asked for, and it reports failures of its own contexts. */
    FCX_QUIRK_RXM = 1 << 3,

    /* -- Completion queues -- */
    /* It has no file descriptor to sleep on, or one that misses arrivals. */
    FCX_QUIRK_NO_WAIT_FD = 1 << 4,
    /* fi_cq_readfrom may fill in only the first source. */
    FCX_QUIRK_ONE_SOURCE_PER_READ = 1 << 5,
    /* Cancelling a receive that has finished unseen can cancel another one. */
    FCX_QUIRK_CANCEL_READS_CONTEXT = 1 << 6,
    /* A multi-receive buffer is released while messages still land in it. */
    FCX_QUIRK_EARLY_MULTI_RELEASE = 1 << 7,
    /* A long send that is not matched holds up the completions of later ones. */
    FCX_QUIRK_SENDS_END_IN_ORDER = 1 << 8,
    /* It reports a lost peer as ENOENT or EIO. */
    FCX_QUIRK_VAGUE_ABOUT_LOST_PEERS = 1 << 9,

    /* -- Receives -- */
    /* It hangs or loses data when it truncates a message of any size. */
    FCX_QUIRK_UNSAFE_TRUNCATION = 1 << 10,
    /* The same, but only for a short message or an empty receive. */
    FCX_QUIRK_UNSAFE_SHORT_TRUNCATION = 1 << 11,
    /* It reports a full buffer after a truncation, but leaves it untouched. */
    FCX_QUIRK_TRUNCATION_COPIES_NOTHING = 1 << 12,
    /* An error entry's `len` includes the bytes that did not fit. */
    FCX_QUIRK_TRUNCATED_LEN_WHOLE = 1 << 13,
    /* A receive that ignores tag bits misses messages that arrived before it. */
    FCX_QUIRK_NO_WILDCARDS = 1 << 14,
    /* Receives and unmatched messages share a pool. When it is full, nothing more arrives. */
    FCX_QUIRK_SHARED_RECEIVE_POOL = 1 << 15,
    /* rxm holds only `rx_attr->size` receives. Later releases allocate as they go. */
    FCX_QUIRK_FIXED_RECEIVE_POOL = 1 << 16,

    /* -- Injects -- */
    /* Injected data may wait for later progress, so close could not drain it. */
    FCX_QUIRK_INJECT_LINGERS = 1 << 17,
    /* An inject is final, and cheaper than a send with its completion. */
    FCX_QUIRK_INJECT_PAYS = 1 << 18,
    /* But a sender that fast keeps the receiver from the lock on its own queue. */
    FCX_QUIRK_INJECT_CONTENDS = 1 << 19,

    /* -- The rest -- */
    /* fi_av_remove blocks, or leads to a crash. */
    FCX_QUIRK_KEEP_ADDRESSES = 1 << 20,
    /* Different releases of libfabric cannot talk. */
    FCX_QUIRK_VERSION_ON_WIRE = 1 << 21,
    /* Even a build without CUDA claims FI_HMEM, and is slower with it. */
    FCX_QUIRK_HMEM_COSTS = 1 << 22,
    /* It crashes at a close while a long message has partly arrived. */
    FCX_QUIRK_CLOSE_IN_READ_CRASHES = 1 << 23,
    /* It answers for GPU memory with an earlier registration that covers it, and counts offsets
     * from the start of that. */
    FCX_QUIRK_REUSES_GPU_REGISTRATIONS = 1 << 24,
};

unsigned fcx_quirks_of(const struct fi_info *info);

/* Whether `name` is one of the components of a stack such as "tcp;ofi_rxm". */
bool fcx_stack_has(const char *stack, const char *name);

/* The status for an error entry's `err`, whichever sign it has. */
int fcx_status_of_fi_error(int error);

#endif
