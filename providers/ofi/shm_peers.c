/* The peers of an endpoint of shm.
 *
 * shm counts every insert against its limit, and crashes on a long message from an address that was
 * removed. So an address is inserted only once, and stays until its endpoint is gone and nothing of
 * it is left. Without a known layout of the regions, it stays for good. */
#include "shm.h"

#include "shm_file.h"

#include <sys/mman.h>

#define PREFIX "fi_shm://"

struct kept_address {
    struct kept_address *next;
    uint8_t handle;
    uint8_t adds; /* that have not been removed; it sticks at its highest value */
    struct fcx_local_endpoint local;
    char name[]; /* of its file */
};

struct ofi_shm_peers {
    void (*close)(struct fcx_transport *); /* the op that this file wraps */
    struct kept_address *list;
    size_t count, removed;
    struct shm_region own;
    struct fcx_link regions; /* `own`, and those of auxiliary endpoints */
    /* Peers that were gone at the last tick, so that their last messages have been polled since. */
    const char *gone[SHM_PLACES];
    uint32_t generations[SHM_PLACES]; /* of each handle; see fcx_ofi_shm_source */
};

static struct shm_region *region_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct shm_region, link);
}

size_t fcx_ofi_shm_peer_count(const struct ofi_transport *transport)
{
    return transport->shm_peers->count;
}

static uint64_t source_of(uint64_t handle, uint32_t generation)
{
    return handle + (uint64_t)generation * SHM_PLACES;
}

uint64_t fcx_ofi_shm_source(const struct ofi_transport *transport, uint64_t handle)
{
    /* No place reaches that generation, so the source is nobody's. */
    if (handle == SHM_NO_FILE)
        return source_of(0, INT32_MAX / SHM_PLACES);
    return source_of(handle, transport->shm_peers->generations[handle]);
}

void fcx_ofi_shm_add_region(struct ofi_transport *transport, struct shm_region *region,
                            const char *address)
{
    struct ofi_shm_peers *peers = transport->shm_peers;
    fcx_shm_region_open(region, address, region == &peers->own ? NULL : &peers->own);
    fcx_list_append(&peers->regions, &region->link);
    /* A place must be reset in every region, or not be freed. */
    if (!region->base)
        transport->base.ops.tick = NULL;
}

static struct kept_address *find_by_name(const struct ofi_shm_peers *peers, const char *name)
{
    struct kept_address *kept = peers->list;
    while (kept && strcmp(kept->name, name) != 0)
        kept = kept->next;
    return kept;
}

static struct kept_address *find_by_handle(struct fcx_transport *base, uint64_t handle)
{
    struct kept_address *kept = ofi_transport_of(base)->shm_peers->list;
    while (kept && kept->handle != handle)
        kept = kept->next;
    return kept;
}

static const char *peer_at(const struct ofi_shm_peers *peers, size_t place)
{
    const char *peer = NULL;
    FCX_FOR_EACH (link, &peers->regions)
        peer = peer ? peer : fcx_shm_peer_at(region_at(link), place);
    return peer;
}

static bool has_place(const struct ofi_shm_peers *peers, const char *name)
{
    for (size_t place = 0; place < SHM_PLACES; place++) {
        const char *peer = peer_at(peers, place);
        if (peer && strcmp(fcx_shm_peer_name(&peers->own, peer), name) == 0)
            return true;
    }
    return false;
}

static int refused(const struct ofi_transport *transport)
{
    size_t count = transport->shm_peers->count;
    if (count >= transport->fabric->info->domain_attr->ep_cnt)
        return fcx_services.fail(
            -ENOSPC,
            "shm takes no more than %zu peers, with removed ones that are still open; open "
            "another endpoint, or use another provider",
            count);
    return fcx_services.fail(-EINVAL, "shm refused the address; FI_LOG_LEVEL=warn may say why");
}

static int insert(struct ofi_transport *transport, const char *address, struct kept_address **made)
{
    struct ofi_shm_peers *peers = transport->shm_peers;
    const char *name = shm_file_name(address);
    size_t len = strlen(name) + 1;
    fi_addr_t handle = FI_ADDR_NOTAVAIL;
    struct kept_address *kept = malloc(sizeof(*kept) + len);
    if (!kept)
        return fcx_services.fail(-ENOMEM, "out of memory for an address");
    if (fi_av_insert(transport->av, address, 1, &handle, 0, NULL) != 1 || handle >= SHM_PLACES) {
        free(kept);
        return refused(transport);
    }
    if (transport->envelope_shift &&
        fcx_shm_set_source(&peers->own, handle, source_of(handle, peers->generations[handle] + 1)))
        peers->generations[handle]++;
    *kept = (struct kept_address){.next = peers->list, .handle = (uint8_t)handle};
    memcpy(kept->name, name, len);
    peers->list = *made = kept;
    peers->count++;
    peers->removed++;
    return 0;
}

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    int status = fcx_ofi_check_address(transport, address, len);
    if (status)
        return status;
    const char *name = shm_file_name(address);
    struct kept_address *kept = find_by_name(transport->shm_peers, name);
    /* A peer without a file may still have a place, and messages that wait there. */
    if (!kept && shm_file_owner(name) != getpid() && shm_file_is_gone(name) &&
        !has_place(transport->shm_peers, name)) {
        base->check_before_connect = true;
        *handle = SHM_NO_FILE;
        return 0;
    }
    status = kept ? 0 : insert(transport, address, &kept);
    if (!kept)
        return status;
    transport->shm_peers->removed -= !kept->adds;
    kept->adds += kept->adds < UINT8_MAX;
    *handle = kept->handle;
    return 0;
}

static bool peer_exists(struct fcx_transport *base, uint64_t handle)
{
    (void)base;
    return handle != SHM_NO_FILE;
}

static void peer_leaving(struct fcx_transport *base, uint64_t handle,
                         const struct fcx_local_endpoint *local)
{
    struct kept_address *kept = find_by_handle(base, handle);
    if (kept && local->pid == (uint32_t)shm_file_owner(kept->name))
        kept->local = *local;
}

static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_shm_peers *peers = ofi_transport_of(base)->shm_peers;
    struct kept_address *kept = find_by_handle(base, handle);
    if (kept && kept->adds && kept->adds < UINT8_MAX && !--kept->adds)
        peers->removed++;
}

/* A connection needs the peer's file and ours, and a clean-up script may have removed either. */
static bool peer_unreachable(struct fcx_transport *base, uint64_t handle)
{
    const struct kept_address *kept = find_by_handle(base, handle);
    return (kept && shm_file_is_gone(kept->name)) || shm_file_is_gone((const char *)base->address);
}

/* ---- Freeing places ---- */

static bool is_gone(const struct kept_address *kept, const char *peer, const char *name)
{
    /* shm_siblings.c keeps those of this process. */
    if ((kept && kept->adds) || shm_file_owner(name) == getpid())
        return false;
    enum fcx_presence presence = kept ? fcx_services.presence(&kept->local) : FCX_PRESENCE_UNKNOWN;
    if (presence != FCX_PRESENCE_UNKNOWN)
        return presence == FCX_ABSENT;
    return (peer && fcx_shm_is_marked_closed(peer)) || shm_file_is_gone(name);
}

static void forget(struct ofi_transport *transport, struct kept_address *kept)
{
    struct ofi_shm_peers *peers = transport->shm_peers;
    struct kept_address **at = &peers->list;
    fi_av_remove(transport->av, &(fi_addr_t){kept->handle}, 1, 0);
    while (*at != kept)
        at = &(*at)->next;
    *at = kept->next;
    peers->count--;
    peers->removed--;
    free(kept);
}

static bool is_asking_anyone(const struct shm_region *own, const char *peer)
{
    for (size_t place = 0; place < SHM_PLACES; place++)
        if (fcx_shm_is_asking(own, peer, place))
            return true;
    return false;
}

/* `kept` is NULL for a sender that was never added, and only an address can be removed. */
static void free_place(struct ofi_transport *transport, size_t place, struct kept_address *kept)
{
    struct ofi_shm_peers *peers = transport->shm_peers;
    const char *peer = peers->gone[place];
    char address[sizeof(PREFIX) + SHM_ADDRESS_MAX];
    snprintf(address, sizeof(address), PREFIX "%s", fcx_shm_peer_name(&peers->own, peer));
    if (!fcx_shm_needs_askers_file(&peers->own) || !is_asking_anyone(&peers->own, peer))
        shm_unlink(shm_file_name(address));
    if (fcx_shm_peer_is_sending(&peers->own, peer))
        return;
    if (!kept)
        insert(transport, address, &kept);
    if (!kept)
        return;
    forget(transport, kept);
    FCX_FOR_EACH (link, &peers->regions)
        fcx_shm_reset_place(region_at(link), place);
    peers->gone[place] = NULL;
}

static void tick(struct fcx_transport *base)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    struct ofi_shm_peers *peers = transport->shm_peers;
    for (size_t place = 0; peers->removed && place < SHM_PLACES; place++) {
        const char *peer = peer_at(peers, place);
        const char *name = peer ? fcx_shm_peer_name(&peers->own, peer) : NULL;
        struct kept_address *kept = peer ? find_by_name(peers, name) : NULL;
        if (!peer || !is_gone(kept, peer, name))
            peers->gone[place] = NULL;
        else if (peers->gone[place] != peer)
            peers->gone[place] = peer;
        else
            free_place(transport, place, kept);
    }
    /* Later releases map a peer only at the first message. */
    if (!peers->removed || fcx_shm_needs_askers_file(&peers->own))
        return;
    for (struct kept_address *kept = peers->list, *next; kept; kept = next) {
        next = kept->next;
        if (is_gone(kept, NULL, kept->name) && !has_place(peers, kept->name))
            forget(transport, kept);
    }
}

/* Later releases lend the peer a command for each operation, and never miss one that stays away. */
static bool reclaim(struct fcx_transport *base, struct fabctx_req *req)
{
    struct ofi_shm_peers *peers = ofi_transport_of(base)->shm_peers;
    if (!fcx_shm_has_responses(&peers->own))
        return true;
    FCX_FOR_EACH (link, &peers->regions)
        if (region_at(link)->base)
            fcx_shm_fail(region_at(link), req);
    return false;
}

/* Whether a live peer has yet to read our connection request, and would crash without our file. */
static bool must_keep_file(const struct shm_region *own)
{
    for (size_t place = 0; own->base && fcx_shm_needs_askers_file(own) && place < SHM_PLACES;
         place++) {
        const char *peer =
            fcx_shm_is_asking(own, own->base, place) ? fcx_shm_peer_at(own, place) : NULL;
        const char *name = peer ? fcx_shm_peer_name(own, peer) : NULL;
        if (name && !fcx_shm_is_marked_closed(peer) && shm_file_owner(name) != getpid() &&
            shm_file_owner_lives(name))
            return true;
    }
    return false;
}

static void close_transport(struct fcx_transport *base)
{
    struct ofi_shm_peers *peers = ofi_transport_of(base)->shm_peers;
    struct shm_kept_file file = {0};
    if (peers->own.base)
        fcx_shm_mark_closed(&peers->own);
    if (must_keep_file(&peers->own))
        shm_file_keep(&file, (const char *)base->address);
    fcx_shm_region_close(&peers->own);
    peers->close(base);
    shm_file_put_back(&file);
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
    struct ofi_shm_peers *peers = transport->shm_peers = calloc(1, sizeof(*peers));
    if (!peers)
        return fcx_services.fail(-ENOMEM, "out of memory for an endpoint");
    peers->close = ops->close;
    ops->peer_add = peer_add;
    ops->peer_add_all = NULL;
    ops->peer_exists = peer_exists;
    ops->peer_leaving = peer_leaving;
    ops->peer_remove = peer_remove;
    ops->peer_unreachable = peer_unreachable;
    ops->tick = tick;
    ops->close = close_transport;
    fcx_list_init(&peers->regions);
    fcx_ofi_shm_add_region(transport, &peers->own, (const char *)transport->base.address);
    if (peers->own.base)
        ops->reclaim = reclaim;
    return 0;
}
