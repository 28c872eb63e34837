/* The network devices that UCX knows. UCP itself only warns of an unknown one, and goes on. */
#include "ucx.h"

#include <uct/api/uct.h>

#include <string.h>

#define MAX_MEMORY_DOMAINS 256

static void add_devices(uct_md_h md, char names[FCX_NAMES_MAX])
{
    uct_tl_resource_desc_t *resources;
    unsigned count;
    if (uct_md_query_tl_resources(md, &resources, &count) != UCS_OK)
        return;
    for (unsigned i = 0; i < count; i++) {
        const char *name = resources[i].dev_name;
        if (resources[i].dev_type == UCT_DEVICE_TYPE_NET)
            fcx_names_add(names, name, strlen(name));
    }
    uct_release_tl_resource_list(resources);
}

static void add_component(uct_component_h component, char names[FCX_NAMES_MAX])
{
    uct_md_resource_desc_t domains[MAX_MEMORY_DOMAINS];
    uct_md_config_t *config;
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME |
                                               UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    /* A GPU's domains have no NIC, and are slow to open. */
    if (uct_component_query(component, &attr) != UCS_OK || strstr(attr.name, "cuda") ||
        !attr.md_resource_count || attr.md_resource_count > FCX_COUNT(domains))
        return;
    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attr.md_resources = domains;
    if (uct_component_query(component, &attr) != UCS_OK ||
        uct_md_config_read(component, NULL, NULL, &config) != UCS_OK)
        return;
    for (unsigned i = 0; i < attr.md_resource_count; i++) {
        uct_md_h md;
        if (uct_md_open(component, domains[i].md_name, config, &md) == UCS_OK) {
            add_devices(md, names);
            uct_md_close(md);
        }
    }
    uct_config_release(config);
}

void fcx_ucx_name_nics(char names[FCX_NAMES_MAX])
{
    uct_component_h *components;
    unsigned count;
    *names = '\0';
    if (uct_query_components(&components, &count) != UCS_OK)
        return;
    for (unsigned i = 0; i < count; i++)
        add_component(components[i], names);
    uct_release_component_list(components);
}

int fcx_ucx_check_nic(const struct fcx_services *services, char *nic)
{
    /* These two need no listing. Even where the loopback interface is down, "lo" is valid, and
     * leaves shared memory. */
    char names[FCX_NAMES_MAX] = "lo, all";
    if (!fcx_names_find(names, nic, strlen(nic)))
        fcx_ucx_name_nics(names);
    for (char *at = nic;; at++) {
        size_t len = strcspn(at, ",");
        const char *known = fcx_names_find(names, at, len);
        if (!known)
            return services->fail(-ENODEV, "ucx has no NIC \"%.*s\"; use one of: %s%sall", (int)len,
                                  at, names, *names ? ", " : "");
        memcpy(at, known, len);
        at += len;
        if (!*at)
            return 0;
    }
}
