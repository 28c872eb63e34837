/* The spill area: address space for the part of a message that its receive has no room for. See
 * spill.c for the providers that need it.
 *
 * There is one for the process, since nobody reads it. It is mapped while some fabric holds it, and
 * its pages are committed only when a message overflows into them. */
#ifndef FCX_OFI_SPILL_AREA_H
#define FCX_OFI_SPILL_AREA_H

#include <stdint.h>
#include <sys/uio.h>

/* The longest message, and the largest area, where a receive ends with a spill piece. The sum of
 * the two cannot overflow. */
#define FCX_MESSAGE_LIMIT ((size_t)(SIZE_MAX > UINT32_MAX ? UINT64_C(64) << 30 : UINT64_C(1) << 29))
#define FCX_SPILL_SETTING "FABCTX_SPILL_MEMORY"

/* The length that the area has, or would have. */
size_t fcx_spill_size(void);
/* 0 or a described error. Each success needs one release. */
int fcx_spill_acquire(struct iovec *spill);
void fcx_spill_release(void);
/* Gives back the pages that `len` spilled bytes committed. */
void fcx_spill_discard(size_t len);

#endif
