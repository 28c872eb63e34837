/* Checks that the memory which a program passes as a context is writable and long enough. */
#ifndef STRICT_CONTEXT_H
#define STRICT_CONTEXT_H

#include "report.h"

/* Reports and returns false unless `size` bytes of it can be overwritten without harm to another
 * object. The caller holds the lock. */
bool context_is_valid(void *context, size_t size, const struct call_site *site);
/* The name of the struct that has this size, for reports. */
const char *context_type(size_t size);

#endif
