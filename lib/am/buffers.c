/* Allocating packs, and counting their memory. */
#include "am/channel.h"

#include "core/error.h"

#include <fabctx/mem.h>

#include <stdlib.h>

struct fcx_pack *fcx_pack_new(struct fcx_am *am, size_t capacity, const struct fabctx_req_ops *ops)
{
    struct fcx_pack *pack = malloc(sizeof(*pack) + capacity);
    if (!pack) {
        (void)fcx_fail_memory("active messages");
        return NULL;
    }
    *pack = (struct fcx_pack){.am = am, .capacity = capacity};
    fabctx_req_init(&pack->req, ops);
    if (ops && fcx_ep_attrs(am->ep)->fabric->local_mr &&
        fabctx_mem_register(fcx_ep_attrs(am->ep)->domain, pack->bytes, capacity,
                            FABCTX_MEM_UNCACHED, &pack->mem) != 0) {
        free(pack);
        return NULL;
    }
    am->counters.memory += sizeof(*pack) + capacity;
    if (am->counters.memory > am->counters.peak_memory)
        am->counters.peak_memory = am->counters.memory;
    return pack;
}

void fcx_pack_free(struct fcx_pack *pack)
{
    pack->am->counters.memory -= sizeof(*pack) + pack->capacity;
    fabctx_mem_release(pack->mem);
    free(pack);
}

void fcx_packs_free(struct fcx_link *list)
{
    FCX_FOR_EACH (link, list)
        fcx_pack_free(fcx_pack_at(link));
    fcx_list_init(list);
}
