/* Choosing a provider stack and a NIC, and saying what exists when there is none. */
#include "ofi.h"

#include "opx.h"
#include "psm.h"

#include <fabctx/cq.h>

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define NAMES_MAX 512

/* With no name given: fabric hardware, then tcp. */
static const char *const preferred[] = {"psm2", "opx", "cxi", "efa", "verbs", "tcp"};
/* Listed with a reason even when they are missing. */
static const char *const expected[] = {"psm2", "shm", "tcp"};

static void set_environment(void)
{
    /* tcp otherwise stops reading from a peer behind 64 unmatched messages. */
    setenv("FI_TCP_MAX_SAVED", "1073741824", 0);
    setenv("FI_NET_MAX_SAVED", "1073741824", 0);
    /* These otherwise complete sends into a buffer of their own, which a close throws away. */
    setenv("FI_TCP_STAGING_SBUF_SIZE", "0", 0);
    setenv("FI_NET_STAGING_SBUF_SIZE", "0", 0);
}

/* Providers read their variables once, at the first fi_getinfo of any of them. */
static void prepare(const struct fcx_services *services)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_environment);
    services->psm->prepare(false);
}

static uint32_t api_version(uint64_t caps)
{
    uint32_t built = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), running = fi_version();
    /* Older headers will do: mr.c and completion.c leave room for what the structs gained. */
    if (caps & FI_HMEM && built < OFI_DMABUF_VERSION)
        built = OFI_DMABUF_VERSION;
    return built < running ? built : running;
}

struct wishes {
    uint64_t caps, order;
    bool no_local_mr;
};

static struct fi_info *query(const char *provider, uint64_t features, struct wishes wishes)
{
    struct fi_info *hints = fi_allocinfo(), *found = NULL;
    if (!hints)
        return NULL;
    fabctx_hints(hints);
    hints->caps =
        FI_TAGGED | FI_SEND | FI_RECV | wishes.caps |
        (features & (FABCTX_AM | FABCTX_DEVICE) ? FI_MSG : 0) |
        (features & FABCTX_ATOMIC ? FI_ATOMIC : 0) |
        (features & FABCTX_RMA ? FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE
                               : 0);
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | wishes.order;
    hints->domain_attr->threading = features & FABCTX_THREADS ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
    hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->av_type = FI_AV_TABLE;
    hints->domain_attr->mr_mode = OFI_MR_MODES | (wishes.caps & FI_HMEM ? FI_MR_HMEM : 0);
    if (wishes.no_local_mr)
        hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
    /* The name is borrowed, and taken back before the hints are freed. */
    hints->fabric_attr->prov_name = (char *)provider;
    if (fi_getinfo(api_version(wishes.caps), NULL, NULL, 0, hints, &found) != 0)
        found = NULL;
    hints->fabric_attr->prov_name = NULL;
    fi_freeinfo(hints);
    return found;
}

/* Lower is better; negative if the stack must not stand for this name. */
static int cost_of(const struct fi_info *info, const char *provider)
{
    const char *stack = info->fabric_attr->prov_name;
    if (strcasecmp(stack, provider) == 0)
        return 0;
    if (strchr(provider, ';') || fcx_stack_has(stack, "ofi_mrail"))
        return -1;
    /* rxd over datagrams is a last resort, which only udp has no better than. */
    if (fcx_stack_has(stack, "ofi_rxd"))
        return strcmp(provider, "udp") == 0 ? 2 : -1;
    return 1;
}

static const char *nic_of(const struct fi_info *info)
{
    return fcx_ofi_psm_is_any_unit(info) ? "any" : info->domain_attr->name;
}

static bool on_nic(const struct fcx_services *services, const struct fi_info *info, const char *nic)
{
    if (!nic || strcasecmp(nic_of(info), nic) == 0)
        return true;
    /* "lo" asks that traffic stay on this host, and these have no other way. */
    const char *stack = info->fabric_attr->prov_name;
    return strcasecmp(nic, "lo") == 0 &&
           (fcx_stack_has(stack, "shm") || fcx_ofi_psm_is_local(services, info));
}

/* How far an entry's own address reaches, the farthest first. */
enum scope {
    SCOPE_NOT_IP,
    SCOPE_ROUTABLE,
    SCOPE_LINK_IPV4,
    SCOPE_LINK_IPV6, /* a peer can use it only together with its own number for the interface */
    SCOPE_HOST
};

static enum scope scope_of(const struct fi_info *info)
{
    enum {
        LINK_LOCAL_NET = 169 << 8 | 254
    };
    if (info->addr_format == FI_SOCKADDR_IN && info->src_addr) {
        uint32_t ip = ntohl(((const struct sockaddr_in *)info->src_addr)->sin_addr.s_addr);
        if (ip >> 24 == IN_LOOPBACKNET)
            return SCOPE_HOST;
        return ip >> 16 == LINK_LOCAL_NET ? SCOPE_LINK_IPV4 : SCOPE_ROUTABLE;
    }
    if (info->addr_format == FI_SOCKADDR_IN6 && info->src_addr) {
        const struct in6_addr *ip = &((const struct sockaddr_in6 *)info->src_addr)->sin6_addr;
        if (IN6_IS_ADDR_LOOPBACK(ip))
            return SCOPE_HOST;
        return IN6_IS_ADDR_LINKLOCAL(ip) ? SCOPE_LINK_IPV6 : SCOPE_ROUTABLE;
    }
    return SCOPE_NOT_IP;
}

/* libfabric sorts addresses by link speed, family and value, whatever their scope. Between entries
 * that are equal here, its order stands. */
static bool is_better(const struct fi_info *info, const struct fi_info *best, const char *provider)
{
    int saving = cost_of(best, provider) - cost_of(info, provider);
    if (saving)
        return saving > 0;
    return scope_of(info) != SCOPE_NOT_IP && scope_of(info) < scope_of(best);
}

static struct fi_info *best_of(const struct fcx_services *services, struct fi_info *list,
                               const char *provider, const char *nic)
{
    struct fi_info *best = NULL;
    for (struct fi_info *info = list; info; info = info->next)
        if (cost_of(info, provider) >= 0 && on_nic(services, info, nic) &&
            (!best || is_better(info, best, provider)))
            best = info;
    return best;
}

static struct fi_info *find_with(const struct fcx_services *services,
                                 const struct fcx_fabric_config *config, struct wishes wishes)
{
    struct fi_info *list = query(config->provider, config->features, wishes);
    bool any_card = !config->nic || (strcasecmp(config->nic, OFI_OPX_ANY_NIC) == 0 &&
                                     fcx_stack_has(config->provider, "opx"));
    struct fi_info *best = best_of(services, list, config->provider, any_card ? NULL : config->nic);
    best = best ? fi_dupinfo(best) : NULL;
    if (best && any_card)
        fcx_ofi_opx_name_any(best, list);
    fi_freeinfo(list);
    return best;
}

/* Replaces `*info` if the same stack can grant `more` as well. */
static void wish_for(const struct fcx_services *services, const struct fcx_fabric_config *config,
                     struct wishes more, struct wishes *granted, struct fi_info **info)
{
    more.caps |= granted->caps;
    more.order |= granted->order;
    more.no_local_mr |= granted->no_local_mr;
    struct fi_info *better = find_with(services, config, more);
    if (!better || strcmp(better->fabric_attr->prov_name, (*info)->fabric_attr->prov_name) != 0) {
        fi_freeinfo(better);
        return;
    }
    fi_freeinfo(*info);
    *info = better;
    *granted = more;
}

/* No call says so, but only a build with CUDA defines this variable. */
static bool built_with_cuda(void)
{
    struct fi_param *params;
    int count;
    bool found = false;
    if (fi_getparams(&params, &count))
        return false;
    for (int i = 0; i < count; i++)
        found |= strcmp(params[i].name, "FI_HMEM_CUDA_USE_GDRCOPY") == 0;
    fi_freeparams(params);
    return found;
}

static bool wants_hmem(const struct fi_info *info, uint64_t features)
{
    if (!(features & FABCTX_DEVICE))
        return false;
    return !(fcx_quirks_of(info) & FCX_QUIRK_HMEM_COSTS) ||
           (features & (FABCTX_RMA | FCX_FEATURE_DIRECT) && built_with_cuda());
}

/* verbs under rxm, and efa, demand FI_MR_LOCAL only if it is offered. Otherwise they copy small
 * messages and cache their own registrations of large ones, and the hot paths can be used. But for
 * one-sided operations and GPU memory the caller registers anyway, and that should count. */
static bool better_without_local_mr(const struct fi_info *info)
{
    const char *stack = info->fabric_attr->prov_name;
    return info->domain_attr->mr_mode & FI_MR_LOCAL && !(info->caps & FI_HMEM) &&
           (fcx_stack_has(stack, "verbs") || fcx_stack_has(stack, "efa"));
}

static struct fi_info *find(const struct fcx_services *services,
                            const struct fcx_fabric_config *config)
{
    struct wishes wishes = {0};
    struct fi_info *info = find_with(services, config, wishes);
    if (!info)
        return NULL;
    if (fcx_quirks_of(info) & FCX_QUIRK_NO_WILDCARDS &&
        config->features & (FABCTX_SOURCE | FABCTX_DEVICE)) {
        fi_freeinfo(info);
        wishes.caps = FI_DIRECTED_RECV;
        info = find_with(services, config, wishes);
    }
    if (info && wants_hmem(info, config->features))
        wish_for(services, config, (struct wishes){.caps = FI_HMEM}, &wishes, &info);
    /* If reads follow writes, a put needs no acknowledgement of its own. */
    if (info && config->features & FABCTX_RMA)
        wish_for(services, config, (struct wishes){.order = FI_ORDER_RAW}, &wishes, &info);
    else if (info && better_without_local_mr(info))
        wish_for(services, config, (struct wishes){.no_local_mr = true}, &wishes, &info);
    return info;
}

/* Appends to a list of the form "a, b", and tells whether the name was new. */
static bool add_name(char names[NAMES_MAX], const char *name, size_t len)
{
    for (const char *at = names; *at; at += strspn(at, ", ")) {
        size_t known = strcspn(at, ",");
        if (known == len && strncmp(at, name, len) == 0)
            return false;
        at += known;
    }
    size_t used = strlen(names);
    snprintf(names + used, NAMES_MAX - used, "%s%.*s", used ? ", " : "", (int)len, name);
    return true;
}

static void name_providers(char names[NAMES_MAX])
{
    struct fi_info *list = query(NULL, 0, (struct wishes){0});
    for (const struct fi_info *info = list; info; info = info->next) {
        const char *stack = info->fabric_attr->prov_name;
        /* The name "ucx" belongs to the plug-in. */
        if (!fcx_stack_has(stack, "ucx"))
            add_name(names, stack, strcspn(stack, ";"));
    }
    fi_freeinfo(list);
}

static void name_nics(const char *provider, char names[NAMES_MAX])
{
    struct fi_info *list = query(provider, 0, (struct wishes){0});
    for (const struct fi_info *info = list; info; info = info->next)
        if (cost_of(info, provider) >= 0)
            add_name(names, nic_of(info), strlen(nic_of(info)));
    fi_freeinfo(list);
}

static int explain_missing(const struct fcx_services *services, const char *provider)
{
    char names[NAMES_MAX] = "";
    const char *filter = getenv("FI_PROVIDER");
    if (provider && fcx_stack_has(provider, "psm2") && !services->psm->prepare(true))
        return -ENODEV;
    int status = provider && fcx_stack_has(provider, "shm") ? fcx_ofi_shm_check_room(services) : 0;
    if (status)
        return status;
    char plugins[NAMES_MAX];
    name_providers(names);
    services->name_plugins(plugins, sizeof(plugins));
    return services->fail(
        -ENODEV, "no provider \"%.64s\" is usable here%s%.64s; libfabric %u.%u offers: %s%s%s",
        provider ? provider : "tcp", filter ? " while FI_PROVIDER is " : "", filter ? filter : "",
        FI_MAJOR(fi_version()), FI_MINOR(fi_version()), *names ? names : "none",
        *plugins ? "; plug-ins: " : "", plugins);
}

static int explain(const struct fcx_services *services, const struct fcx_fabric_config *config,
                   const char *const *providers, size_t count)
{
    char nics[NAMES_MAX] = "";
    for (size_t i = 0; i < count; i++) {
        struct fi_info *plain = find(
            services, &(struct fcx_fabric_config){.provider = providers[i], .nic = config->nic});
        fi_freeinfo(plain);
        if (plain)
            return services->fail(-EOPNOTSUPP,
                                  "%s cannot grant the features asked for; "
                                  "`fabctx-bench info` lists what each provider can",
                                  providers[i]);
        name_nics(providers[i], nics);
    }
    if (!*nics)
        return explain_missing(services, config->provider);
    return services->fail(-ENODEV, "%s has no NIC \"%s\"; use one of: %s",
                          config->provider ? config->provider : "this host", config->nic, nics);
}

int fcx_ofi_select(const struct fcx_services *services, const struct fcx_fabric_config *config,
                   struct fi_info **info)
{
    const char *const *providers = config->provider ? &config->provider : preferred;
    size_t count = config->provider ? 1 : FCX_COUNT(preferred);
    struct fcx_fabric_config named = *config;
    prepare(services);
    for (size_t i = 0; i < count; i++) {
        named.provider = providers[i];
        if ((*info = find(services, &named)))
            return 0;
    }
    return explain(services, config, providers, count);
}

const char *fcx_ofi_next_default(const struct fcx_services *services,
                                 const struct fcx_fabric_config *config, size_t *position)
{
    struct fcx_fabric_config named = *config;
    prepare(services);
    while (*position < FCX_COUNT(preferred)) {
        named.provider = preferred[(*position)++];
        struct fi_info *info = find(services, &named);
        fi_freeinfo(info);
        if (info)
            return named.provider;
    }
    return NULL;
}

static void name_modes(const struct fi_info *info, char modes[NAMES_MAX])
{
    static const struct {
        uint64_t mode;
        int mr_mode;
        const char *name;
    } known[] = {
        {FI_CONTEXT, 0, "FI_CONTEXT"},           {FI_CONTEXT2, 0, "FI_CONTEXT2"},
        {0, FI_MR_LOCAL, "FI_MR_LOCAL"},         {0, FI_MR_VIRT_ADDR, "FI_MR_VIRT_ADDR"},
        {0, FI_MR_ALLOCATED, "FI_MR_ALLOCATED"}, {0, FI_MR_PROV_KEY, "FI_MR_PROV_KEY"},
        {0, FI_MR_ENDPOINT, "FI_MR_ENDPOINT"},
    };
    uint64_t mode = info->mode | info->tx_attr->mode | info->rx_attr->mode;
    for (size_t i = 0; i < FCX_COUNT(known); i++)
        if (mode & known[i].mode || info->domain_attr->mr_mode & known[i].mr_mode)
            add_name(modes, known[i].name, strlen(known[i].name));
}

static uint64_t features_of(const struct fcx_services *services, const char *provider,
                            const char *nic)
{
    static const uint64_t sets[] = {FABCTX_AM, FABCTX_RMA, FABCTX_RMA | FABCTX_ATOMIC};
    uint64_t features = 0;
    for (size_t i = 0; i < FCX_COUNT(sets); i++) {
        struct fcx_fabric_config config = {.provider = provider, .nic = nic, .features = sets[i]};
        struct fi_info *info = find_with(services, &config, (struct wishes){0});
        features |= info ? sets[i] : 0;
        fi_freeinfo(info);
    }
    return features;
}

static void visit_nic(const struct fcx_services *services, const char *provider,
                      struct fi_info *info, fabctx_provider_visitor *visit, void *arg)
{
    struct ofi_fabric fabric = {0};
    char modes[NAMES_MAX] = "";
    fcx_ofi_describe(&fabric, services, info);
    name_modes(info, modes);
    visit(arg, &(struct fabctx_provider_info){
                   .name = provider,
                   .stack = fabric.base.provider,
                   .nic = fabric.base.nic,
                   .version = fabric.base.version,
                   .medium = fabric.base.medium,
                   .modes = modes,
                   .features = features_of(services, provider, fabric.base.nic),
                   .tag_mask = UINT64_MAX >> (64 - fabric.base.tag_bits),
                   .max_message = fcx_ofi_max_arrival(&fabric),
                   .max_inject = fcx_ofi_max_inject(&fabric),
               });
}

static void visit_provider(const struct fcx_services *services, const char *provider,
                           fabctx_provider_visitor *visit, void *arg)
{
    char nics[NAMES_MAX] = "";
    struct fi_info *list = query(provider, 0, (struct wishes){0});
    for (const struct fi_info *info = list; info; info = info->next) {
        const char *nic = nic_of(info);
        if (cost_of(info, provider) >= 0 && add_name(nics, nic, strlen(nic)))
            visit_nic(services, provider, best_of(services, list, provider, nic), visit, arg);
    }
    fi_freeinfo(list);
    if (!*nics) {
        explain_missing(services, provider);
        visit(arg,
              &(struct fabctx_provider_info){.name = provider, .missing = fabctx_last_error()});
    }
}

int fcx_ofi_list(const struct fcx_services *services, const char *provider,
                 fabctx_provider_visitor *visit, void *arg)
{
    char names[NAMES_MAX] = "", *rest = NULL;
    prepare(services);
    if (provider) {
        visit_provider(services, provider, visit, arg);
        return 0;
    }
    for (size_t i = 0; i < FCX_COUNT(expected); i++)
        add_name(names, expected[i], strlen(expected[i]));
    name_providers(names);
    for (char *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest))
        visit_provider(services, name, visit, arg);
    return 0;
}
