/* This replaces a launcher such as mpirun, so that an example runs by itself on one host. */
#ifndef EXAMPLES_LAUNCH_H
#define EXAMPLES_LAUNCH_H

#include <err.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Runs `body` in each of `ranks` processes, and returns an exit status. All of them end when one
 * fails, or after 60 s.
 */
int launch(int ranks, void (*body)(int rank));

/*
 * Gathers `len` bytes, at most 4 KiB, from every rank into `all`. While it waits for the other
 * ranks, it calls `idle(arg)` unless that is NULL.
 */
void launch_gather(const void *mine, void *all, size_t len, void (*idle)(void *), void *arg);

/* This is launch_gather with the signature that fabctx_connect_all needs. */
int launch_allgather(void *unused, const void *mine, void *all, size_t len);

/* Waits for all ranks, and meanwhile calls `idle(arg)` unless that is NULL. */
void launch_barrier(void (*idle)(void *), void *arg);

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0 : errx(1, "%s:%d: %s is false", __FILE__, __LINE__, #condition))

/* Ends the process if a fabctx call has failed, or if the status of an event is an error. */
#define TRY(call) ((call) < 0 ? errx(1, "%s: %s", #call, fabctx_last_error()) : (void)0)

#ifdef __cplusplus
}
#endif

#endif
