/* What the shm provider needs beyond the others. Each of its endpoints is a file in /dev/shm. */
#include "ofi.h"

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
#include <sys/statvfs.h>
#include <unistd.h>

/* ---- Signals ----
 *
 * At its first endpoint shm takes these, to remove its files. That is right only for a signal that
 * ends the very process which owns them. */

static const int signals[] = {SIGINT, SIGTERM, SIGBUS, SIGSEGV};
static struct sigaction before_shm[FCX_COUNT(signals)], of_shm[FCX_COUNT(signals)];

static void give_back(size_t i)
{
    struct sigaction now;
    if (sigaction(signals[i], NULL, &now) == 0 && now.sa_handler == of_shm[i].sa_handler)
        sigaction(signals[i], &before_shm[i], NULL);
}

static void give_all_back(void)
{
    for (size_t i = 0; i < FCX_COUNT(signals); i++)
        give_back(i);
}

/* PSM1, which some builds of libfabric load, has handlers that only exit. */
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
            give_back(i);
    }
    if (!has_handlers)
        pthread_atfork(NULL, NULL, give_all_back);
    has_handlers = true;
    pthread_mutex_unlock(&mutex);
    return result ? fcx_ofi_fail(fabric, "fi_endpoint", result) : 0;
}

/* ---- Peers in other containers ----
 *
 * shm moves long messages by cross-memory attach, which names the peer by its process id. From
 * another namespace that id is some other process, perhaps our own, and shm's probe can succeed on
 * it. No call switches the method off once libfabric has started, so its flag in the head of the
 * file is set, in the layouts that are known. */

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
    NEWEST_LAYOUT = 10
};

/* Gives 0 or an errno. */
static int forbid_cma(const char *address)
{
    const char *prefix_end = strstr(address, "://");
    int fd = shm_open(prefix_end ? prefix_end + strlen("://") : address, O_RDWR, 0);
    if (fd < 0)
        return errno;
    struct file_head *head = mmap(NULL, sizeof(*head), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int error = head == MAP_FAILED ? errno : 0;
    close(fd);
    if (error)
        return error;
    if (head->version < 9) {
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
    const struct fcx_services *services = transport->fabric->services;
    int status = fcx_ofi_check_address(transport, address, len);
    if (status)
        return status;
    int error = forbid_cma(address);
    /* It has closed, or has a /dev/shm of its own. Nothing will pass, rightly or wrongly. */
    if (error == ENOENT)
        return 0;
    if (!error)
        error = forbid_cma((const char *)base->address);
    if (!error || (error == ENOTSUP && getenv("FI_SHM_DISABLE_CMA")))
        return 0;
    return services->fail(
        -EPROTO,
        "the peer is in another namespace of process ids, where shm would copy from "
        "the wrong process, and that cannot be switched off (%s); set "
        "FI_SHM_DISABLE_CMA=1 on every rank, or use tcp",
        strerror(error));
}

/* ---- The file ---- */

/* With the default sizes of queues. */
#define FILE_MIB 16

int fcx_ofi_shm_check_room(const struct fcx_services *services)
{
    struct statvfs folder;
    if (statvfs("/dev/shm", &folder) != 0)
        return 0;
    uint64_t free_mib = (uint64_t)folder.f_bavail * folder.f_bsize >> 20;
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    if (free_mib >= (uint64_t)cpus * FILE_MIB)
        return 0;
    return services->fail(
        -ENOSPC,
        "shm needs %d MiB of /dev/shm for each of the %ld CPUs, and %" PRIu64
        " MiB are free; remove the files of dead processes, or give the container more",
        FILE_MIB, cpus, free_mib);
}

/* shm 2.6 crashes if it cannot make or map its file, so that is tried first. */
static int try_file(const struct fcx_services *services)
{
    const size_t size = (size_t)FILE_MIB << 20;
    char name[64];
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
    return services->fail(error == EMFILE || error == ENOMEM || error == ENOSPC ? -error : -EIO,
                          "shm cannot make and map a file in /dev/shm: %s", strerror(error));
}

/* A clean-up script may have removed either file, and a connection needs both. */
static bool peer_unreachable(struct fcx_transport *base, uint64_t handle)
{
    const struct ofi_kept_address *kept = ofi_transport_of(base)->kept;
    while (kept && kept->handle != handle)
        kept = kept->next;
    return (kept && shm_file_is_gone(kept->text)) || shm_file_is_gone((const char *)base->address);
}

/* shm names its file after the process id, and refuses to start if a killed process with the same
 * id has left one. A peer that still maps that file would also take it for ours. */
static void make_name_unique(struct ofi_transport *transport)
{
    char name[192];
    size_t len = sizeof(name) - 24;
    if (fi_getname(&transport->ep->fid, name, &len) != 0)
        return;
    len = strlen(name);
    len += (size_t)snprintf(name + len, sizeof(name) - len, ".%" PRIx64, (uint64_t)fcx_now());
    fi_setname(&transport->ep->fid, name, len + 1);
}

int fcx_ofi_shm_open_endpoint(struct ofi_transport *transport)
{
    int status = try_file(transport->fabric->services);
    if (status || (status = create_endpoint(transport)))
        return status;
    make_name_unique(transport);
    transport->base.ops.peer_isolated = peer_isolated;
    transport->base.ops.peer_unreachable = peer_unreachable;
    return 0;
}
