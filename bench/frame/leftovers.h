/* The files that providers keep in /dev/shm, and leave there if their process does not close. */
#ifndef BENCH_LEFTOVERS_H
#define BENCH_LEFTOVERS_H

#include <sys/types.h>

/* Call it before any provider is opened: files that exist now are never removed. */
void leftovers_begin(void);

/* Remembers the files that one of our processes shares or has named after itself. Only the latter
 * can be found once it has ended, and only until it is reaped. */
void leftovers_note(pid_t pid);

/* Removes the files that were noted. It is async-signal-safe. */
void leftovers_remove(void);

/* The same, and forgets them, since a later process of anyone's may reuse a name. */
void leftovers_clear(void);

#endif
