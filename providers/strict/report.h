/* Prints violations and notes, and tells the supervisor of them. It owns the set of those that this
 * process has printed: each appears once for each call site and format. */
#ifndef STRICT_REPORT_H
#define STRICT_REPORT_H

#include "checker.h"

/* Reports a violation by the call at `site`. `earlier` is another call that had a part in it, or
 * NULL. Returns false if the check is suppressed at either. */
__attribute__((format(printf, 4, 5))) bool report(enum check check, const struct call_site *site,
                                                  const struct call_site *earlier,
                                                  const char *format, ...);
/* Prints a remark that leaves the exit status alone. */
__attribute__((format(printf, 2, 3))) void note(const struct call_site *site, const char *format,
                                                ...);

/* Stores the call site in a deferred note, unless some process has already done so. */
void defer_note(struct deferred_note *deferred, const struct call_site *site);
/* For a post whose context held data before we overwrote it. */
void defer_data_loss_note(const struct call_site *site);

#endif
