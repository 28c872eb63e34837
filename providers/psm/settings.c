#include "psm/settings.h"

#include "psm/gpu.h"

#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The providers abort if a connection takes longer, and their own default is a few seconds. */
#define CONNECT_TIMEOUT_SECONDS "300"

const struct fcx_psm_names fcx_psm_names[] = {
    [FCX_PSM2] = {"PSM2", "PSM2_DEVICES", "PSM2_MULTI_EP", "PSM2_KASSIST_MODE"},
    [FCX_PSM3] = {"PSM3", "PSM3_DEVICES", "PSM3_MULTI_EP", "PSM3_KASSIST_MODE"},
};

static bool started_multi_ep[FCX_PSM_LIBRARIES];
static bool psm2_present;

static bool says_yes(const char *value)
{
    return value && (*value == 'y' || *value == 'Y' || strtol(value, NULL, 0) != 0);
}

/* Left alone, each library pins the calling thread to a core, and its provider starts a thread. */
static void set_defaults_once(void)
{
    glob_t found;
    for (size_t i = 0; i < FCX_PSM_LIBRARIES; i++)
        started_multi_ep[i] = says_yes(getenv(fcx_psm_names[i].multi_ep_variable));
    fcx_services.set_variable("PSM3_NO_CPUAFFINITY", "1", false);
    fcx_services.set_variable("FI_PSM3_NAME_SERVER", "0", false);
    fcx_services.set_variable("FI_PSM3_CONN_TIMEOUT", CONNECT_TIMEOUT_SECONDS, false);
    psm2_present = glob("/dev/hfi[0-9]_[0-9]*", 0, NULL, &found) == 0;
    if (!psm2_present)
        return;
    globfree(&found);
    fcx_services.set_variable("HFI_NO_CPUAFFINITY", "1", false);
    fcx_services.set_variable("FI_PSM2_NAME_SERVER", "0", false);
    fcx_services.set_variable("FI_PSM2_CONN_TIMEOUT", CONNECT_TIMEOUT_SECONDS, false);
}

void fcx_psm_set_defaults(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_defaults_once);
}

bool fcx_psm_started_multi_ep(enum fcx_psm_library psm)
{
    return started_multi_ep[psm];
}

/* With the variable unset, all devices are in use. */
static bool uses_device(enum fcx_psm_library psm, const char *device)
{
    const char *devices = getenv(fcx_psm_names[psm].devices_variable);
    return !devices || !*devices || strcasestr(devices, device);
}

bool fcx_psm_is_host_only(enum fcx_psm_library psm)
{
    return !uses_device(psm, "hfi") && !uses_device(psm, "nic") && !uses_device(psm, "ips") &&
           !uses_device(psm, "ipath");
}

bool fcx_psm_uses_shared_memory(enum fcx_psm_library psm)
{
    return uses_device(psm, "shm") || uses_device(psm, "amsh");
}

bool fcx_psm_can_send_to_self(enum fcx_psm_library psm)
{
    return uses_device(psm, "self");
}

bool fcx_psm2_is_preloaded(void)
{
    return getenv("FABCTX_PSM2_SHM");
}

const char *fcx_psm2_medium(void)
{
    fcx_psm_set_defaults();
    if (!psm2_present)
        return NULL;
    /* Programs compare these strings, so they keep the word "card" of release 1.0.0. */
    if (fcx_psm2_is_preloaded())
        return "shared memory (no card)";
    return fcx_psm_is_host_only(FCX_PSM2) ? "shared memory" : "Omni-Path card";
}

int fcx_psm2_check_present(void)
{
    if (fcx_psm2_medium())
        return 0;
    return fcx_services.fail(-ENODEV,
                             "PSM2 finds no Omni-Path adapter (no /dev/hfi1_*); to use it between "
                             "the processes of this host, run the program under fabctx-psm2-shm");
}

bool fcx_psm_uses_cma(enum fcx_psm_library psm)
{
    const char *mode = getenv(fcx_psm_names[psm].copy_variable);
    if (psm == FCX_PSM3)
        return !mode || strcasecmp(mode, "none") != 0;
    return !mode || strncasecmp(mode, "cma-", strlen("cma-")) == 0 || fcx_psm2_is_cuda_build();
}

/* How libpsm2 moves long local messages. These values travel in addresses. */
enum {
    COPY_THROUGH_SEGMENT = 0,
    COPY_CMA_GET = 1,
    COPY_CMA_PUT = 2
};

/* With cma-get, libpsm2's default, a process aborts when the sender of a long local message dies.
 * With cma-put, a sender can write into a buffer that a closed receiver has got back. So our
 * default is "none". Two processes in different modes corrupt each other, so the variable must not
 * outlast our own open: an MPI library in this process would pick it up, and its peers might not.
 */
struct fcx_local_setting fcx_psm2_begin_copy_mode(void)
{
    struct fcx_local_setting setting = {.variable = fcx_psm_names[FCX_PSM2].copy_variable,
                                        .value = COPY_THROUGH_SEGMENT};
    const char *mode = getenv(setting.variable);
    setting.defaulted = !mode || !*mode;
    if (setting.defaulted)
        fcx_services.set_variable(setting.variable, "none", true);
    else if (strcasecmp(mode, "cma-get") == 0)
        setting.value = COPY_CMA_GET;
    else if (strcasecmp(mode, "cma-put") == 0)
        setting.value = COPY_CMA_PUT;
    bool is_fixed = fcx_psm2_is_cuda_build();
    setting.in_effect = (uint8_t)(1 + (is_fixed ? COPY_CMA_GET : setting.value));
    if (is_fixed && setting.value != COPY_CMA_GET)
        fcx_services.log(setting.defaulted ? FABCTX_LOG_INFO : FABCTX_LOG_WARN,
                         "this libpsm2 was built with CUDA, and so uses cma-get whatever %s says",
                         setting.variable);
    return setting;
}

void fcx_psm2_end_copy_mode(const struct fcx_local_setting *setting)
{
    if (setting->defaulted)
        unsetenv(setting->variable);
}
