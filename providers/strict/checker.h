/* The checker's state in one process: its lock, its reports and its dice. */
#ifndef STRICT_CHECKER_H
#define STRICT_CHECKER_H

#include "probe.h"
#include "run.h"

#include <stddef.h>

#define CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Set by checker_start(), which runs before any object is wrapped. */
extern struct run *run;
void checker_start(void);

/* One recursive lock guards all bookkeeping. It is never held across a call to the provider. */
void checker_lock(void);
void checker_unlock(void);

/* Reports a violation by the call at `site`, once for each site and format. `earlier` is another
 * call that had a part in it, or NULL. Returns false if it is suppressed at either. */
__attribute__((format(printf, 4, 5))) bool report(enum check check, const struct site *site,
                                                  const struct site *earlier, const char *format,
                                                  ...);
/* The same for a remark that leaves the exit status alone. */
__attribute__((format(printf, 2, 3))) void note(const struct site *site, const char *format, ...);
void leave_clue(struct clue *clue, const struct site *site);
void leave_suspect(const struct site *site);

uint64_t mix(uint64_t value);
/* Each kind of fault has its own stream of numbers, so switching one on leaves the others alone. */
bool fault_strikes(enum fault fault);
unsigned fault_size(enum fault fault, unsigned most);

#endif
