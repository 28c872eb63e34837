#include "workloads/comm.h"

#include "harness/worker.h"
#include "workloads/buffers.h"

#include <stdlib.h>

#define DRAIN_MS 1000

struct comm comm;

static void exchange_keys(void)
{
    struct key {
        size_t len;
        char bytes[FABCTX_KEY_MAX];
    } mine = {.len = FABCTX_KEY_MAX};
    must(fabctx_mem_register(fabctx_ep_domain(comm.ep), buffers.in, buffers.len,
                             FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE, &comm.exposed));
    must(fabctx_mem_export(comm.exposed, mine.bytes, &mine.len));
    struct key *keys = worker_allgather(&mine, sizeof(mine));
    comm.remotes = allocate(self.ranks, sizeof(struct fabctx_remote *));
    for (uint32_t rank = 0; rank < self.ranks; rank++)
        must(fabctx_remote_import(comm.ep, rank, keys[rank].bytes, keys[rank].len,
                                  &comm.remotes[rank]));
    free(keys);
}

void comm_open(void)
{
    buffers_open();
    comm.ep = worker_open_endpoint();
    worker_connect(comm.ep);
    if (exposes_memory())
        exchange_keys();
}

void comm_progress(void)
{
    must(fabctx_progress(comm.ep));
}

void comm_close(void)
{
    for (uint32_t rank = 0; comm.remotes && rank < self.ranks; rank++)
        fabctx_remote_release(comm.remotes[rank]);
    free(comm.remotes);
    fabctx_mem_release(comm.exposed);
    must(fabctx_ep_close(comm.ep, DRAIN_MS));
    buffers_close();
}
