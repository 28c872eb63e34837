/* The memory that the supervisor shares with all processes beneath it. The supervisor creates it,
 * and puts its path in SHARED_VARIABLE.
 *
 * The options are constant once the program has started, but for each rule's `was_used`. Counters
 * and flags are atomic, and `remote_lock` guards the remote regions. Any process may be killed at
 * any point, so that lock is robust. */
#ifndef STRICT_SHARED_STATE_H
#define STRICT_SHARED_STATE_H

#include "call_site.h"
#include "checks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#define SHARED_VARIABLE "FABCTX_STRICT_RUN"
#define SHARED_MAGIC UINT64_C(0x7374726963740002) /* "strict", and the version of this layout */
#define EXIT_CHECKER_FAILED 125

enum fault {
    FAULT_EAGAIN,
    FAULT_ERROR,
    FAULT_RECV_ERROR,
    FAULT_LATE,
    FAULT_REORDER,
    FAULT_REGISTRATION,
    FAULT_KINDS
};

struct options {
    int mr_mode;
    bool abort_on_report;
    bool summary;
    uint64_t seed;
    double rate[FAULT_KINDS];
    unsigned disabled_checks;   /* a bit for each enum check */
    unsigned suppressed_checks; /* those that some rule names */
    size_t suppression_count;
    struct suppression suppressions[MAX_SUPPRESSIONS];
};

/* A call that is no violation, but may explain a failure of the program. The supervisor prints it
 * only then. */
struct deferred_note {
    atomic_bool claimed; /* by the one process that may write `site` */
    atomic_bool written;
    struct located_call_site site;
};

/* A registered region that peers may access. See remote_region.h. */
struct remote_region {
    uint64_t key, start, length, access;
    pid_t owner; /* 0 in a slot never used; a closed region keeps its slot until it is needed */
    bool open;
};

enum {
    REMOTE_SETS = 2048,
    REMOTE_WAYS = 64,
    MAX_DATA_LOSSES = 4,
    FIRST_REPORT_SIZE = 320
};

struct remote_set {
    bool overflowed; /* a region found no slot, so any key of this set may be valid */
    struct remote_region way[REMOTE_WAYS];
};

struct shared_state {
    uint64_t magic;
    struct options options;
    uint32_t nonce; /* tells this process tree's keys from another's */
    atomic_uint_fast64_t domains, operations, reports, keys, injected[FAULT_KINDS];
    atomic_bool exec_failed, saw_getinfo;
    char first_report[FIRST_REPORT_SIZE];
    struct deferred_note bad_hints; /* an fi_getinfo that did not offer FI_CONTEXT */
    atomic_uint data_loss_count;
    struct deferred_note data_losses[MAX_DATA_LOSSES]; /* posts that overwrote data in a context */
    pthread_mutex_t remote_lock;
    struct remote_set remote_regions[REMOTE_SETS];
};

#endif
