/* Puts and gets on GPU memory that the provider cannot reach. Each is a long message whose other
 * end is no receive or send, but a registration at the target. */
#include "staging/staging.h"

#include "memory/mem.h"
#include "memory/staged.h"

/* The initiator chooses the id, so these keep it apart from each end's other ids. */
#define PUT_IDS (UINT64_C(1) << 62)
#define GET_IDS (UINT64_C(1) << 63)

int fcx_access_post(struct fcx_layer *layer, struct fcx_record *record, const struct fcx_op *op,
                    struct fabctx_mem *mem, uint64_t staging_id)
{
    struct fcx_staging *staging = (struct fcx_staging *)layer;
    struct fcx_transfer *transfer = NULL;
    struct fcx_memory memory;
    int status = fcx_staging_classify(staging, op, mem, &memory);
    if (!status)
        status = fcx_transfer_create(staging, record, op, mem, &memory, &transfer);
    if (status)
        return status;
    transfer->key = staging_id;
    transfer->key_offset = op->offset;
    fcx_ep_hold(staging->ep, record);
    fcx_transfer_take_record(transfer);
    if (transfer->receives) {
        fcx_receive_begin(transfer, GET_IDS | ++staging->last_id, op->len);
    } else {
        transfer->id = PUT_IDS | ++staging->last_id;
        fcx_transfer_move(transfer, FCX_SEND_REQUESTING, &transfer->peer->sending);
    }
    fcx_staging_run(staging);
    return 0;
}

/* The transfer keeps no reference, which would keep the key alive past its release. */
static int open_target(struct fcx_transfer *transfer, const struct fcx_ctrl_fields *fields)
{
    struct fabctx_domain *domain = fcx_ep_attrs(transfer->staging->ep)->domain;
    struct fabctx_mem *mem = fcx_staged_find(&domain->cache, fields->key);
    if (!mem)
        return -EACCES;
    unsigned access = transfer->receives ? FABCTX_MEM_REMOTE_WRITE : FABCTX_MEM_REMOTE_READ;
    bool allowed = mem->access & access && fields->offset <= mem->len &&
                   fields->len <= mem->len - fields->offset &&
                   (!mem->on_device || domain->cache.device->unchanged(&mem->entry->memory));
    int status = allowed ? fcx_transfer_set_buffer(transfer, mem->addr + fields->offset,
                                                   fields->len, NULL, &mem->entry->memory)
                         : -EACCES;
    fcx_mem_drop(mem);
    return status;
}

struct fcx_transfer *fcx_access_serve(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg)
{
    struct fcx_transfer *transfer =
        fcx_transfer_new(peer->staging, peer, msg->kind == FCX_CTRL_PUT);
    if (!transfer)
        return NULL;
    transfer->is_target = true;
    transfer->key = msg->fields.key;
    int status = open_target(transfer, &msg->fields);
    if (status)
        fcx_transfer_fail(transfer, status);
    return transfer;
}

void fcx_access_check(struct fcx_transfer *transfer)
{
    if (!transfer->is_target || transfer->status)
        return;
    struct fabctx_domain *domain = fcx_ep_attrs(transfer->staging->ep)->domain;
    struct fabctx_mem *mem = fcx_staged_find(&domain->cache, transfer->key);
    if (mem)
        fcx_mem_drop(mem);
    else
        fcx_transfer_fail(transfer, -EACCES);
}
