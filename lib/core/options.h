/* Reading what users give: structs that begin with their size, names, and the environment. */
#ifndef FCX_OPTIONS_H
#define FCX_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Copies the caller's struct, of any release, into `ours`. NULL gives all defaults. */
int fcx_options_read(const char *type, void *ours, size_t our_size, const void *theirs);

/* Copies as much of `ours` as the caller's struct holds, and zeroes the rest of it. */
int fcx_options_write(const char *type, void *theirs, const void *ours, size_t our_size);

/* Stores `given`, or else the variable, without the blanks around it; "" if there is neither. */
int fcx_setting_text(const char *given, const char *variable, char *text, size_t room);

/* Whether that would give anything. Either may be NULL. */
bool fcx_is_set(const char *given, const char *variable);

/* These leave `*value` alone if the variable is unset or blank. */
int fcx_setting_integer(const char *variable, int64_t *value);
/* Takes 4096, 4k, 4K, 4KB and 4KiB alike, and M and G too. */
int fcx_setting_size(const char *variable, size_t *value);
/* For an option: unless `*value` is set, it becomes the variable's value, or else `fallback`. */
int fcx_setting_size_or(const char *variable, size_t fallback, size_t *value);

/* The name of the lowest of the FABCTX_* `features`. */
const char *fcx_feature_name(uint64_t features);

/* Copies `len` bytes to the caller's buffer `out` of `*room` bytes, or gives -ENOSPC. Either way it
 * sets `*room` to `len`. */
int fcx_copy_out(const char *what, void *out, size_t *room, const void *bytes, size_t len);

#endif
