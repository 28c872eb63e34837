/* Before 2.6, an endpoint of shm takes its peers' answers strictly in order, so a peer that gives
 * none holds up all others. So a one-sided operation that would queue behind another peer's leaves
 * by a lane: a further endpoint, on the same queue and address vector, that then serves its peer.
 *
 * A lane is a last resort. It takes one of the 256 places in its peer's table, and the peer crashes
 * if it cannot open the lane's file. */
#include "ofi.h"

#include "core/clock.h"
#include "shm_file.h"

#include <rdma/fi_cm.h>

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/statvfs.h>

#define TABLE_PLACES 256
/* Every poll visits each lane. Further peers share those that there are. */
#define MAX_LANES 16
/* What a lane takes in /dev/shm until it is trimmed. Each peer may be opening one too. */
#define ROOM_FOR_A_LANE ((uint64_t)4 << 20)

struct lane {
    struct lane *next;
    struct fid_ep *ep;
    unsigned peers;
    unsigned abandoned; /* peers for which it may wait for ever */
    bool needed;        /* a peer may yet open its file */
};

struct route {
    char *address;     /* NULL unless it is a peer now */
    struct lane *lane; /* NULL while the main endpoint has sufficed */
    unsigned adds;
    bool introduced; /* the peer has answered the lane's greeting */
    bool abandoned;
    bool on_main; /* the main endpoint may be waiting for its answer */
};

struct ofi_lanes {
    struct fcx_transport_ops inner;
    struct lane *lanes;
    unsigned on_main; /* routes */
    bool isolated;    /* a new lane would not know that cross-memory attach is unsafe */
    struct route routes[TABLE_PLACES];
};

/* The provider fills the unused end of its file with zeros, which commits it. */
static void trim_file(const char *address)
{
    static const char zeros[4096];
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

static bool enable(const struct ofi_transport *transport, struct fid_ep *ep)
{
    char name[192];
    snprintf(name, sizeof(name), "%.160s.%" PRIx64, (const char *)transport->base.address,
             (uint64_t)fcx_now());
    if (fi_setname(&ep->fid, name, strlen(name) + 1) || fi_ep_bind(ep, &transport->av->fid, 0) ||
        fi_ep_bind(ep, &transport->cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(ep))
        return false;
    trim_file(name);
    return true;
}

static bool has_room(const struct ofi_transport *transport)
{
    struct statvfs disk;
    return statvfs("/dev/shm", &disk) != 0 || !disk.f_blocks ||
           (uint64_t)disk.f_bavail * disk.f_frsize >= ROOM_FOR_A_LANE * (transport->addresses + 4);
}

static struct lane *open_lane(struct ofi_transport *transport)
{
    const struct ofi_fabric *fabric = transport->fabric;
    struct lane *lane = has_room(transport) ? calloc(1, sizeof(*lane)) : NULL;
    bool opened = lane && fi_endpoint(fabric->domain, fabric->info, &lane->ep, NULL) == 0;
    if (opened && enable(transport, lane->ep)) {
        lane->next = transport->lanes->lanes;
        transport->lanes->lanes = lane;
        return lane;
    }
    if (opened)
        fi_close(&lane->ep->fid);
    free(lane);
    return NULL;
}

/* An unused lane, a new one, or the least shared. NULL if there is none at all. */
static struct lane *pick_lane(struct ofi_transport *transport)
{
    struct lane *best = NULL;
    unsigned count = 0;
    for (struct lane *lane = transport->lanes->lanes; lane; lane = lane->next) {
        count += !lane->abandoned;
        if (!lane->abandoned && (!best || lane->peers < best->peers))
            best = lane;
    }
    struct lane *fresh = count < MAX_LANES && (!best || best->peers) ? open_lane(transport) : NULL;
    return fresh ? fresh : best;
}

/* A peer crashes on the greeting of a lane whose file is gone. */
static void leave_lane(struct route *route)
{
    if (!route->lane)
        return;
    route->lane->peers--;
    route->lane->abandoned -= route->abandoned;
    if (!route->introduced && !shm_file_is_gone(route->address) &&
        (kill(shm_file_owner(route->address), 0) == 0 || errno != ESRCH))
        route->lane->needed = true;
    route->lane = NULL;
    route->introduced = route->abandoned = false;
}

static int post_on_main(struct ofi_transport *transport, struct route *route,
                        const struct fcx_op *op, struct fabctx_req *req)
{
    int result = fcx_ofi_post_one_sided(transport, op, req);
    if (result == FCX_POSTED && !route->on_main) {
        route->on_main = true;
        transport->lanes->on_main++;
    }
    return result;
}

static int post_one_sided(struct ofi_transport *transport, const struct fcx_op *op,
                          struct fabctx_req *req)
{
    struct ofi_lanes *lanes = transport->lanes;
    struct route *route = &lanes->routes[op->handle];
    if (route->lane && route->lane->abandoned && !route->abandoned)
        leave_lane(route);
    bool behind_others = lanes->on_main > route->on_main;
    if (!route->lane && behind_others && route->address && !lanes->isolated &&
        transport->addresses <= TABLE_PLACES / 2) {
        route->lane = pick_lane(transport);
        if (route->lane)
            route->lane->peers++;
    }
    if (!route->lane)
        return post_on_main(transport, route, op, req);

    struct fid_ep *own = transport->ep;
    transport->ep = route->lane->ep;
    int result = fcx_ofi_post_one_sided(transport, op, req);
    transport->ep = own;
    if (result == FCX_POSTED)
        route->introduced = true;
    return result;
}

static int post(struct fcx_transport *base, const struct fcx_op *op, struct fabctx_req *req)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    return op->rkey && op->handle < TABLE_PLACES ? post_one_sided(transport, op, req)
                                                 : transport->lanes->inner.post(base, op, req);
}

/* An injected put needs no answer. A flush still follows it, since a peer has one queue for all. */
static int put(struct fcx_transport *base, const struct fcx_rkey *rkey, uint64_t offset,
               const void *buf, size_t len, struct fabctx_req *req)
{
    if (len < ofi_transport_of(base)->inject_limit)
        return fcx_ofi_put(base, rkey, offset, buf, len, req);
    struct fcx_op op = {.code = FCX_OP_PUT,
                        .handle = rkey->handle,
                        .buf = (void *)buf,
                        .len = len,
                        .rkey = rkey,
                        .offset = offset};
    return post(base, &op, req);
}

static void forget(struct route *route)
{
    leave_lane(route);
    free(route->address);
    route->address = NULL;
}

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ofi_lanes *lanes = ofi_transport_of(base)->lanes;
    int status = lanes->inner.peer_add(base, address, len, handle);
    if (status || *handle >= TABLE_PLACES)
        return status;
    struct route *route = &lanes->routes[*handle];
    route->adds++;
    if (route->address && strcmp(route->address, address) == 0)
        return 0;
    forget(route);
    /* Without memory for this, the peer has no lane. */
    route->address = strdup(address);
    return 0;
}

static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_lanes *lanes = ofi_transport_of(base)->lanes;
    if (handle < TABLE_PLACES && --lanes->routes[handle].adds == 0)
        forget(&lanes->routes[handle]);
    lanes->inner.peer_remove(base, handle);
}

static void peer_idle(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_lanes *lanes = ofi_transport_of(base)->lanes;
    if (handle >= TABLE_PLACES)
        return;
    struct route *route = &lanes->routes[handle];
    lanes->on_main -= route->on_main;
    if (route->abandoned)
        route->lane->abandoned--;
    route->on_main = route->abandoned = false;
}

static void peer_abandoned(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_lanes *lanes = ofi_transport_of(base)->lanes;
    if (handle < TABLE_PLACES && lanes->routes[handle].lane && !lanes->routes[handle].abandoned) {
        lanes->routes[handle].abandoned = true;
        lanes->routes[handle].lane->abandoned++;
    }
}

static int peer_isolated(struct fcx_transport *base, const void *address, size_t len)
{
    struct ofi_lanes *lanes = ofi_transport_of(base)->lanes;
    lanes->isolated = true;
    return lanes->inner.peer_isolated(base, address, len);
}

/* Closing removes a lane's file, so one that is still needed has a second name meanwhile. */
static void close_lane(struct lane *lane)
{
    char address[SHM_ADDRESS_MAX], path[PATH_MAX], spare[PATH_MAX + 1];
    size_t len = sizeof(address);
    bool keep = lane->needed && fi_getname(&lane->ep->fid, address, &len) == 0;
    if (keep) {
        shm_file_path(address, path);
        snprintf(spare, sizeof(spare), "%s~", path);
        keep = link(path, spare) == 0;
    }
    fi_close(&lane->ep->fid);
    if (keep)
        rename(spare, path);
    free(lane);
}

static void close_transport(struct fcx_transport *base)
{
    struct ofi_lanes *lanes = ofi_transport_of(base)->lanes;
    for (size_t i = 0; i < TABLE_PLACES; i++)
        forget(&lanes->routes[i]);
    while (lanes->lanes) {
        struct lane *lane = lanes->lanes;
        lanes->lanes = lane->next;
        close_lane(lane);
    }
    lanes->inner.close(base);
    free(lanes);
}

int fcx_ofi_use_lanes(struct ofi_transport *transport, uint64_t features)
{
    struct fcx_transport_ops *ops = &transport->base.ops;
    /* A lane could not use registrations that are bound to the first endpoint. */
    if (!(features & FABCTX_RMA) || transport->fabric->base.mr_on_endpoint ||
        !(transport->fabric->quirks & FCX_QUIRK_SENDS_END_IN_ORDER))
        return 0;
    transport->lanes = calloc(1, sizeof(*transport->lanes));
    if (!transport->lanes)
        return transport->fabric->services->fail(-ENOMEM, "out of memory for an endpoint");
    transport->lanes->inner = *ops;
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
