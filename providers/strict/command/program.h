/* Explains from a program's file why it could not be run or checked. */
#ifndef STRICT_PROGRAM_H
#define STRICT_PROGRAM_H

/* Why execvp(name) failed with this errno. */
const char *program_why_not_run(const char *name, int error);
/* Why no library can be preloaded into it, or NULL if one can. */
const char *program_why_not_preloaded(const char *name);

#endif
