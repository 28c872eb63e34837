/* Stands in for a launcher, so that an example runs alone: ranks are processes of this host. */
#ifndef EXAMPLES_LAUNCH_H
#define EXAMPLES_LAUNCH_H

#include <err.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Runs `body` in each of `ranks` processes, and returns an exit status. The first failure ends
 * them all, and so does the time limit of 60 s. */
int launch(int ranks, void (*body)(int rank));

/* Gives at most 4 KiB and gets those of all ranks. While it waits it calls `idle`, unless NULL. */
void launch_gather(const void *mine, void *all, size_t len, void (*idle)(void *), void *arg);

/* The same, in the shape that fabctx_connect_all takes. */
int launch_allgather(void *unused, const void *mine, void *all, size_t len);

void launch_barrier(void (*idle)(void *), void *arg);

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0 : errx(1, "%s:%d: %s is false", __FILE__, __LINE__, #condition))

/* For a fabctx call, or the status of an event. */
#define TRY(call) ((call) < 0 ? errx(1, "%s: %s", #call, fabctx_last_error()) : (void)0)

#ifdef __cplusplus
}
#endif

#endif
