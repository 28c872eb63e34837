/* Memory that every rank registers, and imports from every other. */
#ifndef TESTS_WINDOW_H
#define TESTS_WINDOW_H

#include "support/op.h"

#include <stdlib.h>

#define BOTH (FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE)

/* A window starts inside its allocation, so that it is aligned for atomics and for nothing more. */
#define WINDOW_OFFSET 24

/* Each rank's own memory, and its view of every rank's. */
struct window {
    char *allocation, *memory;
    struct fabctx_mem *mem;
    struct fabctx_remote *remotes[JOB_MAX_RANKS];
    char key[FABCTX_KEY_MAX];
    size_t key_len;
};

static inline struct window open_window(struct rank *rank, size_t len, unsigned access)
{
    struct window window = {.allocation = zeroed(len + WINDOW_OFFSET), .key_len = FABCTX_KEY_MAX};
    char key[FABCTX_KEY_MAX];
    window.memory = window.allocation + WINDOW_OFFSET;
    CHECK_OK(
        fabctx_mem_register(fabctx_ep_domain(rank->ep), window.memory, len, access, &window.mem));
    CHECK_OK(fabctx_mem_export(window.mem, window.key, &window.key_len));
    for (int id = 0; id < rank->count; id++) {
        job_exchange(rank, window.key, id, key, sizeof(key));
        CHECK_OK(fabctx_remote_import(rank->ep, id, key, sizeof(key), &window.remotes[id]));
        CHECK_EQ(fabctx_remote_size(window.remotes[id]), len);
    }
    return window;
}

static inline void close_window(struct rank *rank, struct window *window)
{
    job_barrier(rank);
    for (int id = 0; id < rank->count; id++)
        fabctx_remote_release(window->remotes[id]);
    fabctx_mem_release(window->mem);
    free(window->allocation);
}

static inline void flush_now(struct rank *rank, fabctx_peer peer)
{
    struct op flush;
    CHECK_OK(fabctx_flush(rank->ep, peer, op_start(&flush)));
    CHECK_EQ(op_await(rank, &flush), 0);
}

/* For a test in which a target must not serve an operation while it makes no progress. */
static inline void require_polled_targets(void)
{
    if (job_provider_is("sockets;ofi_rxm"))
        job_skip("the threads of sockets answer for a target that does not poll");
}

enum access_kind {
    ACCESS_PUT,
    ACCESS_PUT_NOTIFY,
    ACCESS_GET,
    ACCESS_ATOMIC,
    ACCESS_KINDS
};

#define ACCESS_TAG 77

/* Posts an operation at offset 0. The atomic adds 1 to a 64-bit word, and ignores `len`. */
static inline int post_access(struct rank *rank, enum access_kind kind,
                              struct fabctx_remote *remote, void *buf, size_t len, struct op *op)
{
    switch (kind) {
    case ACCESS_PUT:
        return fabctx_put(rank->ep, remote, 0, buf, len, NULL, op_start(op));
    case ACCESS_PUT_NOTIFY:
        return fabctx_put_notify(rank->ep, remote, 0, buf, len, NULL, ACCESS_TAG, op_start(op));
    case ACCESS_GET:
        return fabctx_get(rank->ep, remote, 0, buf, len, NULL, op_start(op));
    default:
        return fabctx_atomic64(rank->ep, remote, 0, FABCTX_FETCH_ADD, 1, 0, buf, op_start(op));
    }
}

/* The same, waiting for its status. */
static inline int access_now(struct rank *rank, enum access_kind kind, struct fabctx_remote *remote,
                             void *buf, size_t len)
{
    struct op op;
    CHECK_OK(post_access(rank, kind, remote, buf, len, &op));
    return op_await(rank, &op);
}

#endif
