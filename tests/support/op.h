/* A request that remembers its callbacks, and buffers with a known pattern. */
#ifndef TESTS_OP_H
#define TESTS_OP_H

#include "support/job.h"

struct op {
    struct fabctx_req req;
    struct fabctx_event event;
    int completions, overdues;
    /* May be NULL. Runs at the end of `complete`. */
    void (*then)(struct op *);
    void *arg;
};

extern const struct fabctx_req_ops op_vtable;

/* Resets `op`, and returns its request to post. */
struct fabctx_req *op_start(struct op *op);
struct fabctx_req *op_start_timed(struct op *op, int timeout_ms);
/* Makes progress until `op` has completed, once, and returns its status. */
int op_await(struct rank *rank, struct op *op);
/* The same for each of `count`, all of which must succeed. */
void op_await_all(struct rank *rank, struct op *ops, size_t count);

/* One round of progress that must not fail, and that gives up the core if nothing ran. */
void progress_once(struct rank *rank);
/* Makes progress for at least `ms` milliseconds. */
void progress_for(struct rank *rank, int ms);
int64_t now_ms(void);

/* These block until the operation has completed. The send must succeed. */
void send_now(struct rank *rank, fabctx_peer to, uint64_t tag, const void *buf, size_t len);
struct fabctx_event recv_now(struct rank *rank, uint64_t tag, void *buf, size_t len);
/* Exchanges a message each way between ranks 0 and 1, so that they are connected. */
void greet(struct rank *rank);

/* These two allocate, and never return NULL. */
void *zeroed(size_t len);
void *patterned(size_t len, unsigned seed);
/* The pattern depends on `seed`, and on the offset from `buf`. */
void pattern_fill(void *buf, size_t len, unsigned seed);
bool pattern_holds(const void *buf, size_t len, unsigned seed);
bool all_bytes_are(const void *buf, size_t len, unsigned char value);

#endif
