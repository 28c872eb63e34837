/* What the conductor and its workers share.
 *
 * The process that the user starts is the conductor. It opens no provider. For each contender it
 * starts a crew: one worker process for each rank, which holds one endpoint through a driver. The
 * conductor gives orders to one crew at a time, while the others are blocked on their sockets.
 * Under a launcher, each rank is a conductor with one worker of each crew, and all conductors see
 * the same results and so take the same steps. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "core/clock.h"
#include "core/compiler.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For the drivers that are loaded on request. */
#define BENCH_API __attribute__((visibility("default")))

#define PROGRAM "fabctx-bench"
#define NAME_SIZE 96
#define TEXT_SIZE 1024
#define LIST_MAX 32
#define WINDOW_MAX 512
#define ROUNDS_MAX 1001

#define SET_TEXT(array, text) snprintf(array, sizeof(array), "%s", text)

enum format {
    FORMAT_TABLE,
    FORMAT_JSON,
    FORMAT_CSV
};

/* The command line. It holds no pointer, because workers get a copy. */
struct settings {
    char providers[LIST_MAX][NAME_SIZE];
    size_t provider_count;
    char nic[NAME_SIZE];
    size_t sizes[LIST_MAX];
    size_t size_count;
    size_t ranks, rounds, round_ms, window, timeout_s, flood;
    bool verify;
    bool cuda; /* --memory cuda */
    enum format format;
};

BENCH_API extern struct settings settings;

/* What fabctx opens for a provider's name. Baselines open the same. */
struct fabric_info {
    char provider[NAME_SIZE], stack[NAME_SIZE], nic[NAME_SIZE], version[NAME_SIZE];
    char medium[NAME_SIZE];
    union { /* the start of its address, which means something only where providers use IP */
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } ip;
    uint64_t features, offered; /* those asked for, and all that it could grant */
    bool wildcards;
    size_t max_message, max_inject, max_am;
    char environment[2048]; /* what opening set: NAME=VALUE strings, then an empty one */
};

/* A worker's part in its crew. */
struct worker_config {
    char workload[NAME_SIZE];
    char job[NAME_SIZE];
    uint8_t job_key[16];
    struct fabric_info fabric;
    uint32_t rank, ranks;
    uint32_t gpu_ranks; /* the ranks below this have their buffers on a GPU */
    size_t buffer_bytes;
    bool traced;
    bool counted; /* it runs under callgrind */
};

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
    TEST_ADD_PEERS
};

/* How a tagged loop posts and completes. */
enum style {
    STYLE_SEND,
    STYLE_INJECT,
    STYLE_REGISTERED, /* fabctx, with a handle for each buffer */
    STYLE_STREAM_ORDER,
    STYLE_CALLBACK, /* libfabric, with a function pointer in each context */
    STYLE_ADOPTED,  /* libfabric, through an adopted queue */
    STYLE_TIMED,    /* the same, each record with a time-out */
    STYLE_AM
};

struct task {
    int test; /* an enum test, or what the driver defines */
    enum style style;
    size_t size, window;
    uint64_t count;
    size_t armed; /* STYLE_TIMED: how many other time-outs are armed meanwhile */
    bool verify;
};

struct result {
    double seconds;
    double operations; /* what this rank began in that time */
    double verified;   /* messages whose every byte this rank checked */
    double values[4];  /* the test's own */
};

/* Ends this process, and in the conductor all workers, with a message and exit status 1. */
BENCH_API _Noreturn void fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory, or `fatal`. */
BENCH_API void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

static inline double seconds_since(int64_t start)
{
    return (double)(fcx_now() - start) / FCX_SECOND;
}

#endif
