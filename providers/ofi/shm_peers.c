/* The peers of an endpoint of shm.
 *
 * shm crashes on a large message from an address that was removed, and counts every insert against
 * its limit. So an address stays, and is inserted only once. */
#include "shm.h"

#include "shm_file.h"

struct kept_address {
    struct kept_address *next;
    uint64_t handle;
    char text[];
};

struct ofi_shm_peers {
    void (*close)(struct fcx_transport *); /* the op that this file wraps */
    struct kept_address *list;
    size_t count;
};

size_t fcx_ofi_shm_peer_count(const struct ofi_transport *transport)
{
    return transport->shm_peers->count;
}

static int refused(const struct ofi_transport *transport)
{
    size_t count = transport->shm_peers->count;
    if (count >= transport->fabric->info->domain_attr->ep_cnt)
        return fcx_services.fail(-ENOSPC,
                                 "shm takes no more than %zu peers, removed ones included; open "
                                 "another endpoint, or use another provider",
                                 count);
    return fcx_services.fail(-EINVAL, "shm refused the address; FI_LOG_LEVEL=warn may say why");
}

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    struct ofi_shm_peers *peers = transport->shm_peers;
    int status = fcx_ofi_check_address(transport, address, len);
    if (status)
        return status;
    struct kept_address *kept;
    for (kept = peers->list; kept; kept = kept->next) {
        if (strcmp(kept->text, address) == 0) {
            *handle = kept->handle;
            return 0;
        }
    }
    len = strlen(address) + 1;
    kept = malloc(sizeof(*kept) + len);
    if (!kept)
        return fcx_services.fail(-ENOMEM, "out of memory for an address");
    *handle = FI_ADDR_NOTAVAIL;
    if (fi_av_insert(transport->av, address, 1, handle, 0, NULL) != 1 ||
        *handle == FI_ADDR_NOTAVAIL) {
        free(kept);
        return refused(transport);
    }
    *kept = (struct kept_address){.next = peers->list, .handle = *handle};
    memcpy(kept->text, address, len);
    peers->list = kept;
    peers->count++;
    return 0;
}

static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    (void)base;
    (void)handle;
}

/* A connection needs the peer's file and ours, and a clean-up script may have removed either. */
static bool peer_unreachable(struct fcx_transport *base, uint64_t handle)
{
    const struct kept_address *kept = ofi_transport_of(base)->shm_peers->list;
    while (kept && kept->handle != handle)
        kept = kept->next;
    return (kept && shm_file_is_gone(kept->text)) || shm_file_is_gone((const char *)base->address);
}

static void close_transport(struct fcx_transport *base)
{
    struct ofi_shm_peers *peers = ofi_transport_of(base)->shm_peers;
    peers->close(base);
    while (peers->list) {
        struct kept_address *kept = peers->list;
        peers->list = kept->next;
        free(kept);
    }
    free(peers);
}

int fcx_ofi_shm_track_peers(struct ofi_transport *transport)
{
    struct fcx_transport_ops *ops = &transport->base.ops;
    transport->shm_peers = calloc(1, sizeof(*transport->shm_peers));
    if (!transport->shm_peers)
        return fcx_services.fail(-ENOMEM, "out of memory for an endpoint");
    transport->shm_peers->close = ops->close;
    ops->peer_add = peer_add;
    ops->peer_add_all = NULL;
    ops->peer_remove = peer_remove;
    ops->peer_unreachable = peer_unreachable;
    ops->close = close_transport;
    return 0;
}
