#include "harness/fabric.h"

#include "harness/launcher.h"
#include "harness/process.h"
#include "harness/rank_group.h"
#include "harness/worker.h"

#include <fabctx/ep.h>
#include <fabctx/peer.h>
#include <fabctx/providers.h>

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct raw_interface libfabric = {"libfabric",      "fi_tsend",        "fi_tinject",
                                               "fi_write",       "fi_inject_write", "fi_read",
                                               "fi_fetch_atomic"};
static const struct raw_interface ucp = {.workload = "ucp",
                                         .send = "ucp_tag_send_nbx",
                                         .put = "ucp_put_nbx",
                                         .get = "ucp_get_nbx",
                                         .fetch_add = "ucp_atomic_op_nbx"};
static const struct raw_interface libpsm2 = {
    .workload = "libpsm2", .send = "psm2_mq_isend2", .inject = "psm2_mq_send2"};

const struct raw_interface *raw_interface_of(const struct fabric_info *fabric)
{
    if (strcmp(fabric->provider, "ucx") == 0)
        return &ucp;
    return strcmp(fabric->provider, "psm2-native") == 0 ? &libpsm2 : &libfabric;
}

bool uses_libfabric(const struct fabric_info *fabric)
{
    return raw_interface_of(fabric) == &libfabric;
}

static bool has_omni_path_adapter(void)
{
    glob_t nodes = {0};
    bool found = glob("/dev/hfi1_*", GLOB_NOSORT, NULL, &nodes) == 0;
    globfree(&nodes);
    return found;
}

const char *provider_wrapper(const char *provider)
{
    static char *command;
    if ((strcmp(provider, "psm2") != 0 && strcmp(provider, "psm2-native") != 0) ||
        getenv("FABCTX_PSM2_SHM") || has_omni_path_adapter())
        return NULL;
    if (!command)
        command = path_beside_program("fabctx-psm2-shm");
    if (access(command, X_OK))
        fatal("%s needs an Omni-Path card or %s, and this host has neither; install fabctx again",
              provider, command);
    return command;
}

bool fabric_try_probe(struct fabric_info *fabric, const char *provider, uint64_t features,
                      char reason[TEXT_SIZE])
{
    *fabric = (struct fabric_info){.features = features};
    SET_TEXT(fabric->provider, provider);
    SET_TEXT(fabric->nic, settings.nic);
    struct rank_group *probe = rank_group_open(&(struct rank_group_opts){
        .workload = "probe", .fabric = fabric, .single_process = true, .may_fail = true});
    size_t len;
    struct fabric_info *found = rank_group_query(probe, &(struct task){0}, &len);
    memcpy(reason, probe->failure, TEXT_SIZE);
    if (found)
        *fabric = *found;
    free(found);
    rank_group_close(probe);
    return !*reason;
}

bool medium_is_local(const char *medium)
{
    return (strstr(medium, "shared memory") || strstr(medium, "loopback")) &&
           !strstr(medium, "network");
}

void fabric_probe(struct fabric_info *fabric, const char *provider, uint64_t features)
{
    /* Commands that are named together ask for the same, and a probe takes half a second. */
    static struct fabric_info last;
    char reason[TEXT_SIZE];
    bool known = *last.stack && last.features == features && strcmp(last.provider, provider) == 0;
    if (!known && !fabric_try_probe(&last, provider, features, reason))
        fatal("%s", reason);
    *fabric = last;
    if (launcher.spans_hosts && medium_is_local(fabric->medium))
        fatal("the ranks are on several hosts, but here %s has only %s; choose another --provider "
              "or --nic",
              fabric->provider, fabric->medium);
}

/* ---- The probe's worker */

/* `setenv` replaces the string of a variable, so the old ones can be told by their address. */
static void save_new_variables(struct fabric_info *fabric, char *const *before)
{
    size_t used = 0;
    for (char **entry = environ; *entry; entry++) {
        char *const *old = before;
        while (*old && *old != *entry)
            old++;
        size_t capacity = strlen(*entry) + 1;
        if (*old)
            continue;
        if (used + capacity >= sizeof(fabric->environment))
            fatal("opening %s set too many environment variables", fabric->provider);
        memcpy(fabric->environment + used, *entry, capacity);
        used += capacity;
    }
}

static void add_offered_features(void *arg, const struct fabctx_provider_info *info)
{
    struct fabric_info *fabric = arg;
    if (!info->missing)
        fabric->offered |= info->features;
}

static void probe(const struct task *task, struct result *result)
{
    (void)task, (void)result;
    size_t variables = 0;
    while (environ[variables])
        variables++;
    char **before = allocate(variables + 1, sizeof(*before));
    memcpy(before, environ, variables * sizeof(*before));

    struct fabric_info fabric = self.fabric;
    struct fabctx_ep *ep = worker_open_endpoint();
    struct fabctx_ep_info info = {.size = sizeof(info)};
    must(fabctx_ep_query(ep, &info));
    if (!*fabric.provider)
        snprintf(fabric.provider, sizeof(fabric.provider), "%.*s", (int)strcspn(info.provider, ";"),
                 info.provider);
    if (*info.skipped)
        fprintf(stderr, PROGRAM ": %s is used, since %s\n", fabric.provider, info.skipped);
    SET_TEXT(fabric.stack, info.provider);
    SET_TEXT(fabric.nic, info.nic);
    SET_TEXT(fabric.version, info.version);
    SET_TEXT(fabric.medium, info.medium);
    uint8_t address[FABCTX_ADDRESS_MAX] = {0};
    must(fabctx_ep_native_address(ep, address, &(size_t){sizeof(address)}));
    memcpy(&fabric.ip, address, sizeof(fabric.ip));
    fabric.max_message = info.max_message;
    fabric.max_inject = info.max_inject;
    fabric.wildcards = info.wildcards;
    fabric.max_am = info.max_am;
    save_new_variables(&fabric, before);
    free(before);
    must(fabctx_ep_close(ep, 0));
    must(fabctx_providers(fabric.provider, add_offered_features, &fabric));
    worker_reply(&fabric, sizeof(fabric));
}

const struct workload probe_workload = {.name = "probe", .run = probe};
