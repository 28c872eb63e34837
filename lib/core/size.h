/* Parses sizes in bytes, for environment variables and options. All units are powers of 1024. */
#ifndef FCX_SIZE_H
#define FCX_SIZE_H

#include <stdbool.h>
#include <stddef.h>

/* Takes 4096, 4k, 4K, 4KB and "4 KiB" alike, and M and G too. On any other text, or on overflow, it
 * returns false and leaves `*value` alone. */
bool fcx_parse_size(const char *text, size_t *value);

#endif
