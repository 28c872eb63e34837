/* Whether --disable or a rule of --suppressions silences a check at a call site. It owns a cache of
 * what the rules match, and marks each rule that it applies as used. */
#ifndef STRICT_SUPPRESS_H
#define STRICT_SUPPRESS_H

#include "checker.h"

bool is_suppressed(enum check check, const struct call_site *site);

#endif
