/* Auxiliary endpoints of shm, for one-sided operations.
 *
 * Before 2.6, an endpoint of shm takes its peers' responses strictly in order, so a peer that does
 * not respond holds up all others. An operation that would queue behind another peer's therefore
 * leaves by an auxiliary endpoint, which shares the main one's completion queue and address vector.
 * From then on it serves that peer. This file owns those endpoints and each peer's route, and wraps
 * the transport's ops to choose between them.
 *
 * An auxiliary endpoint is a last resort. It takes one of the 256 places in its peer's table, and
 * the peer crashes if it cannot open the endpoint's file. */
#include "shm.h"

#include "common/op.h"
#include "core/clock.h"
#include "shm_file.h"

#include <rdma/fi_cm.h>

#include <fcntl.h>
#include <inttypes.h>

/* Every poll visits each auxiliary endpoint. Further peers share those that there are. */
#define MAX_AUXILIARIES 16
/* What one takes in /dev/shm until it is trimmed. Each peer may be opening one at the same time,
 * and there must be room for a few more. */
#define UNTRIMMED_SIZE ((uint64_t)4 << 20)
#define SPARE_FILES 4
#define TRIM_BLOCK 4096

struct auxiliary {
    struct auxiliary *next;
    struct fid_ep *ep;
    struct shm_region region;
    unsigned peers;
    unsigned abandoned; /* peers for which it may wait for ever; it then takes no others */
    bool keep_file;     /* a peer may yet read its connection request, and open its file */
};

/* How one-sided operations reach a peer. */
struct route {
    char *address;               /* NULL unless it is a peer now */
    struct auxiliary *auxiliary; /* NULL while the main endpoint has sufficed */
    unsigned adds;
    bool connected; /* the peer has answered the auxiliary endpoint's connection request */
    bool abandoned; /* counted in the auxiliary endpoint's field of that name */
    bool on_main;   /* the main endpoint may be waiting for the peer's response */
};

struct ofi_auxiliaries {
    struct fcx_transport_ops inner; /* the ops that this file wraps */
    struct auxiliary *list;
    unsigned on_main; /* how many routes have that flag */
    /* A peer is in another namespace of process ids, and a new endpoint would use CMA with it. */
    bool isolated;
    struct route routes[SHM_PLACES]; /* by handle */
};

/* The provider fills the unused end of its file with zeros, which commits those pages. This gives
 * them back. */
static void trim_file(const char *address)
{
    static const char zeros[TRIM_BLOCK];
    char path[PATH_MAX], block[sizeof(zeros)];
    const off_t step = sizeof(block);
    shm_file_path(address, path);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    off_t end = lseek(fd, 0, SEEK_END), start = end;
    while (start >= step && pread(fd, block, sizeof(block), start - step) == step &&
           memcmp(block, zeros, sizeof(block)) == 0)
        start -= step;
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start);
    close(fd);
}

static bool enable(struct ofi_transport *transport, struct auxiliary *aux)
{
    struct fid_ep *ep = aux->ep;
    char name[SHM_UNIQUE_ADDRESS_MAX];
    snprintf(name, sizeof(name), "%.*s.%" PRIx64, SHM_UNIQUE_ADDRESS_MAX - SHM_SUFFIX_ROOM,
             (const char *)transport->base.address, (uint64_t)fcx_now());
    if (fi_setname(&ep->fid, name, strlen(name) + 1) || fi_ep_bind(ep, &transport->av->fid, 0) ||
        fi_ep_bind(ep, &transport->cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(ep))
        return false;
    trim_file(name);
    fcx_ofi_shm_add_region(transport, &aux->region, name);
    return true;
}

static bool has_room(const struct ofi_transport *transport)
{
    return fcx_dev_shm_room() >= UNTRIMMED_SIZE * (fcx_ofi_shm_peer_count(transport) + SPARE_FILES);
}

static struct auxiliary *open_auxiliary(struct ofi_transport *transport)
{
    const struct ofi_fabric *fabric = transport->fabric;
    struct auxiliary *aux = has_room(transport) ? calloc(1, sizeof(*aux)) : NULL;
    bool opened = aux && fi_endpoint(fabric->domain, fabric->info, &aux->ep, NULL) == 0;
    if (opened && enable(transport, aux)) {
        aux->next = transport->auxiliaries->list;
        transport->auxiliaries->list = aux;
        return aux;
    }
    if (opened)
        fi_close(&aux->ep->fid);
    free(aux);
    return NULL;
}

/* An unused auxiliary endpoint, else a new one, else the least shared. NULL if there is none. */
static struct auxiliary *pick_auxiliary(struct ofi_transport *transport)
{
    struct auxiliary *best = NULL;
    unsigned count = 0;
    for (struct auxiliary *aux = transport->auxiliaries->list; aux; aux = aux->next) {
        count += !aux->abandoned;
        if (!aux->abandoned && (!best || aux->peers < best->peers))
            best = aux;
    }
    struct auxiliary *fresh =
        count < MAX_AUXILIARIES && (!best || best->peers) ? open_auxiliary(transport) : NULL;
    return fresh ? fresh : best;
}

/* A live peer that has yet to read the connection request would crash if the file were gone by
 * then. */
static void leave_auxiliary(struct route *route)
{
    if (!route->auxiliary)
        return;
    route->auxiliary->peers--;
    route->auxiliary->abandoned -= route->abandoned;
    if (!route->connected && shm_file_owner_lives(route->address))
        route->auxiliary->keep_file = true;
    route->auxiliary = NULL;
    route->connected = route->abandoned = false;
}

static int post_on_main(struct ofi_transport *transport, struct route *route,
                        const struct fcx_op *op, struct fabctx_req *req)
{
    int result = fcx_ofi_post_one_sided(transport, op, req);
    if (result == FCX_POSTED && !route->on_main) {
        route->on_main = true;
        transport->auxiliaries->on_main++;
    }
    return result;
}

static int post_one_sided(struct ofi_transport *transport, const struct fcx_op *op,
                          struct fabctx_req *req)
{
    struct ofi_auxiliaries *all = transport->auxiliaries;
    struct route *route = &all->routes[op->handle];
    if (route->auxiliary && route->auxiliary->abandoned && !route->abandoned)
        leave_auxiliary(route);
    bool behind_others = all->on_main > route->on_main;
    /* Each rank may take two places in a peer's table, so a job of over 128 gets none. */
    if (!route->auxiliary && behind_others && route->address && !all->isolated &&
        fcx_ofi_shm_peer_count(transport) <= SHM_PLACES / 2) {
        route->auxiliary = pick_auxiliary(transport);
        if (route->auxiliary)
            route->auxiliary->peers++;
    }
    if (!route->auxiliary)
        return post_on_main(transport, route, op, req);

    struct fid_ep *own = transport->ep;
    transport->ep = route->auxiliary->ep;
    int result = fcx_ofi_post_one_sided(transport, op, req);
    transport->ep = own;
    if (result == FCX_POSTED)
        route->connected = true;
    return result;
}

static int post(struct fcx_transport *base, const struct fcx_op *op, struct fabctx_req *req)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    return op->rkey && op->handle < SHM_PLACES ? post_one_sided(transport, op, req)
                                               : transport->auxiliaries->inner.post(base, op, req);
}

/* An injected put gets no response, so it can always use the main endpoint. A flush by an auxiliary
 * one cannot pass it, since the peer has one queue for all senders. */
static int put(struct fcx_transport *base, const struct fcx_rkey *rkey, uint64_t offset,
               const void *buf, size_t len, struct fabctx_req *req)
{
    if (len < ofi_transport_of(base)->inject_limit)
        return fcx_ofi_put(base, rkey, offset, buf, len, req);
    struct fcx_op op = fcx_put_op(rkey, offset, buf, len);
    return post(base, &op, req);
}

static void clear_route(struct route *route)
{
    leave_auxiliary(route);
    free(route->address);
    route->address = NULL;
}

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ofi_auxiliaries *all = ofi_transport_of(base)->auxiliaries;
    int status = all->inner.peer_add(base, address, len, handle);
    if (status || *handle >= SHM_PLACES)
        return status;
    struct route *route = &all->routes[*handle];
    route->adds++;
    if (route->address && strcmp(route->address, address) == 0)
        return 0;
    clear_route(route);
    /* Without memory for the copy, the peer stays on the main endpoint. */
    route->address = strdup(address);
    return 0;
}

static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_auxiliaries *all = ofi_transport_of(base)->auxiliaries;
    if (handle < SHM_PLACES && --all->routes[handle].adds == 0)
        clear_route(&all->routes[handle]);
    all->inner.peer_remove(base, handle);
}

static void peer_idle(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_auxiliaries *all = ofi_transport_of(base)->auxiliaries;
    if (handle >= SHM_PLACES)
        return;
    struct route *route = &all->routes[handle];
    all->on_main -= route->on_main;
    if (route->abandoned)
        route->auxiliary->abandoned--;
    route->on_main = route->abandoned = false;
}

static void peer_abandoned(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_auxiliaries *all = ofi_transport_of(base)->auxiliaries;
    if (handle < SHM_PLACES && all->routes[handle].auxiliary && !all->routes[handle].abandoned) {
        all->routes[handle].abandoned = true;
        all->routes[handle].auxiliary->abandoned++;
    }
}

static int peer_isolated(struct fcx_transport *base, const void *address, size_t len)
{
    struct ofi_auxiliaries *all = ofi_transport_of(base)->auxiliaries;
    all->isolated = true;
    return all->inner.peer_isolated(base, address, len);
}

static void close_auxiliary(struct auxiliary *aux)
{
    char address[SHM_ADDRESS_MAX];
    struct shm_kept_file file = {0};
    if (aux->keep_file && fi_getname(&aux->ep->fid, address, &(size_t){sizeof(address)}) == 0)
        shm_file_keep(&file, address);
    if (aux->region.base)
        fcx_shm_mark_closed(&aux->region);
    fcx_list_remove(&aux->region.link);
    fcx_shm_region_close(&aux->region);
    fi_close(&aux->ep->fid);
    shm_file_put_back(&file);
    free(aux);
}

static void close_transport(struct fcx_transport *base)
{
    struct ofi_auxiliaries *all = ofi_transport_of(base)->auxiliaries;
    for (size_t i = 0; i < SHM_PLACES; i++)
        clear_route(&all->routes[i]);
    while (all->list) {
        struct auxiliary *aux = all->list;
        all->list = aux->next;
        close_auxiliary(aux);
    }
    all->inner.close(base);
    free(all);
}

int fcx_ofi_use_auxiliaries(struct ofi_transport *transport, uint64_t features)
{
    struct fcx_transport_ops *ops = &transport->base.ops;
    /* An auxiliary endpoint could not use registrations that are bound to the main one. */
    if (!(features & FABCTX_RMA) || transport->fabric->base.mr_on_endpoint ||
        !(transport->fabric->quirks & FCX_QUIRK_SENDS_END_IN_ORDER))
        return 0;
    transport->auxiliaries = calloc(1, sizeof(*transport->auxiliaries));
    if (!transport->auxiliaries)
        return fcx_services.fail(-ENOMEM, "out of memory for an endpoint");
    transport->auxiliaries->inner = *ops;
    ops->peer_add = peer_add;
    ops->peer_remove = peer_remove;
    ops->peer_idle = peer_idle;
    ops->peer_abandoned = peer_abandoned;
    ops->post = post;
    ops->put = put;
    ops->peer_isolated = peer_isolated;
    ops->close = close_transport;
    return 0;
}
