/* Decides when to inject a fault. Each kind draws from its own sequence of random numbers, which
 * depends only on --seed, so switching one kind on does not move the others. */
#ifndef STRICT_FAULT_H
#define STRICT_FAULT_H

#include "checker.h"

/* True at the fault's rate. It counts the fault as injected. */
bool fault_inject_now(enum fault fault);
/* The length of a burst or of a delay, from 1 to `max`. */
unsigned fault_draw_length(enum fault fault, unsigned max);

#endif
