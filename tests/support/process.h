/* This process's memory, and limits on it. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <stddef.h>

#define MIB ((size_t)1 << 20)

/* A line of /proc/self/status, such as "VmSize:", in bytes. */
size_t process_memory(const char *label);
/* Lets what `label` counts grow by `room` bytes, through the rlimit `resource`. */
void process_limit(int resource, const char *label, size_t room);

#endif
