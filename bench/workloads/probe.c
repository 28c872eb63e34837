/* Opens one endpoint, and replies with its struct fabric_info. See harness/fabric.h. */
#include "harness/worker.h"

#include <fabctx/ep.h>
#include <fabctx/peer.h>
#include <fabctx/providers.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* setenv makes a new string, so an entry whose address is not in `before` has been set since. */
static void save_new_variables(struct fabric_info *fabric, char *const *before)
{
    size_t used = 0;
    for (char **entry = environ; *entry; entry++) {
        char *const *old = before;
        while (*old && *old != *entry)
            old++;
        if (*old)
            continue;
        size_t len = strlen(*entry) + 1;
        if (used + len >= sizeof(fabric->environment))
            fatal("opening %s set too many environment variables", fabric->provider);
        memcpy(fabric->environment + used, *entry, len);
        used += len;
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
