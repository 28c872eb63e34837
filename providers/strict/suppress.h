/* Whether --disable or --suppressions silences a check. */
#ifndef STRICT_SUPPRESS_H
#define STRICT_SUPPRESS_H

#include "checker.h"

bool is_suppressed(enum check check, const struct site *site);

#endif
