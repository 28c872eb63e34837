/* Asking libfabric for its entries, and ranking them. */
#include "select.h"

#include "opx.h"
#include "psm.h"
#include "tcp.h"

#include <fabctx/cq.h>

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define NO_SAVED_LIMIT "1073741824"

static void set_environment(void)
{
    /* By default tcp and net stop reading from a peer once 64 of its messages are unmatched. */
    fcx_services.set_variable("FI_TCP_MAX_SAVED", NO_SAVED_LIMIT, false);
    fcx_services.set_variable("FI_NET_MAX_SAVED", NO_SAVED_LIMIT, false);
    /* By default they complete sends into a buffer of their own, which a close throws away. */
    fcx_services.set_variable("FI_TCP_STAGING_SBUF_SIZE", "0", false);
    fcx_services.set_variable("FI_NET_STAGING_SBUF_SIZE", "0", false);
}

/* All providers read their variables once, at the process's first fi_getinfo. */
void fcx_ofi_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_environment);
    fcx_psm.set_defaults();
}

static uint32_t api_version(uint64_t caps)
{
    uint32_t built = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), running = fi_version();
    /* dma-buf needs a later interface than our headers may have. That is safe, because mr.c and
     * struct ofi_error_entry leave room for what its structs have gained. */
    if (caps & FI_HMEM && built < OFI_DMABUF_VERSION)
        built = OFI_DMABUF_VERSION;
    return built < running ? built : running;
}

struct fi_info *fcx_ofi_query(const char *provider, uint64_t features,
                              struct ofi_optional_caps optional)
{
    struct fi_info *hints = fi_allocinfo(), *found = NULL;
    if (!hints)
        return NULL;
    fabctx_hints(hints);
    hints->caps =
        FI_TAGGED | FI_SEND | FI_RECV | optional.caps | (features & FABCTX_AM ? FI_MSG : 0) |
        (features & FABCTX_ATOMIC ? FI_ATOMIC : 0) |
        (features & FABCTX_RMA ? FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE
                               : 0);
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | optional.order;
    hints->domain_attr->threading = features & FABCTX_THREADS ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
    hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->av_type = FI_AV_TABLE;
    hints->domain_attr->mr_mode = OFI_MR_MODES | (optional.caps & FI_HMEM ? FI_MR_HMEM : 0);
    if (optional.no_local_mr)
        hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
    /* The name is borrowed, and taken back before the hints are freed. */
    hints->fabric_attr->prov_name = (char *)provider;
    if (fi_getinfo(api_version(optional.caps), NULL, NULL, 0, hints, &found) != 0)
        found = NULL;
    hints->fabric_attr->prov_name = NULL;
    fi_freeinfo(hints);
    return found;
}

/* How well an entry's stack fits the name that the user gave, the best first. */
enum fit {
    FIT_EXACT,
    FIT_LAYERED, /* the provider under a utility provider, such as rxm */
    FIT_LAST_RESORT,
    FIT_NONE
};

static enum fit fit_of(const struct fi_info *info, const char *provider)
{
    const char *stack = info->fabric_attr->prov_name;
    if (strcasecmp(stack, provider) == 0)
        return FIT_EXACT;
    if (strchr(provider, ';') || fcx_stack_has(stack, "ofi_mrail"))
        return FIT_NONE;
    /* rxd makes datagrams reliable in software. Only udp has nothing better. */
    if (fcx_stack_has(stack, "ofi_rxd"))
        return strcmp(provider, "udp") == 0 ? FIT_LAST_RESORT : FIT_NONE;
    return FIT_LAYERED;
}

bool fcx_ofi_stands_for(const struct fi_info *info, const char *provider)
{
    return fit_of(info, provider) != FIT_NONE;
}

const char *fcx_ofi_nic_of(const struct fi_info *info)
{
    return fcx_ofi_psm_is_any_unit(info) ? "any" : info->domain_attr->name;
}

static bool on_nic(const struct fi_info *info, const char *nic)
{
    if (!nic || strcasecmp(fcx_ofi_nic_of(info), nic) == 0)
        return true;
    /* The NIC "lo" asks that traffic stay on this host, as that of these providers always does. */
    const char *stack = info->fabric_attr->prov_name;
    return strcasecmp(nic, "lo") == 0 &&
           (fcx_stack_has(stack, "shm") || fcx_ofi_psm_is_host_only(info));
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
        LINK_LOCAL_NET = 169 << 8 | 254 /* 169.254.0.0/16 */
    };
    if (info->addr_format == FI_SOCKADDR_IN && info->src_addr) {
        uint32_t ip = ntohl(((const struct sockaddr_in *)info->src_addr)->sin_addr.s_addr);
        if (ip >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
            return SCOPE_HOST;
        return ip >> IN_CLASSB_NSHIFT == LINK_LOCAL_NET ? SCOPE_LINK_IPV4 : SCOPE_ROUTABLE;
    }
    if (info->addr_format == FI_SOCKADDR_IN6 && info->src_addr) {
        const struct in6_addr *ip = &((const struct sockaddr_in6 *)info->src_addr)->sin6_addr;
        if (IN6_IS_ADDR_LOOPBACK(ip))
            return SCOPE_HOST;
        return IN6_IS_ADDR_LINKLOCAL(ip) ? SCOPE_LINK_IPV6 : SCOPE_ROUTABLE;
    }
    return SCOPE_NOT_IP;
}

/* libfabric sorts addresses by link speed, family and value, so it may put first one that other
 * hosts cannot reach. Between entries of equal fit and scope, its order stands. */
static bool is_better(const struct fi_info *info, const struct fi_info *best, const char *provider)
{
    enum fit fit = fit_of(info, provider), best_fit = fit_of(best, provider);
    if (fit != best_fit)
        return fit < best_fit;
    return scope_of(info) != SCOPE_NOT_IP && scope_of(info) < scope_of(best);
}

struct fi_info *fcx_ofi_best_of(struct fi_info *list, const char *provider, const char *nic)
{
    struct fi_info *best = NULL;
    for (struct fi_info *info = list; info; info = info->next)
        if (fcx_ofi_stands_for(info, provider) && on_nic(info, nic) &&
            (!best || is_better(info, best, provider)))
            best = info;
    return best;
}

/* Entries without ports stay, so that the user is told that they have none. */
static struct fi_info *keep_listening(struct fi_info *list, const union fcx_socket_address *listen)
{
    for (struct fi_info **place = &list, *info; (info = *place);) {
        if (!(fcx_quirks_of(info) & FCX_QUIRK_KERNEL_TCP) || fcx_ofi_tcp_can_listen(info, listen)) {
            place = &info->next;
            continue;
        }
        *place = info->next;
        info->next = NULL;
        fi_freeinfo(info);
    }
    return list;
}

struct fi_info *fcx_ofi_find_with(const struct fcx_fabric_config *config,
                                  struct ofi_optional_caps optional)
{
    struct fi_info *list = fcx_ofi_query(config->provider, config->features, optional);
    if (config->listen.any.sa_family)
        list = keep_listening(list, &config->listen);
    bool any_nic = !config->nic || (strcasecmp(config->nic, OFI_OPX_ANY_NIC) == 0 &&
                                    fcx_stack_has(config->provider, "opx"));
    struct fi_info *best = fcx_ofi_best_of(list, config->provider, any_nic ? NULL : config->nic);
    best = best ? fi_dupinfo(best) : NULL;
    if (best && any_nic)
        fcx_ofi_opx_name_any(best, list);
    fi_freeinfo(list);
    return best;
}
