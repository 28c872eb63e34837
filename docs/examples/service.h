/* The protocol of a service that sorts arrays for its clients. */
#ifndef EXAMPLES_SERVICE_H
#define EXAMPLES_SERVICE_H

#include <fabctx.h>
#include <stddef.h>

/* Both sides state it, so they meet whichever launch or batch job each belongs to. It keeps
 * strangers from connecting by accident, but it is no password. */
#define SERVICE_JOB "sort-service"
#define SERVICE_FEATURES (FABCTX_AM | FABCTX_RMA | FABCTX_SLEEP)
#define SERVICE_MAX_BYTES ((size_t)64 << 20)

/* The ids of the active messages. */
enum {
    SORT_REQUEST,
    SORT_REPLY
};

/* The server gets the array of uint32_t that the key describes, and puts it back sorted. Only the
 * used part of `key` is sent. */
struct sort_request {
    uint64_t id;
    char key[FABCTX_KEY_MAX];
};

struct sort_reply {
    uint64_t id;
    int64_t status; /* 0, or a negative errno */
};

#endif
