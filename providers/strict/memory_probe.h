/* Asks the kernel whether the program's memory can be accessed, so that a bad pointer does not
 * crash the checker. Where a sandbox forbids the system call, the answer is yes. */
#ifndef STRICT_MEMORY_PROBE_H
#define STRICT_MEMORY_PROBE_H

#include <stdbool.h>
#include <stddef.h>

bool is_mapped(const void *address, size_t length);
/* Mapped throughout, and readable at both ends. */
bool is_readable(const void *address, size_t length);
/* For at most a page. */
bool is_writable(const void *address, size_t length);

#endif
