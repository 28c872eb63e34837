#include "harness/fabric.h"

#include "harness/launcher.h"
#include "harness/paths.h"
#include "harness/rank_group.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
        fatal(
            "%s needs an Omni-Path adapter or %s, and this host has neither; install fabctx again",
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
    bool opened = !rank_group_failed(probe);
    memcpy(reason, probe->failure.text, TEXT_SIZE);
    if (opened)
        *fabric = *found;
    free(found);
    rank_group_close(probe);
    return opened;
}

bool medium_is_local(const char *medium)
{
    /* The values of `medium` in fabctx_ep_info and fabctx_provider_info that say so. */
    static const char *const local[] = {"shared memory", "shared memory (no card)",
                                        "shared memory and loopback", "loopback"};
    for (size_t i = 0; i < FCX_COUNT(local); i++)
        if (strcmp(medium, local[i]) == 0)
            return true;
    return false;
}

void fabric_probe(struct fabric_info *fabric, const char *provider, uint64_t features)
{
    /* A probe takes half a second, and the commands of one run often ask for the same fabric. */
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
