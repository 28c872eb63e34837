/* The shared-memory files that providers leave when a process is killed. */
#ifndef TESTS_LEFTOVERS_H
#define TESTS_LEFTOVERS_H

#include <sys/types.h>

/* Removes those of the process `pid`, which has ended. */
void leftovers_remove(pid_t pid);

#endif
