/* The plug-in's entry: starting libpsm2, and the choice of an adapter, which it calls a unit. */
#include "native.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ANY_UNIT (-1)

static int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
static psm2_error_t init_error;
static uint32_t units;

static const struct fcx_psm_ops *psm_of(const struct fcx_services *services)
{
    return services->linked_part(NATIVE_PROVIDER);
}

int fcx_native_fail(const struct fcx_services *services, const char *call, psm2_error_t error)
{
    return services->fail(error == PSM2_NO_MEMORY ? -ENOMEM : -EIO,
                          "%s failed on psm2-native: %s; PSM2_TRACEMASK=0x3 may say more", call,
                          psm2_error_get_string(error));
}

/* libpsm2 cannot start again once it is finalised, so we never finalise it. It counts its users, so
 * libfabric may start it too. */
static void init_library(void)
{
    /* The default handler prints the error and exits. */
    psm2_error_register_handler(NULL, PSM2_ERRHANDLER_NO_HANDLER);
    init_error = psm2_init(&major, &minor);
    if (init_error == PSM2_OK)
        init_error = psm2_ep_num_devunits(&units);
}

static int start_library(const struct fcx_services *services)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct fcx_psm_ops *psm = psm_of(services);
    psm->set_defaults();
    int status = psm->check_psm2_present();
    /* With no file descriptor libpsm2 would find no adapter, and it starts only once. */
    if (!status)
        status = psm->check_free_fd();
    if (status)
        return status;
    /* libpsm2 reads this once, and would otherwise allow one endpoint in a process. */
    services->set_variable("PSM2_MULTI_EP", "1", false);
    pthread_once(&once, init_library);
    if (init_error != PSM2_OK)
        return services->fail(-ENODEV,
                              "libpsm2 does not start: %s; PSM2_TRACEMASK=0x3 may say more",
                              psm2_error_get_string(init_error));
    /* Releases after 11.2 count no adapter unless PSM2_DEVICES names one. */
    if (!units && psm->is_host_only(FCX_PSM2))
        units = 1;
    if (!units)
        return services->fail(-ENODEV,
                              "libpsm2 finds no usable Omni-Path adapter; check `opainfo`");
    return 0;
}

static void name_unit(int unit, char name[FCX_NAME_MAX])
{
    if (unit == ANY_UNIT)
        snprintf(name, FCX_NAME_MAX, "any");
    else
        snprintf(name, FCX_NAME_MAX, "hfi1_%d", unit);
}

/* In libpsm2, HFI_UNIT overrides the unit that the caller asks for. */
static int forced_unit(void)
{
    const char *text = getenv("HFI_UNIT");
    char *end;
    long unit = text ? strtol(text, &end, 0) : ANY_UNIT;
    return unit >= 0 && unit < units && end != text ? (int)unit : ANY_UNIT;
}

static int choose_unit(const struct fcx_services *services, const char *nic, int *unit)
{
    char name[FCX_NAME_MAX];
    int forced = forced_unit();
    *unit = units == 1 ? 0 : forced;
    if (!nic || strcasecmp(nic, "any") == 0 ||
        (strcasecmp(nic, "lo") == 0 && psm_of(services)->is_host_only(FCX_PSM2)))
        return 0;
    for (*unit = 0; *unit < (int)units; ++*unit) {
        name_unit(*unit, name);
        if (strcasecmp(nic, name) != 0)
            continue;
        if (forced == ANY_UNIT || forced == *unit)
            return 0;
        return services->fail(-ENODEV, "HFI_UNIT=%d overrides the NIC %s in libpsm2; unset it",
                              forced, name);
    }
    return services->fail(-ENODEV, "psm2-native has no NIC \"%s\"; use one of: %s%s", nic,
                          units > 1 ? "hfi1_0 to " : "", name);
}

static void describe(struct fcx_fabric *base, const struct fcx_services *services, int unit)
{
    snprintf(base->provider, sizeof(base->provider), NATIVE_PROVIDER);
    snprintf(base->version, sizeof(base->version), "libpsm2 %d.%d", major, minor);
    snprintf(base->wire, sizeof(base->wire), "psm2-native (protocol 1)");
    name_unit(unit, base->nic);
    base->medium = psm_of(services)->psm2_medium();
    base->host_only = psm_of(services)->is_host_only(FCX_PSM2);
    base->tag_bits = 64;
    base->max_message = UINT32_MAX;
}

/* libpsm2 pins what it needs by itself. */
static int mem_register(struct fcx_fabric *base, const struct fcx_region *region,
                        struct fcx_mr **mr)
{
    static struct fcx_mr nothing;
    *mr = &nothing;
    return ((struct native_fabric *)base)->psm->check_region(region);
}

static void mem_deregister(struct fcx_fabric *base, struct fcx_mr *mr)
{
    (void)base, (void)mr;
}

static int refuse_one_sided(const struct fcx_services *services)
{
    return services->fail(-EOPNOTSUPP,
                          "psm2-native has no RMA or atomics; use the provider \"psm2\"");
}

static int key_export(struct fcx_fabric *base, const struct fcx_mr *mr, void *key)
{
    (void)mr, (void)key;
    return refuse_one_sided(((struct native_fabric *)base)->services);
}

static void close_fabric(struct fcx_fabric *base)
{
    free(base);
}

static int open_fabric(const struct fcx_services *services, const struct fcx_fabric_config *config,
                       struct fcx_fabric **opened)
{
    static const struct fcx_fabric_ops ops = {.open = fcx_native_open_transport,
                                              .mem_register = mem_register,
                                              .mem_deregister = mem_deregister,
                                              .key_export = key_export,
                                              .close = close_fabric};
    if (config->features & (FABCTX_RMA | FABCTX_ATOMIC))
        return refuse_one_sided(services);
    int unit = ANY_UNIT, status = start_library(services);
    if (!status)
        status = choose_unit(services, config->nic, &unit);
    if (status)
        return status;
    struct native_fabric *fabric = malloc(sizeof(*fabric));
    if (!fabric)
        return services->fail(-ENOMEM, "out of memory for a domain");
    *fabric = (struct native_fabric){
        .base.ops = &ops, .services = services, .psm = psm_of(services), .unit = unit};
    describe(&fabric->base, services, unit);
    fabric->psm->describe_gpu(&fabric->base, config->features);
    *opened = &fabric->base;
    return 0;
}

static int list(const struct fcx_services *services, const char *provider,
                fabctx_provider_visitor *visit, void *arg)
{
    /* The library fills in the reason. */
    if (start_library(services) != 0) {
        visit(arg, &(struct fabctx_provider_info){.name = provider, .missing = ""});
        return 0;
    }
    for (int unit = 0; unit < (int)units; unit++) {
        struct fcx_fabric fabric;
        describe(&fabric, services, unit);
        visit(arg, &(struct fabctx_provider_info){.name = provider,
                                                  .stack = fabric.provider,
                                                  .nic = fabric.nic,
                                                  .version = fabric.version,
                                                  .medium = fabric.medium,
                                                  .modes = "",
                                                  .features = FABCTX_AM,
                                                  .tag_mask = UINT64_MAX,
                                                  .max_message = fabric.max_message,
                                                  .max_inject = NATIVE_MAX_INJECT});
    }
    return 0;
}

FCX_PLUGIN_EXPORT const struct fcx_backend fabctx_plugin = {
    .abi = FCX_PLUGIN_ABI, .open = open_fabric, .list = list};
