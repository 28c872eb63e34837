#include "drivers/link.h"

#include "drivers/buffers.h"
#include "frame/worker.h"

#include <stdlib.h>

#define DRAIN_MS 1000

struct link fabric;

static void exchange_keys(void)
{
    struct key {
        size_t len;
        char bytes[FABCTX_KEY_MAX];
    } mine = {.len = FABCTX_KEY_MAX};
    must(fabctx_mem_register(fabctx_ep_domain(fabric.ep), buffers.in, buffers.len,
                             FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE, &fabric.exposed));
    must(fabctx_mem_export(fabric.exposed, mine.bytes, &mine.len));
    struct key *keys = worker_gather(&mine, sizeof(mine));
    fabric.remotes = allocate(self.ranks, sizeof(struct fabctx_remote *));
    for (uint32_t rank = 0; rank < self.ranks; rank++)
        must(fabctx_remote_import(fabric.ep, rank, keys[rank].bytes, keys[rank].len,
                                  &fabric.remotes[rank]));
    free(keys);
}

void link_open(void)
{
    buffers_open();
    fabric.ep = worker_open_endpoint();
    worker_connect(fabric.ep);
    if (self.site.features & (FABCTX_RMA | FABCTX_ATOMIC))
        exchange_keys();
}

void link_progress(void)
{
    must(fabctx_progress(fabric.ep));
}

void link_close(void)
{
    for (uint32_t rank = 0; fabric.remotes && rank < self.ranks; rank++)
        fabctx_remote_release(fabric.remotes[rank]);
    free(fabric.remotes);
    fabctx_mem_release(fabric.exposed);
    must(fabctx_ep_close(fabric.ep, DRAIN_MS));
    buffers_close();
}
