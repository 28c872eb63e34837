/* How many bytes lie between an address and the end of the program's object there. C does not
 * record that, so each kind of memory is asked in its own way. A short answer is never a guess: in
 * doubt it is `wanted`. All of the `wanted` bytes must be mapped, and the lock held. */
#ifndef STRICT_ROOM_H
#define STRICT_ROOM_H

#include "site.h"

size_t room_on_heap(uintptr_t address, size_t wanted);
size_t room_in_static(uintptr_t address, size_t wanted);
/* Sees frames, not variables. In the frame of a function that has returned there is no room. */
size_t room_on_stack(uintptr_t address, size_t wanted, const struct site *site);

#endif
