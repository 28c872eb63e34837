/* Asks the kernel about the program's memory, which the checker must not crash on. Where a sandbox
 * forbids asking, the answer is yes. */
#ifndef STRICT_PROBE_H
#define STRICT_PROBE_H

#include <stdbool.h>
#include <stddef.h>

bool is_mapped(const void *address, size_t length);
/* Mapped throughout, and readable at both ends. */
bool is_readable(const void *address, size_t length);
/* For at most a page. */
bool is_writable(const void *address, size_t length);

#endif
