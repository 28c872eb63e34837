/* Versions, errors and features. */
#ifndef FABCTX_BASE_H
#define FABCTX_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FABCTX_VERSION_MAJOR 1
#define FABCTX_VERSION_MINOR 0
#define FABCTX_VERSION_PATCH 0

/* Calling through the GOT saves a jump on every call. */
#if defined(__GNUC__) && !defined(__clang__)
#define FABCTX_API __attribute__((visibility("default"), noplt))
#else
#define FABCTX_API __attribute__((visibility("default")))
#endif

struct fabctx_cq;
struct fabctx_domain;
struct fabctx_ep;
struct fabctx_mem;

/** A peer of an endpoint. Peers are numbered from 0 in order of addition, until one is removed. */
typedef uint64_t fabctx_peer;
#define FABCTX_PEER_ANY ((fabctx_peer)-1)

/** Features are asked for at open, and either granted or refused there. */
enum {
    FABCTX_THREADS = 1, /* any thread may call at any time */
    FABCTX_SLEEP = 2,   /* waits use the provider's descriptor where it has a working one */
    FABCTX_SOURCE = 4,  /* receive from one peer, and learn the sender */
    FABCTX_RMA = 8,     /* put, get and flush */
    FABCTX_ATOMIC = 16, /* remote atomics; implies FABCTX_RMA */
    FABCTX_AM = 32,     /* active messages */
    FABCTX_DEVICE = 64  /* any buffer may be GPU memory */
};

/**
 * The version of the library that is running, as "1.0.0".
 *
 * Ownership: the string is static.
 * Threads: any.
 * Errors: none.
 */
FABCTX_API const char *fabctx_version(void);

/**
 * This thread's last failure in words: its cause and its remedy.
 *
 * A call that succeeds may leave the text as it was. Inside a callback whose status is an error
 * other than -ECANCELED and -ENOMSG, the text describes that error.
 *
 * Ownership: the string is the library's, and lasts until this thread's next call into it.
 * Threads: any; each thread has its own text.
 * Errors: none. The text is empty before the first failure.
 */
FABCTX_API const char *fabctx_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
