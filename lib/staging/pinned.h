/* An endpoint's private pinned memory: one block, allocated at the first need. It begins with the
 * words that streams write, and the rest is cut into four areas. */
#ifndef FCX_STAGING_PINNED_H
#define FCX_STAGING_PINNED_H

#include "memory/domain.h"
#include "staging/area.h"

#include <fabctx/stream.h>

/* A send of up to this length needs no receive to complete. */
#define FCX_SHORT_MAX ((size_t)64 << 10)
#define FCX_CHUNK_MAX ((size_t)1 << 20)
#define FCX_PINNED_LEAST ((size_t)1 << 20)
#define FCX_COPY_STREAMS_MAX 96

/* What streams write and wait for. */
struct fcx_words {
    struct fcx_copy_stream_words {
        _Alignas(64) _Atomic uint32_t completed;
    } copy_streams[FCX_COPY_STREAMS_MAX];
    struct fcx_fence_words {
        _Atomic uint32_t reached, released;
    } fences[FABCTX_STREAM_CALLS];
};

struct fcx_pinned {
    size_t size;
    struct fcx_words *words; /* the start of the block, or NULL */
    int gpu;
    struct fabctx_mem *mem; /* if the provider wants every buffer registered */
    /* Each kind of use has an area to itself, so that none waits for another. */
    struct fcx_area short_out, short_in, chunks_out, chunks_in;
};

/* Does nothing if the block exists. */
int fcx_pinned_ensure(struct fcx_pinned *pinned, struct fabctx_domain *domain, int gpu);
/* Waits for the whole GPU. */
void fcx_pinned_free(struct fcx_pinned *pinned, const struct fcx_device *device);

#endif
