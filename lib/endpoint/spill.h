/* The spill area. shm hangs when it truncates a message, so receives on it end with this area, and
 * truncation becomes the library's affair. All receives of the process share it, since nobody reads
 * it. */
#ifndef FCX_SPILL_H
#define FCX_SPILL_H

#include <sys/uio.h>

/* The length that the area has, or would have. */
size_t fcx_spill_size(void);
/* 0 or a described error. The area lasts until each who acquired it has released it. */
int fcx_spill_acquire(struct iovec *spill);
void fcx_spill_release(void);
/* Gives back the pages that `len` spilled bytes committed. */
void fcx_spill_discard(size_t len);

#endif
