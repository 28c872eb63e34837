/* Lists of names in the form "a, b", as error texts show them. Names match in any letter case. */
#ifndef FCX_COMMON_NAMES_H
#define FCX_COMMON_NAMES_H

#include <stdbool.h>
#include <stddef.h>

/* The size of a list. What does not fit is cut off. */
#define FCX_NAMES_MAX 1024

/* Where the `len` bytes at `name` stand in the list, or NULL. */
const char *fcx_names_find(const char *names, const char *name, size_t len);
/* Appends the name if it is new, and returns whether it was. */
bool fcx_names_add(char names[FCX_NAMES_MAX], const char *name, size_t len);

#endif
