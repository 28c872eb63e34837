/* How many of the `wanted` bytes from an address on belong to the program's object there. C does
 * not record that, so each kind of memory has its own method. A result below `wanted` is certain;
 * in doubt, the result is `wanted`. All of those bytes must be mapped, and the lock held. */
#ifndef STRICT_OBJECT_SIZE_H
#define STRICT_OBJECT_SIZE_H

#include "call_site.h"

size_t object_size_on_heap(uintptr_t address, size_t wanted);
size_t object_size_in_static(uintptr_t address, size_t wanted);
/* This knows only frames, and not their variables. It gives 0 in the frame of a function that has
 * returned. */
size_t object_size_on_stack(uintptr_t address, size_t wanted, const struct call_site *site);

#endif
