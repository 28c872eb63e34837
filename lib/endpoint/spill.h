/* The spill area. Several providers hang or lose a message when they truncate one, so receives on
 * them end with this area, and truncation becomes the library's affair. All receives of the
 * process share it, since nobody reads it. */
#ifndef FCX_SPILL_H
#define FCX_SPILL_H

#include <sys/uio.h>

struct iovec fcx_spill(void);
/* Gives back the pages that `len` spilled bytes committed. */
void fcx_spill_discard(size_t len);

#endif
