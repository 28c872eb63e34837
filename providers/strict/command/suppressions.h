/* Reads suppression files into the shared options. The library applies them: see ../suppress.h. */
#ifndef STRICT_SUPPRESSIONS_H
#define STRICT_SUPPRESSIONS_H

#include "../shared_state.h"

/* The bit of the check with this name. Exits if there is none; `where` begins that message. */
unsigned check_parse(const char *name, const char *where);
/* Adds the rules of a file. Exits if it has a bad line. */
void suppressions_read(const char *path, struct options *options);
/* Says of each rule whether it matched. */
void suppressions_print(const struct options *options);

#endif
