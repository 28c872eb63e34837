#include "opx.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UUID_DIGITS 32

static bool is_opx(const struct fi_info *info)
{
    return fcx_stack_has(info->fabric_attr->prov_name, "opx");
}

void fcx_ofi_opx_name_any(struct fi_info *chosen, const struct fi_info *list)
{
    if (!is_opx(chosen))
        return;
    while (list && strcmp(list->domain_attr->name, chosen->domain_attr->name) == 0)
        list = list->next;
    char *name = list ? strdup(OFI_OPX_ANY_NIC) : NULL;
    if (!name)
        return;
    free(chosen->domain_attr->name);
    chosen->domain_attr->name = name;
}

static int set(const char *variable, const char *value, struct ofi_opx_override *override)
{
    const char *old = getenv(variable);
    char *saved = old ? strdup(old) : NULL;
    if ((old && !saved) || fcx_services.set_variable(variable, value, true) != 0) {
        free(saved);
        return fcx_services.fail(-ENOMEM, "out of memory for setting %s", variable);
    }
    *override = (struct ofi_opx_override){variable, saved};
    return 0;
}

void fcx_ofi_opx_restore(struct ofi_opx_override *override)
{
    if (override->saved)
        setenv(override->variable, override->saved, 1);
    else if (override->variable)
        unsetenv(override->variable);
    free(override->saved);
}

int fcx_ofi_opx_set_job(struct ofi_fabric *fabric, uint64_t job, struct ofi_opx_override *override)
{
    const char *given = getenv("FI_OPX_UUID");
    *override = (struct ofi_opx_override){0};
    if (!is_opx(fabric->info) || !job || (given && *given))
        return 0;
    /* opx drops packets with another key in silence. With the key in `wire`, such a peer is refused
     * when it is added. */
    char *wire = fabric->base.wire;
    size_t used = strlen(wire);
    snprintf(wire + used, sizeof(fabric->base.wire) - used, " with job key %016" PRIx64, job);

    char uuid[UUID_DIGITS + 1];
    snprintf(uuid, sizeof(uuid), "%016" PRIx64 "%016" PRIx64, job, job);
    return set("FI_OPX_UUID", uuid, override);
}

/* The digits of the unit that a NIC's name ends with, or NULL. libfabric 1.17 has only "hfi1",
 * which stands for any adapter. Later releases have "ib0" or "hfi1_0" for unit 0. */
static const char *unit_of(const char *nic)
{
    static const char *const prefixes[] = {"hfi1_", "ib"};
    for (size_t i = 0; i < FCX_COUNT(prefixes); i++)
        if (strncmp(nic, prefixes[i], strlen(prefixes[i])) == 0)
            return nic + strlen(prefixes[i]);
    return NULL;
}

int fcx_ofi_opx_set_unit(const struct ofi_fabric *fabric, struct ofi_opx_override *override)
{
    const char *unit = fabric->nic_named && is_opx(fabric->info) ? unit_of(fabric->base.nic) : NULL;
    *override = (struct ofi_opx_override){0};
    return unit ? set("FI_OPX_HFI_SELECT", unit, override) : 0;
}
