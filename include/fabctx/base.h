/* This header declares the version, the handles, the features and the error text. */
#ifndef FABCTX_BASE_H
#define FABCTX_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The major version of these headers. Releases that share it are compatible. */
#define FABCTX_VERSION_MAJOR 1

/** The minor version of these headers. */
#define FABCTX_VERSION_MINOR 1

/** The patch level of these headers. */
#define FABCTX_VERSION_PATCH 0

/* noplt calls through the GOT, which saves a jump on every call. */
#if defined(__GNUC__) && !defined(__clang__)
#define FABCTX_API __attribute__((visibility("default"), noplt))
#else
#define FABCTX_API __attribute__((visibility("default")))
#endif

/**
 * An adopted queue, which dispatches the entries of a libfabric completion queue that you opened.
 *
 * fabctx_cq_adopt creates the handle, and fabctx_cq_release frees it.
 */
struct fabctx_cq;

/**
 * A domain, which is one provider opened on one NIC, with its memory registrations and their cache.
 *
 * Every endpoint has a domain, which fabctx_ep_domain returns. fabctx_domain_adopt creates one for
 * a libfabric domain that you opened.
 */
struct fabctx_domain;

/**
 * An endpoint, through which a process communicates with its peers.
 *
 * fabctx_ep_open creates the handle, and fabctx_ep_close frees it.
 */
struct fabctx_ep;

/**
 * A registration of a range of host or GPU memory.
 *
 * fabctx_mem_register creates the handle, and fabctx_mem_release frees it.
 */
struct fabctx_mem;

/**
 * The number by which an endpoint knows one of its peers.
 *
 * Peers are numbered from 0 in the order in which they are added. The number of a removed peer may
 * be given to a later one.
 */
typedef uint64_t fabctx_peer;

/**
 * This value means any sender in a receive, all peers in a flush, and an unknown sender in an
 * event.
 */
#define FABCTX_PEER_ANY ((fabctx_peer)-1)

/** The features that can be asked for at open. An open that cannot grant one of them fails. */
enum {
    /** Any number of threads may call at once. */
    FABCTX_THREADS = 1,
    /** A wait sleeps on the provider's file descriptor, where that works, instead of polling. */
    FABCTX_SLEEP = 2,
    /** A receive reports its sender, and on an endpoint it can be limited to one peer. */
    FABCTX_SOURCE = 4,
    /** Put, get and flush are available. */
    FABCTX_RMA = 8,
    /** Remote atomic operations are available. This implies FABCTX_RMA. */
    FABCTX_ATOMIC = 16,
    /** Active messages are available. */
    FABCTX_AM = 32,
    /** Buffers may be in GPU memory. This implies FABCTX_MATCH. */
    FABCTX_DEVICE = 64,
    /**
     * fabctx matches tags itself, and sends short messages in packs; see matching.md. All peers
     * must agree on it.
     */
    FABCTX_MATCH = 128
};

/**
 * Return the version of the library that is running, in the form "1.0.0".
 *
 * Ownership: The string is static.
 * Threads: Any thread may call it at any time.
 * Errors: It cannot fail.
 */
FABCTX_API const char *fabctx_version(void);

/**
 * Return a text that gives the cause of this thread's last failure, and usually a remedy.
 *
 * The text is empty before the first failure, and a call that succeeds may leave it as it was.
 * Inside a callback whose status is an error other than -ECANCELED or -ENOMSG, the text describes
 * that error.
 *
 * Ownership: The string belongs to the library, and lasts until this thread next calls the library.
 * Threads: Any thread may call it at any time. Each thread has its own text.
 * Errors: It cannot fail.
 */
FABCTX_API const char *fabctx_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
