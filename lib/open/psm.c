#include "open/psm.h"

#include "core/error.h"
#include "psm/close.h"
#include "psm/fork.h"
#include "psm/segment.h"
#include "psm/unblock.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* With less room than this in /dev/shm, the ranks of a host open one at a time. */
#define AMPLE_ROOM (512 * FCX_SEGMENT_SIZE)

struct fcx_psm_endpoint {
    enum fcx_psm psm;
    bool one_sided;
    bool cross_memory; /* it copies from or to a peer by process id */
    struct fcx_segment segment;
    struct fcx_fork_guard fork_guard;
    int folder_lock; /* while it is being opened, or -1 */
};

static struct library {
    const char *name, *devices_variable, *multi_ep_variable, *copy_variable;
    atomic_uint endpoints;
    bool single_ep; /* what the variable said before any provider of ours set it */
} libraries[] = {
    [FCX_PSM2] = {.name = "PSM2", "PSM2_DEVICES", "PSM2_MULTI_EP", "PSM2_KASSIST_MODE"},
    [FCX_PSM3] = {.name = "PSM3", "PSM3_DEVICES", "PSM3_MULTI_EP", "PSM3_KASSIST_MODE"},
};

static bool psm2_present;

static bool says_yes(const char *value)
{
    return value && (*value == 'y' || *value == 'Y' || strtol(value, NULL, 0) != 0);
}

/* docs/psm.md gives the reason for each. */
static void set_defaults(void)
{
    glob_t found;
    for (size_t i = 0; i < FCX_COUNT(libraries); i++)
        libraries[i].single_ep = !says_yes(getenv(libraries[i].multi_ep_variable));
    setenv("PSM3_NO_CPUAFFINITY", "1", 0);
    setenv("FI_PSM3_NAME_SERVER", "0", 0);
    setenv("FI_PSM3_CONN_TIMEOUT", "300", 0);
    psm2_present = glob("/dev/hfi[0-9]_[0-9]*", 0, NULL, &found) == 0;
    if (!psm2_present)
        return;
    globfree(&found);
    setenv("HFI_NO_CPUAFFINITY", "1", 0);
    setenv("FI_PSM2_NAME_SERVER", "0", 0);
    setenv("FI_PSM2_CONN_TIMEOUT", "300", 0);
}

/* By default all devices are in use. */
static bool uses_device(enum fcx_psm psm, const char *device)
{
    const char *devices = getenv(libraries[psm].devices_variable);
    return !devices || !*devices || strcasestr(devices, device);
}

static bool is_local(enum fcx_psm psm)
{
    return !uses_device(psm, "hfi") && !uses_device(psm, "nic") && !uses_device(psm, "ips") &&
           !uses_device(psm, "ipath");
}

static bool uses_shared_memory(enum fcx_psm psm)
{
    return uses_device(psm, "shm") || uses_device(psm, "amsh");
}

static bool reaches_itself(enum fcx_psm psm)
{
    return uses_device(psm, "self");
}

static const char *prepare(bool describe)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_defaults);
    if (!psm2_present) {
        if (describe)
            fcx_describe(0, "PSM2 finds no Omni-Path card (no /dev/hfi1_*); to use it between the "
                            "processes of this host, run the program under fabctx-psm2-shm");
        return NULL;
    }
    if (getenv("FABCTX_PSM2_SHM"))
        return "shared memory (no card)";
    return is_local(FCX_PSM2) ? "shared memory" : "Omni-Path card";
}

/* With cma-get, libpsm2's default, a process aborts when the sender of a large local message dies.
 * With cma-put a sender writes into a buffer that a closed receiver has got back. But two
 * processes in different modes corrupt each other, so the variable must not outlast our own open:
 * an MPI library in this process would pick it up, and its peers might not. */
struct fcx_local_setting fcx_begin_local_setting(const struct fcx_fabric *fabric)
{
    struct fcx_local_setting setting = {0};
    if (strncmp(fabric->provider, "psm2", strlen("psm2")) != 0)
        return setting;
    setting.variable = "PSM2_KASSIST_MODE";
    const char *mode = getenv(setting.variable);
    setting.defaulted = !mode || !*mode;
    if (setting.defaulted)
        setenv(setting.variable, "none", 1);
    else
        setting.value = strcasecmp(mode, "cma-get") == 0   ? 1
                        : strcasecmp(mode, "cma-put") == 0 ? 2
                                                           : 0;
    return setting;
}

void fcx_end_local_setting(const struct fcx_local_setting *setting)
{
    if (setting->defaulted)
        unsetenv(setting->variable);
}

static bool uses_cross_memory(enum fcx_psm psm)
{
    const char *mode = getenv(libraries[psm].copy_variable);
    if (psm == FCX_PSM3)
        return !mode || strcasecmp(mode, "none") != 0;
    return !mode || strncasecmp(mode, "cma-", strlen("cma-")) == 0;
}

static int check_descriptors(void)
{
    int fd = open("/", O_PATH | O_CLOEXEC);
    if (fd >= 0)
        close(fd);
    else if (errno == EMFILE || errno == ENFILE)
        return fcx_fail(-errno, "PSM needs a file descriptor, and none is left; close some, or "
                                "raise `ulimit -n`");
    return 0;
}

static uint64_t room_for_segments(void)
{
    struct statvfs folder;
    /* A file system with no limit has no blocks. */
    if (statvfs(FCX_SEGMENT_FOLDER, &folder) != 0 || !folder.f_blocks)
        return UINT64_MAX;
    return (uint64_t)folder.f_bavail * folder.f_frsize;
}

/* PSM writes to all of a new segment, and so dies of SIGBUS if that does not fit. The room is ours
 * until the folder is unlocked. */
static int reserve_room(struct fcx_psm_endpoint *endpoint)
{
    const char *name = libraries[endpoint->psm].name;
    if (!uses_shared_memory(endpoint->psm))
        return 0;
    if (access(FCX_SEGMENT_FOLDER, W_OK) != 0)
        return fcx_fail(-EIO, "%s cannot create its file in /dev/shm: %s; mount a tmpfs there",
                        name, strerror(errno));
    if (room_for_segments() < AMPLE_ROOM) {
        endpoint->folder_lock = fcx_lock_segment_folder();
        /* The last descriptor is PSM's. */
        if (check_descriptors()) {
            fcx_unlock_segment_folder(endpoint->folder_lock);
            endpoint->folder_lock = -1;
        }
    }
    uint64_t room = room_for_segments();
    if (room >= FCX_SEGMENT_SIZE)
        return 0;
    return fcx_fail(-ENOSPC,
                    "%s needs %zu KiB in /dev/shm for each endpoint, and %zu KiB are free; "
                    "remove the files of dead processes, or enlarge it (docker run --shm-size)",
                    name, FCX_SEGMENT_SIZE >> 10, (size_t)(room >> 10));
}

static void count_if_ours(const struct fcx_mapping *mapping, void *arg)
{
    unsigned *count = arg;
    *count += !mapping->unlinked && mapping->creator == (uint32_t)getpid();
}

/* Whoever opened it. */
static bool process_has_endpoint(enum fcx_psm psm)
{
    unsigned count = 0;
    fcx_visit_mappings(psm, count_if_ours, &count);
    return count > 0;
}

static int blame_multi_ep(enum fcx_psm psm)
{
    const struct library *library = &libraries[psm];
    if (!library->single_ep || library->endpoints || !process_has_endpoint(psm))
        return 0;
    return fcx_fail(-EBUSY,
                    "this process has a %s endpoint already, perhaps its MPI library's, and %s "
                    "was started to allow only one; set %s=1 in the launch environment",
                    library->name, library->name, library->multi_ep_variable);
}

/* With no card, an endpoint's id is its process's, and a second would wipe the first's queues.
 * fabctx-psm2-shm mends that, but two of ours still could not connect from one thread. */
static int check_address_is_free(enum fcx_psm psm, unsigned our_others)
{
    bool mended = psm == FCX_PSM2 && getenv("FABCTX_PSM2_SHM");
    if (!is_local(psm) || (!our_others && (mended || !process_has_endpoint(psm))))
        return 0;
    return fcx_fail(-EBUSY,
                    "without a card, a second %s endpoint in one process can get the "
                    "first one's address; close that one, or use another process or provider",
                    libraries[psm].name);
}

static void free_endpoint(struct fcx_psm_endpoint *endpoint)
{
    atomic_fetch_sub(&libraries[endpoint->psm].endpoints, 1);
    free(endpoint);
}

static void end_open(struct fcx_psm_endpoint *endpoint, const void *epid)
{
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

static int begin_open(enum fcx_psm psm, uint64_t features, struct fcx_psm_endpoint **opening)
{
    struct fcx_psm_endpoint *endpoint = malloc(sizeof(*endpoint));
    if (!endpoint)
        return fcx_fail_memory("an endpoint");
    *endpoint = (struct fcx_psm_endpoint){.psm = psm,
                                          .one_sided = features & FABCTX_RMA,
                                          .cross_memory = uses_cross_memory(psm),
                                          .folder_lock = -1};
    int status = check_address_is_free(psm, atomic_fetch_add(&libraries[psm].endpoints, 1));
    if (!status)
        status = check_descriptors();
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

static void begin_close(struct fcx_psm_endpoint *endpoint, struct fcx_transport *transport)
{
    if (endpoint->one_sided)
        fcx_psm_quiesce(endpoint->psm, &endpoint->segment, transport);
}

static void end_close(struct fcx_psm_endpoint *endpoint)
{
    if (endpoint->psm == FCX_PSM2)
        fcx_psm2_unblock_stop();
    fcx_fork_guard_stop(&endpoint->fork_guard);
    fcx_segment_detach(&endpoint->segment);
    free_endpoint(endpoint);
}

/* If our own segment was not where it is expected, a missing one proves nothing. */
static bool exists(const struct fcx_psm_endpoint *endpoint, const void *epid)
{
    char path[FCX_SEGMENT_PATH_MAX];
    fcx_segment_path(endpoint->psm, epid, path);
    return !endpoint->segment.label || fcx_segment_exists(path);
}

static int admit_isolated(const struct fcx_psm_endpoint *endpoint, const void *epid)
{
    const struct library *library = &libraries[endpoint->psm];
    char path[FCX_SEGMENT_PATH_MAX];
    fcx_segment_path(endpoint->psm, epid, path);
    if (strcmp(path, endpoint->segment.path) == 0)
        return fcx_fail(-EPROTO,
                        "the peer is in another container with the same process id, and so %s has "
                        "given it this endpoint's address; let the containers share process ids",
                        library->name);
    if (!endpoint->cross_memory || !endpoint->segment.label || !fcx_segment_exists(path))
        return 0;
    return fcx_fail(-EPROTO,
                    "the peer's process ids are not ours, so %s would copy large messages from "
                    "the wrong process; set %s=none for both, or let the containers share them",
                    library->name, library->copy_variable);
}

const struct fcx_psm_host fcx_psm_host = {
    .prepare = prepare,
    .is_local = is_local,
    .uses_shared_memory = uses_shared_memory,
    .reaches_itself = reaches_itself,
    .check_descriptors = check_descriptors,
    .begin_open = begin_open,
    .end_open = end_open,
    .blame_multi_ep = blame_multi_ep,
    .begin_close = begin_close,
    .end_close = end_close,
    .exists = exists,
    .admit_isolated = admit_isolated,
};
