/* The life of one PSM endpoint, from the checks before its open to the end of its close. */
#include "psm/psm.h"

#include "psm/close.h"
#include "psm/connect.h"
#include "psm/departed.h"
#include "psm/fork.h"
#include "psm/gpu.h"
#include "psm/segment.h"
#include "psm/settings.h"
#include "psm/unblock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* With less room than this in /dev/shm, the ranks of a host open one at a time. */
#define AMPLE_ROOM (512 * FCX_SEGMENT_SIZE)
#define KIB 1024
/* A peer that has said goodbye needs a few seconds to close. */
#define TICKS_AFTER_REMOVAL 32

struct fcx_psm_endpoint {
    struct fcx_transport *transport;
    enum fcx_psm_library psm;
    bool one_sided;
    bool uses_cma; /* it copies from or to a local peer by that peer's process id */
    struct fcx_segment segment;
    struct fcx_fork_guard fork_guard;
    unsigned ticks_left; /* at which to look for departed peers */
    int folder_lock;     /* held only during the open; -1 if it is not */
};

/* Our endpoints that are open or being opened. */
static atomic_uint endpoints[FCX_PSM_LIBRARIES];

static int check_free_fd(void)
{
    int fd = open("/", O_PATH | O_CLOEXEC);
    if (fd >= 0)
        close(fd);
    else if (errno == EMFILE || errno == ENFILE)
        return fcx_services.fail(-errno,
                                 "PSM needs a file descriptor, and none is left; close some, or "
                                 "raise `ulimit -n`");
    return 0;
}

/* PSM writes to all of a new segment, and so dies of SIGBUS if /dev/shm cannot hold it. When room
 * is short, the lock keeps other ranks from taking it between this check and end_open. */
static int reserve_room(struct fcx_psm_endpoint *endpoint)
{
    const char *name = fcx_psm_names[endpoint->psm].library;
    if (!fcx_psm_uses_shared_memory(endpoint->psm))
        return 0;
    if (access(FCX_DEV_SHM, W_OK) != 0)
        return fcx_services.fail(-EIO,
                                 "%s cannot create its file in /dev/shm: %s; mount a tmpfs there",
                                 name, strerror(errno));
    if (fcx_dev_shm_room() < AMPLE_ROOM) {
        endpoint->folder_lock = fcx_lock_segment_folder();
        /* PSM needs a file descriptor more than we need the lock. */
        if (check_free_fd()) {
            fcx_unlock_segment_folder(endpoint->folder_lock);
            endpoint->folder_lock = -1;
        }
    }
    uint64_t room = fcx_dev_shm_room();
    if (room >= FCX_SEGMENT_SIZE)
        return 0;
    return fcx_services.fail(
        -ENOSPC,
        "%s needs %zu KiB in /dev/shm for each endpoint, and %zu KiB are free; "
        "remove the files of dead processes, or enlarge it (docker run --shm-size)",
        name, FCX_SEGMENT_SIZE / KIB, (size_t)(room / KIB));
}

static void count_if_ours(const struct fcx_segment_mapping *mapping, void *arg)
{
    unsigned *count = arg;
    *count += !mapping->unlinked && mapping->creator == (uint32_t)getpid();
}

/* It counts those of other libraries too, such as MPI. */
static bool process_has_endpoint(enum fcx_psm_library psm)
{
    unsigned count = 0;
    fcx_visit_mappings(psm, count_if_ours, &count);
    return count > 0;
}

static int check_multi_ep(enum fcx_psm_library psm)
{
    const struct fcx_psm_names *names = &fcx_psm_names[psm];
    if (fcx_psm_started_multi_ep(psm) || endpoints[psm] || !process_has_endpoint(psm))
        return 0;
    return fcx_services.fail(
        -EBUSY,
        "this process has a %s endpoint already, perhaps its MPI library's, and %s "
        "was started to allow only one; set %s=1 in the launch environment",
        names->library, names->library, names->multi_ep_variable);
}

/* With no adapter, an endpoint's id is its process id, so a second endpoint would wipe the first
 * one's queues. fabctx-psm2-shm makes the ids unique, which lets ours coexist with another
 * library's. Two of ours are still refused: a connect blocks, so one thread could not connect
 * them. */
static int check_address_is_free(enum fcx_psm_library psm, unsigned our_others)
{
    bool has_unique_ids = psm == FCX_PSM2 && fcx_psm2_is_preloaded();
    if (!fcx_psm_is_host_only(psm) ||
        (!our_others && (has_unique_ids || !process_has_endpoint(psm))))
        return 0;
    return fcx_services.fail(
        -EBUSY,
        "without an adapter, a second %s endpoint in one process can get the "
        "first one's address; close that one, or use another process or provider",
        fcx_psm_names[psm].library);
}

static void free_endpoint(struct fcx_psm_endpoint *endpoint)
{
    atomic_fetch_sub(&endpoints[endpoint->psm], 1);
    free(endpoint);
}

static void end_open(struct fcx_psm_endpoint *endpoint, const void *epid)
{
    fcx_psm2_end_copy_mode(&endpoint->transport->local_setting);
    fcx_unlock_segment_folder(endpoint->folder_lock);
    if (!epid) {
        free_endpoint(endpoint);
        return;
    }
    fcx_segment_attach(&endpoint->segment, endpoint->psm, epid,
                       endpoint->one_sided ? FCX_STAGE_OPEN : FCX_STAGE_QUIET);
    fcx_fork_guard_start(&endpoint->fork_guard, endpoint->segment.path);
    if (endpoint->psm == FCX_PSM2)
        fcx_psm2_unblock_start();
}

/* PSM touches the buffers of an operation only when its peer answers. */
static bool reclaim(struct fcx_transport *transport, struct fabctx_req *req)
{
    (void)transport, (void)req;
    return true;
}

static int begin_open(enum fcx_psm_library psm, uint64_t features, struct fcx_transport *transport,
                      struct fcx_psm_endpoint **opening)
{
    struct fcx_psm_endpoint *endpoint = malloc(sizeof(*endpoint));
    if (!endpoint)
        return fcx_services.fail(-ENOMEM, "out of memory for an endpoint");
    transport->check_before_connect = true;
    transport->ops.reclaim = fcx_psm_uses_shared_memory(psm) ? reclaim : NULL;
    if (psm == FCX_PSM2)
        transport->local_setting = fcx_psm2_begin_copy_mode();
    *endpoint = (struct fcx_psm_endpoint){.transport = transport,
                                          .psm = psm,
                                          .one_sided = features & FABCTX_RMA,
                                          .uses_cma = fcx_psm_uses_cma(psm),
                                          .folder_lock = -1};
    int status = check_address_is_free(psm, atomic_fetch_add(&endpoints[psm], 1));
    if (!status)
        status = check_free_fd();
    if (!status)
        status = reserve_room(endpoint);
    if (status) {
        end_open(endpoint, NULL);
        return status;
    }
    fcx_fork_guard_prepare();
    *opening = endpoint;
    return 0;
}

static void begin_close(struct fcx_psm_endpoint *endpoint)
{
    if (endpoint->psm == FCX_PSM2)
        fcx_psm2_withdraw_connects(&endpoint->segment);
    if (endpoint->one_sided)
        fcx_psm_quiesce(endpoint->psm, &endpoint->segment, endpoint->transport);
}

static void end_close(struct fcx_psm_endpoint *endpoint)
{
    if (endpoint->psm == FCX_PSM2)
        fcx_psm2_unblock_stop();
    if (endpoint->psm == FCX_PSM2 && endpoints[FCX_PSM2] == 1)
        fcx_psm2_forget_departed();
    fcx_fork_guard_stop(&endpoint->fork_guard);
    fcx_segment_detach(&endpoint->segment);
    free_endpoint(endpoint);
}

/* If even our own segment was not found, PSM names its files in some other way, and a missing file
 * proves nothing. */
static bool peer_exists(struct fcx_psm_endpoint *endpoint, const void *epid)
{
    char path[FCX_SEGMENT_PATH_MAX];
    fcx_segment_path(endpoint->psm, epid, path);
    if (endpoint->segment.label && !fcx_segment_exists(path))
        return false;
    if (endpoint->psm == FCX_PSM2)
        fcx_psm2_begin_connect(&endpoint->segment, epid);
    return true;
}

static void peer_connected(struct fcx_psm_endpoint *endpoint)
{
    fcx_psm2_end_connect(&endpoint->segment);
}

static void peer_remove(struct fcx_psm_endpoint *endpoint)
{
    endpoint->ticks_left = endpoint->psm == FCX_PSM2 ? TICKS_AFTER_REMOVAL : 0;
}

static void tick(struct fcx_psm_endpoint *endpoint)
{
    if (!endpoint->ticks_left)
        return;
    endpoint->ticks_left--;
    fcx_psm2_release_departed();
}

static int peer_isolated(const struct fcx_psm_endpoint *endpoint, const void *epid)
{
    const struct fcx_psm_names *names = &fcx_psm_names[endpoint->psm];
    char path[FCX_SEGMENT_PATH_MAX];
    fcx_segment_path(endpoint->psm, epid, path);
    if (strcmp(path, endpoint->segment.path) == 0)
        return fcx_services.fail(
            -EPROTO,
            "the peer is in another container with the same process id, and so %s has "
            "given it this endpoint's address; let the containers share process ids",
            names->library);
    if (!endpoint->uses_cma || !endpoint->segment.label || !fcx_segment_exists(path))
        return 0;
    return fcx_services.fail(
        -EPROTO,
        "the peer's process ids are not ours, so %s would copy large messages from "
        "the wrong process; set %s=none for both, or let the containers share them",
        names->library, names->copy_variable);
}

const struct fcx_psm_ops fcx_psm = {
    .set_defaults = fcx_psm_set_defaults,
    .check_psm2_present = fcx_psm2_check_present,
    .psm2_medium = fcx_psm2_medium,
    .describe_gpu = fcx_psm2_describe_gpu,
    .check_region = fcx_psm2_check_region,
    .is_host_only = fcx_psm_is_host_only,
    .uses_shared_memory = fcx_psm_uses_shared_memory,
    .can_send_to_self = fcx_psm_can_send_to_self,
    .check_free_fd = check_free_fd,
    .begin_open = begin_open,
    .end_open = end_open,
    .check_multi_ep = check_multi_ep,
    .begin_close = begin_close,
    .end_close = end_close,
    .peer_exists = peer_exists,
    .peer_connected = peer_connected,
    .peer_remove = peer_remove,
    .tick = tick,
    .peer_isolated = peer_isolated,
};
