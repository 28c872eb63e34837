#include "open/psm.h"

#include "core/error.h"

#include <glob.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static bool psm2_present;
static atomic_uint psm2_endpoints;

/* docs/providers.md gives the reason for each. */
static void set_psm2_defaults(void)
{
    glob_t found;
    psm2_present = glob("/dev/hfi[0-9]_[0-9]*", 0, NULL, &found) == 0;
    if (!psm2_present)
        return;
    globfree(&found);
    setenv("HFI_NO_CPUAFFINITY", "1", 0);
    setenv("FI_PSM2_NAME_SERVER", "0", 0);
    setenv("FI_PSM2_CONN_TIMEOUT", "300", 0);
}

static bool psm2_is_local(void)
{
    const char *devices = getenv("PSM2_DEVICES");
    return devices && !strcasestr(devices, "hfi") && !strcasestr(devices, "ips");
}

static const char *psm2_prepare(bool describe)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_psm2_defaults);
    if (!psm2_present) {
        if (describe)
            fcx_describe(0, "PSM2 finds no Omni-Path card (no /dev/hfi1_*); to use it between the "
                            "processes of this host, run the program under fabctx-psm2-shm");
        return NULL;
    }
    if (getenv("FABCTX_PSM2_SHM"))
        return "shared memory (no card)";
    return psm2_is_local() ? "shared memory" : "Omni-Path card";
}

/* With libpsm2's default, a process aborts when the sender of a large local message dies. But two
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

static void psm2_unclaim(void)
{
    atomic_fetch_sub(&psm2_endpoints, 1);
}

static int psm2_claim(void)
{
    if (atomic_fetch_add(&psm2_endpoints, 1) == 0 || !psm2_is_local())
        return 0;
    psm2_unclaim();
    return fcx_fail(-EBUSY,
                    "without a card, a second PSM2 endpoint in one process would get the "
                    "first one's address; close that one, or use another process or provider");
}

static bool has_segment(uint64_t epid)
{
    char path[96];
    snprintf(path, sizeof(path), "/dev/shm/psm2_shm.%ld%016" PRIx64 "0", (long)getuid(), epid);
    return access(path, F_OK) == 0;
}

/* If our own segment is not where it is expected, a missing one proves nothing. */
static bool psm2_exists(uint64_t own_epid, uint64_t peer_epid)
{
    return has_segment(peer_epid) || !has_segment(own_epid);
}

const struct fcx_psm_host fcx_psm_host = {
    .prepare = psm2_prepare,
    .is_local = psm2_is_local,
    .claim = psm2_claim,
    .unclaim = psm2_unclaim,
    .exists = psm2_exists,
};
