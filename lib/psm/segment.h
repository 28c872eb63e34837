/* PSM's shared-memory segments. Each endpoint has one, a file in /dev/shm that holds its incoming
 * queues, and maps those of the local peers that it is connected with. */
#ifndef FCX_PSM_SEGMENT_H
#define FCX_PSM_SEGMENT_H

#include "psm_host.h"

#include <stdatomic.h>

#define FCX_SEGMENT_FOLDER "/dev/shm"
#define FCX_SEGMENT_SIZE ((size_t)4337664) /* psm3 has variables that change it */
#define FCX_SEGMENT_HEADER ((size_t)4096)  /* the queues follow it */
#define FCX_SEGMENT_PATH_MAX 128

/* How far an endpoint's close has come. Between the first two are the rounds of close.c. */
enum {
    FCX_STAGE_OPEN = 0,
    FCX_STAGE_QUIET = 100, /* it sends no more one-sided requests or replies */
    FCX_STAGE_CLOSED = 101
};

/* What fabctx tells local peers, in the last bytes of the header, which PSM leaves unused. */
struct fcx_segment_label {
    uint64_t magic;
    uint64_t host;
    uint32_t pid;
    _Atomic uint32_t stage;
};

/* An endpoint's own segment. */
struct fcx_segment {
    char path[FCX_SEGMENT_PATH_MAX];
    struct fcx_segment_label *label; /* in a mapping of ours; NULL if the file was not found */
};

/* A segment that PSM has mapped in this process, as it was when it was listed. */
struct fcx_mapping {
    char *base;
    size_t size;
    const char *path;
    bool unlinked;
    uint32_t creator;               /* a process id, in the creator's own namespace */
    struct fcx_segment_label label; /* zeros if the creator wrote none */
    int memory;                     /* /proc/self/mem, which does not fault if it is unmapped */
};

void fcx_segment_path(enum fcx_psm psm, const void *epid, char path[FCX_SEGMENT_PATH_MAX]);
void fcx_segment_attach(struct fcx_segment *segment, enum fcx_psm psm, const void *epid,
                        uint32_t stage);
/* Labels it as closed. */
void fcx_segment_detach(struct fcx_segment *segment);

/* Allocates nothing. Gives false if /proc cannot be read. */
bool fcx_visit_mappings(enum fcx_psm psm, void (*visit)(const struct fcx_mapping *, void *arg),
                        void *arg);
/* Whether it is certain that nobody will read its queues again. */
bool fcx_mapping_abandoned(const struct fcx_mapping *mapping);

/* A lock that fabctx's processes share. It is -1 if it was not to be had within some seconds. */
int fcx_lock_segment_folder(void);
void fcx_unlock_segment_folder(int lock);

#endif
