/* The checks on the memory that a program passes as a context. */
#ifndef STRICT_CONTEXT_H
#define STRICT_CONTEXT_H

#include "checker.h"

/* Reports, and returns false, unless `size` bytes of it can be overwritten without harm to anything
 * else. Needs the lock held. */
bool context_is_sound(void *context, size_t size, const struct site *site);
const char *context_type(size_t size);

#endif
