/* Removes the files that providers leave in /dev/shm when a process ends without closing its
 * endpoint. It owns a list of their paths, and never removes a file that existed before
 * shm_files_init. It has no lock of its own. */
#ifndef BENCH_SHM_FILES_H
#define BENCH_SHM_FILES_H

#include <sys/types.h>

/* Call it before any provider is opened. */
void shm_files_init(void);

/* Adds the files that one of our processes has mapped, or that have its pid in their name. Once it
 * has exited only the latter can be found, so call this before it is reaped and its pid reused. */
void shm_files_track(pid_t pid);

/* Removes the files on the list. It is async-signal-safe. */
void shm_files_unlink(void);

/* Also empties the list, because an unrelated process may use the same names later. */
void shm_files_clear(void);

#endif
