#include "frame/site.h"

#include "frame/crew.h"
#include "frame/launcher.h"
#include "frame/process.h"
#include "frame/worker.h"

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
static const struct raw_interface ucp = {.driver = "ucp",
                                         .send = "ucp_tag_send_nbx",
                                         .put = "ucp_put_nbx",
                                         .get = "ucp_get_nbx",
                                         .fetch_add = "ucp_atomic_op_nbx"};
static const struct raw_interface libpsm2 = {
    .driver = "libpsm2", .send = "psm2_mq_isend2", .inject = "psm2_mq_send2"};

const struct raw_interface *site_raw(const struct site *site)
{
    if (strcmp(site->provider, "ucx") == 0)
        return &ucp;
    return strcmp(site->provider, "psm2-native") == 0 ? &libpsm2 : &libfabric;
}

bool site_is_libfabric(const struct site *site)
{
    return site_raw(site) == &libfabric;
}

static bool has_psm2_card(void)
{
    glob_t nodes = {0};
    bool found = glob("/dev/hfi1_*", GLOB_NOSORT, NULL, &nodes) == 0;
    globfree(&nodes);
    return found;
}

const char *site_wrapper(const char *provider)
{
    static char *command;
    if ((strcmp(provider, "psm2") != 0 && strcmp(provider, "psm2-native") != 0) ||
        getenv("FABCTX_PSM2_SHM") || has_psm2_card())
        return NULL;
    if (!command)
        command = path_beside_program("fabctx-psm2-shm");
    if (access(command, X_OK))
        fatal("%s needs an Omni-Path card or %s, and this host has neither; install fabctx again",
              provider, command);
    return command;
}

bool site_try(struct site *site, const char *provider, uint64_t features, char reason[TEXT_ROOM])
{
    *site = (struct site){.features = features};
    SET_TEXT(site->provider, provider);
    SET_TEXT(site->nic, settings.nic);
    struct crew *probe = crew_open(
        &(struct crew_plan){.driver = "probe", .site = site, .solo = true, .survivable = true});
    size_t len;
    struct site *found = crew_ask(probe, &(struct order){0}, &len);
    memcpy(reason, probe->failure, TEXT_ROOM);
    if (found)
        *site = *found;
    free(found);
    crew_close(probe);
    return !*reason;
}

bool site_stays_on_host(const char *medium)
{
    return (strstr(medium, "shared memory") || strstr(medium, "loopback")) &&
           !strstr(medium, "network");
}

void site_find(struct site *site, const char *provider, uint64_t features)
{
    /* Commands that are named together ask for the same, and a probe takes half a second. */
    static struct site last;
    char reason[TEXT_ROOM];
    bool known = *last.stack && last.features == features && strcmp(last.provider, provider) == 0;
    if (!known && !site_try(&last, provider, features, reason))
        fatal("%s", reason);
    *site = last;
    if (launcher.spans_hosts && site_stays_on_host(site->medium))
        fatal("the ranks are on several hosts, but here %s has only %s; choose another --provider "
              "or --nic",
              site->provider, site->medium);
}

/* ---- The probe's worker */

/* `setenv` replaces the string of a variable, so the old ones can be told by their address. */
static void note_environment(struct site *site, char *const *before)
{
    size_t used = 0;
    for (char **entry = environ; *entry; entry++) {
        char *const *old = before;
        while (*old && *old != *entry)
            old++;
        size_t room = strlen(*entry) + 1;
        if (*old)
            continue;
        if (used + room >= sizeof(site->environment))
            fatal("opening %s set too many environment variables", site->provider);
        memcpy(site->environment + used, *entry, room);
        used += room;
    }
}

static void note_offer(void *arg, const struct fabctx_provider_info *info)
{
    struct site *site = arg;
    if (!info->missing)
        site->offered |= info->features;
}

static void probe(const struct order *order, struct result *result)
{
    (void)order, (void)result;
    size_t variables = 0;
    while (environ[variables])
        variables++;
    char **before = allocate(variables + 1, sizeof(*before));
    memcpy(before, environ, variables * sizeof(*before));

    struct site site = self.site;
    struct fabctx_ep *ep = worker_open_endpoint();
    struct fabctx_ep_info info = {.size = sizeof(info)};
    must(fabctx_ep_query(ep, &info));
    if (!*site.provider)
        snprintf(site.provider, sizeof(site.provider), "%.*s", (int)strcspn(info.provider, ";"),
                 info.provider);
    if (*info.skipped)
        fprintf(stderr, PROGRAM ": %s is used, since %s\n", site.provider, info.skipped);
    SET_TEXT(site.stack, info.provider);
    SET_TEXT(site.nic, info.nic);
    SET_TEXT(site.version, info.version);
    SET_TEXT(site.medium, info.medium);
    uint8_t address[FABCTX_ADDRESS_MAX] = {0};
    must(fabctx_ep_native_address(ep, address, &(size_t){sizeof(address)}));
    memcpy(&site.ip, address, sizeof(site.ip));
    site.max_message = info.max_message;
    site.max_inject = info.max_inject;
    site.wildcards = info.wildcards;
    site.max_am = info.max_am;
    note_environment(&site, before);
    free(before);
    must(fabctx_ep_close(ep, 0));
    must(fabctx_providers(site.provider, note_offer, &site));
    worker_answer(&site, sizeof(site));
}

const struct driver probe_driver = {.name = "probe", .run = probe};
