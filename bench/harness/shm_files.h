/* The files that providers keep in /dev/shm, and leave there if their process does not close. */
#ifndef BENCH_SHM_FILES_H
#define BENCH_SHM_FILES_H

#include <sys/types.h>

/* Call it before any provider is opened: files that exist now are never removed. */
void shm_files_init(void);

/* Remembers the files that one of our processes shares or has named after itself. Only the latter
 * can be found once it has ended, and only until it is reaped. */
void shm_files_track(pid_t pid);

/* Removes the files that were noted. It is async-signal-safe. */
void shm_files_unlink(void);

/* The same, and forgets them, since a later process of anyone's may reuse a name. */
void shm_files_clear(void);

#endif
