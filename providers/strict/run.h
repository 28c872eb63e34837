/* What the supervisor and all processes beneath it share: one mapping, named by RUN_VARIABLE. */
#ifndef STRICT_RUN_H
#define STRICT_RUN_H

#include "checks.h"
#include "site.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#define RUN_VARIABLE "FABCTX_STRICT_RUN"
#define RUN_MAGIC UINT64_C(0x7374726963740002)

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
    unsigned disabled_checks, suppressed_checks; /* the second: those that some rule names */
    size_t suppression_count;
    struct suppression suppressions[MOST_SUPPRESSIONS];
};

/* Something that is no violation by itself, but may explain why the command failed. */
struct clue {
    atomic_bool claimed, written;
    struct located_site site;
};

/* A region that peers may address. */
struct target {
    uint64_t key, start, length, access;
    pid_t owner; /* 0 in a slot never used; a closed region keeps its slot until it is needed */
    bool open;
};

enum {
    TARGET_SETS = 2048,
    TARGET_WAYS = 64,
    SUSPECTS = 4
};

struct target_set {
    bool overflowed;
    struct target way[TARGET_WAYS];
};

struct run {
    uint64_t magic;
    struct options options;
    uint32_t nonce;
    atomic_uint_fast64_t domains, operations, reports, keys, injected[FAULT_KINDS];
    atomic_bool exec_failed, saw_getinfo;
    char first_report[320];
    struct clue bad_hints;
    atomic_uint suspect_count;
    struct clue suspects[SUSPECTS]; /* posts whose context held data */
    pthread_mutex_t targets_lock;
    struct target_set targets[TARGET_SETS];
};

#endif
