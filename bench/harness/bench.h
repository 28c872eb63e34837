/* The types that the coordinator and its workers share.
 *
 * The process that the user starts is the coordinator. It opens no provider. A contender is one of
 * the things that are compared, such as fabctx_send or fi_tsend. It runs on a rank group: one
 * worker process for each rank, whose workload holds one endpoint. The coordinator sends tasks to
 * one group at a time, while the other groups are blocked on their sockets.
 *
 * Under a launcher, each rank is a coordinator with one worker of each group. All coordinators see
 * the same results, and so take the same steps.
 *
 * These structs cross sockets as plain bytes, so none holds a pointer. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "core/clock.h"
#include "core/compiler.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Exports a symbol to the workloads in modules/, which are loaded with dlopen. */
#define BENCH_API __attribute__((visibility("default")))

#define PROGRAM "fabctx-bench"
#define NAME_SIZE 96
#define TEXT_SIZE 1024
#define LIST_MAX 32
#define WINDOW_MAX 512
#define ROUNDS_MAX 1001
#define THREADS_MAX 256
#define JOB_KEY_SIZE 16 /* that of a PSM2 UUID */
#define ENVIRONMENT_SIZE 2048
#define MS_PER_SECOND 1000

#define SET_TEXT(array, text) snprintf(array, sizeof(array), "%s", text)

enum format {
    FORMAT_TABLE,
    FORMAT_JSON,
    FORMAT_CSV
};

enum memory {
    MEMORY_HOST,
    MEMORY_CUDA,
    MEMORY_CUDA_MAPPED, /* from cuMemMap */
    MEMORY_CUDA_ASYNC   /* from a stream-ordered pool */
};

/* The command line. Each worker gets a copy. */
struct settings {
    char providers[LIST_MAX][NAME_SIZE];
    size_t provider_count;
    char nic[NAME_SIZE];
    size_t sizes[LIST_MAX];
    size_t size_count;
    size_t threads[LIST_MAX];
    size_t thread_count;
    size_t ranks, rounds, round_ms, window, timeout_s, flood, clients;
    bool verify;
    enum memory memory;
    bool kernels;
    enum format format;
};

BENCH_API extern struct settings settings;

/* What fabctx opens on this host for a provider's name. The baselines open the same. */
struct fabric_info {
    char provider[NAME_SIZE], stack[NAME_SIZE], nic[NAME_SIZE], version[NAME_SIZE];
    char medium[NAME_SIZE];
    union { /* the endpoint's address; valid only for providers that use IP */
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } ip;
    uint64_t features; /* those to open it with */
    uint64_t offered;  /* all that the provider has */
    bool wildcards;
    size_t max_message, max_inject, max_am;
    /* The variables that fabctx_ep_open set: NAME=VALUE strings, then an empty one. */
    char environment[ENVIRONMENT_SIZE];
};

/* What a worker is told when it starts. */
struct worker_config {
    char workload[NAME_SIZE];
    char job[NAME_SIZE];
    uint8_t job_key[JOB_KEY_SIZE];
    struct fabric_info fabric;
    uint32_t rank, ranks;
    uint32_t gpu_ranks; /* the ranks below this have their buffers on a GPU */
    size_t buffer_bytes;
    bool traced;       /* fabctx records a trace */
    bool counted;      /* it runs under callgrind */
    bool pins_threads; /* the process is not pinned, and each of its threads is to be */
};

/* The traffic pattern of a task. A window is a batch of `window` operations that are in flight
 * together. */
enum test {
    TEST_PING_PONG, /* `count` round trips */
    TEST_STREAM,    /* `count` windows from each sender to its partner */
    TEST_ALL_TO_ALL,
    TEST_SELF, /* `count` windows to itself */
    TEST_PUT,
    TEST_GET,
    TEST_FETCH_ADD,
    TEST_FLOOD,
    TEST_JACOBI,
    TEST_IDLE,
    TEST_ADD_PEERS,
    TEST_THREADS,   /* TEST_STREAM in each of `threads` threads */
    TEST_POSTED,    /* a window whose receives are posted before it, in reverse */
    TEST_UNEXPECTED /* and after it has arrived */
};

/* How a tagged loop posts and completes. */
enum style {
    STYLE_SEND,
    STYLE_INJECT,
    STYLE_REGISTERED,   /* fabctx, with a handle for each buffer */
    STYLE_STREAM_ORDER, /* fabctx, queued on a CUDA stream */
    STYLE_CALLBACK,     /* libfabric, with a function pointer in each context */
    STYLE_ADOPTED,      /* libfabric, through an adopted queue */
    STYLE_TIMED,        /* the same, with a time-out on each request */
    STYLE_AM
};

/* One run of a test, which all ranks of a group carry out together. */
struct task {
    int test; /* an enum test, or the workload's own */
    enum style style;
    size_t size, window;
    uint64_t count;
    size_t armed; /* STYLE_TIMED: how many other time-outs are armed meanwhile */
    size_t threads;
    bool verify;
    bool beside_kernels; /* each rank's GPU runs one meanwhile */
};

static inline bool is_one_sided(const struct task *task)
{
    return task->test == TEST_PUT || task->test == TEST_GET || task->test == TEST_FETCH_ADD;
}

/* One rank's reply to a task. */
struct result {
    double seconds;
    double operations; /* what this rank began in that time */
    double verified;   /* messages whose every byte this rank checked */
    double values[5];  /* see below */
};

/* The indices of `values`, for each test that has any. */
enum {
    FLOOD_BYTES, /* in the buffers of active messages */
    FLOOD_PEAK_BYTES,
    FLOOD_PEAK_RESIDENT_BYTES /* of the whole process */
};

enum {
    IDLE_CPU_FRACTION
};

enum {
    UNEXPECTED_PEAK_BYTES,
    UNEXPECTED_ANNOUNCEMENTS
};

enum {
    PEERS_HEAP_BYTES, /* how much the heap grew */
    PEERS_OPEN_FDS    /* how many file descriptors were opened */
};

enum {
    CLIENTS_MEMORY,
    CLIENTS_FDS,
    CLIENTS_MAPPINGS,
    CLIENTS_DEV_SHM
};

/* Ends the run with a message and exit status 1. A worker hands the message to its coordinator. */
BENCH_API _Noreturn void fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory, or `fatal`. */
BENCH_API void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline double seconds_since(int64_t start)
{
    return (double)(fcx_now() - start) / FCX_SECOND;
}

#endif
