/* PSM's shared-memory segments. Each endpoint has one, a file in /dev/shm that holds its incoming
 * queues, and maps those of the local peers that it is connected with.
 *
 * fabctx owns only a label in each of its own segments, which tells local peers who owns the
 * segment and how far its close has come. The stage only grows:
 *
 *   OPEN -> the rounds of close.c -> QUIET -> CLOSED
 *
 * An endpoint with no one-sided operations starts at QUIET. */
#ifndef FCX_PSM_SEGMENT_H
#define FCX_PSM_SEGMENT_H

#include "common/dev_shm.h"
#include "psm/psm.h"

#include <stdatomic.h>

#define FCX_SEGMENT_SIZE ((size_t)4337664) /* psm3 has variables that change it */
#define FCX_SEGMENT_HEADER ((size_t)4096)  /* the queues follow it */
#define FCX_SEGMENT_PATH_MAX 128

/* These values are shared with peers of other releases. */
enum {
    FCX_STAGE_OPEN = 0,
    FCX_STAGE_QUIET = 100, /* it sends no more one-sided requests or replies */
    FCX_STAGE_CLOSED = 101
};

/* It lies in the last bytes of the header, which PSM leaves unused. */
struct fcx_segment_label {
    _Atomic uint64_t connecting; /* a peer may have a request of its, and not yet its mapping */
    uint64_t magic;
    uint64_t host; /* the service `host_id`, which says where `pid` is valid */
    uint32_t pid;
    _Atomic uint32_t stage;
};

/* An endpoint's own segment. */
struct fcx_segment {
    uint64_t epid; /* its first word */
    char path[FCX_SEGMENT_PATH_MAX];
    struct fcx_segment_label *label; /* in a mapping of ours; NULL if the file was not found */
};

/* A segment that PSM has mapped in this process, as it was when it was listed. */
struct fcx_segment_mapping {
    char *base;
    size_t size;
    const char *path;
    bool unlinked;
    uint32_t creator;               /* a process id, in the creator's own namespace */
    struct fcx_segment_label label; /* zeros if the creator wrote none */
    int memory; /* /proc/self/mem: a read through it cannot fault if PSM unmaps the segment */
};

void fcx_segment_path(enum fcx_psm_library psm, const void *epid, char path[FCX_SEGMENT_PATH_MAX]);
/* Finds the segment that PSM has just made for our endpoint, and labels it. */
void fcx_segment_attach(struct fcx_segment *segment, enum fcx_psm_library psm, const void *epid,
                        uint32_t stage);
/* Labels it as closed. */
void fcx_segment_detach(struct fcx_segment *segment);

/* Calls `visit` for each segment that is mapped. It allocates nothing, since it also runs inside
 * PSM's calls. Returns false if /proc cannot be read. */
bool fcx_visit_mappings(enum fcx_psm_library psm,
                        void (*visit)(const struct fcx_segment_mapping *, void *arg), void *arg);
/* Whether it is certain that nobody will read its queues again. */
bool fcx_mapping_abandoned(const struct fcx_segment_mapping *mapping);

/* Locks /dev/shm against fabctx's other processes. Returns a file descriptor, or -1 if the lock was
 * not free within 10 s; callers then go on without it. */
int fcx_lock_segment_folder(void);
void fcx_unlock_segment_folder(int lock);

#endif
