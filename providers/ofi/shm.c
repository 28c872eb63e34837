/* What the shm provider needs beyond the others. Each of its endpoints is a file in /dev/shm. */
#include "shm.h"

#include "core/clock.h"
#include "shm_file.h"

#include <rdma/fi_cm.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Signals ----
 *
 * At its first endpoint shm installs handlers for these, which remove its files. That is right only
 * if the signal ends the process that owns the files. So the earlier handlers are restored where
 * the program has its own, and in forked children. */

static const int signals[] = {SIGINT, SIGTERM, SIGBUS, SIGSEGV};
static struct sigaction before_shm[FCX_COUNT(signals)], of_shm[FCX_COUNT(signals)];

static void restore_handler(size_t i)
{
    struct sigaction now;
    if (sigaction(signals[i], NULL, &now) == 0 && now.sa_handler == of_shm[i].sa_handler)
        sigaction(signals[i], &before_shm[i], NULL);
}

static void restore_all_handlers(void)
{
    for (size_t i = 0; i < FCX_COUNT(signals); i++)
        restore_handler(i);
}

/* Whether the handler ends the process. Those of PSM1, which some builds of libfabric load, only
 * call exit. */
static bool ends_process(const struct sigaction *action)
{
    Dl_info place;
    return action->sa_handler == SIG_DFL ||
           (dladdr((void *)action->sa_handler, &place) && strstr(place.dli_fname, "libinfinipath"));
}

static int create_endpoint(struct ofi_transport *transport)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static bool has_handlers;
    const struct ofi_fabric *fabric = transport->fabric;
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; !has_handlers && i < FCX_COUNT(signals); i++)
        sigaction(signals[i], NULL, &before_shm[i]);
    int result = fi_endpoint(fabric->domain, fabric->info, &transport->ep, NULL);
    for (size_t i = 0; !has_handlers && i < FCX_COUNT(signals); i++) {
        sigaction(signals[i], NULL, &of_shm[i]);
        if (!ends_process(&before_shm[i]))
            restore_handler(i);
    }
    if (!has_handlers)
        pthread_atfork(NULL, NULL, restore_all_handlers);
    has_handlers = true;
    pthread_mutex_unlock(&mutex);
    return result ? fcx_ofi_fail(fabric, "fi_endpoint", result) : 0;
}

/* ---- Peers in other containers ----
 *
 * shm moves long messages by cross-memory attach (CMA), which names the peer by its process id.
 * From another namespace that id is some other process, perhaps our own, and shm's probe can
 * succeed on it. No call switches CMA off once libfabric has started, so we set shm's own flag in
 * the head of the file, in the layouts that we know. */

struct file_head {
    uint8_t version, reserved;
    uint16_t flags;
    union {
        struct {
            int32_t pid;
            uint8_t peer_cma;
        } v1;
        struct {
            uint8_t self_methods, peer_methods;
        } v9;
    };
};

enum {
    V1_CMA_OFF = 2,
    V9_CMA_PROBED = 1 << 1,
    V9_METHOD_CMA = 1 << 1,
    V9_LAYOUT = 9,
    NEWEST_LAYOUT = 10
};

/* Gives 0 or an errno. */
static int forbid_cma(const char *address)
{
    int fd = shm_open(shm_file_name(address), O_RDWR, 0);
    if (fd < 0)
        return errno;
    struct file_head *head = mmap(NULL, sizeof(*head), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int error = head == MAP_FAILED ? errno : 0;
    close(fd);
    if (error)
        return error;
    if (head->version < V9_LAYOUT) {
        head->v1.peer_cma = V1_CMA_OFF;
    } else if (head->version <= NEWEST_LAYOUT) {
        head->v9.peer_methods &= (uint8_t)~V9_METHOD_CMA;
        head->flags |= V9_CMA_PROBED;
    } else {
        error = ENOTSUP;
    }
    munmap(head, sizeof(*head));
    return error;
}

static int peer_isolated(struct fcx_transport *base, const void *address, size_t len)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    int status = fcx_ofi_check_address(transport, address, len);
    if (status)
        return status;
    int error = forbid_cma(address);
    /* The peer has closed, or has a /dev/shm of its own. Then no message can pass, and none can be
     * corrupted. */
    if (error == ENOENT)
        return 0;
    if (!error)
        error = forbid_cma((const char *)base->address);
    if (!error || (error == ENOTSUP && getenv("FI_SHM_DISABLE_CMA")))
        return 0;
    return fcx_services.fail(
        -EPROTO,
        "the peer is in another namespace of process ids, where shm would copy from "
        "the wrong process, and that cannot be switched off (%s); set "
        "FI_SHM_DISABLE_CMA=1 on every rank, or use tcp",
        strerror(error));
}

/* ---- The file ---- */

/* The size of an endpoint's file, with the default sizes of its queues. */
#define FILE_MIB 16
#define MIB ((size_t)1 << 20)

int fcx_ofi_shm_check_room(void)
{
    uint64_t room = fcx_dev_shm_room();
    /* shm takes a file system with no limit for one with no room. */
    uint64_t free_mib = room == FCX_ROOM_UNLIMITED ? 0 : room / MIB;
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    if (free_mib >= (uint64_t)cpus * FILE_MIB)
        return 0;
    return fcx_services.fail(
        -ENOSPC,
        "shm needs %d MiB of /dev/shm for each of the %ld CPUs, and %" PRIu64
        " MiB are free; remove the files of dead processes, or give the container more",
        FILE_MIB, cpus, free_mib);
}

/* shm 2.6 crashes if it cannot make or map its file, so that is tried first. */
static int try_file(void)
{
    const size_t size = FILE_MIB * MIB;
    char name[NAME_MAX];
    snprintf(name, sizeof(name), "fabctx-%d-%" PRIx64, (int)gettid(), (uint64_t)fcx_now());
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    void *mapped = fd < 0 ? MAP_FAILED : mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);
    int error = mapped == MAP_FAILED ? errno : 0;
    if (!error)
        munmap(mapped, size);
    if (fd >= 0) {
        shm_unlink(name);
        close(fd);
    }
    if (!error)
        return 0;
    return fcx_services.fail(error == EMFILE || error == ENOMEM || error == ENOSPC ? -error : -EIO,
                             "shm cannot make and map a file in /dev/shm: %s", strerror(error));
}

/* shm names its file after the process id, and refuses to start if a killed process with the same
 * id has left one. A peer that still maps that file would also take it for ours. */
static void make_name_unique(struct ofi_transport *transport)
{
    char name[SHM_UNIQUE_ADDRESS_MAX];
    size_t len = sizeof(name) - SHM_SUFFIX_ROOM;
    if (fi_getname(&transport->ep->fid, name, &len) != 0)
        return;
    len = strlen(name);
    len += (size_t)snprintf(name + len, sizeof(name) - len, ".%" PRIx64, (uint64_t)fcx_now());
    fi_setname(&transport->ep->fid, name, len + 1);
}

int fcx_ofi_shm_open_endpoint(struct ofi_transport *transport)
{
    int status = try_file();
    if (!status)
        status = create_endpoint(transport);
    if (status)
        return status;
    make_name_unique(transport);
    transport->base.ops.peer_isolated = peer_isolated;
    return 0;
}

int fcx_ofi_shm_choose_ops(struct ofi_transport *transport, uint64_t features)
{
    int status = fcx_ofi_shm_track_peers(transport);
    if (!status)
        status = fcx_ofi_use_auxiliaries(transport, features);
    return status ? status : fcx_ofi_track_siblings(transport);
}
