/* A libfabric provider that stands in for hardware. It bears the name PROVIDER, and is tcp on the
 * loopback interface underneath. libfabric loads it if FI_PROVIDER_PATH names tests/scripted in the
 * build folder, and lists it if it has a script, such as SCRIPT_opx='nics=hfi1_0,hfi1_1
 * fail=fi_domain'.
 *
 *   nics=A,B         its domains
 *   fail=CALL        fi_fabric, fi_domain, fi_endpoint or fi_enable gives -FI_ENODEV
 *   local=offered    it demands FI_MR_LOCAL if the hints offer it, as verbs and efa do
 *   local=always     it demands FI_MR_LOCAL
 *   tags=48          its tags have 48 bits, as those of cxi
 *   hmem=reuses      it takes the simulated GPU's memory, and like opx answers a part of its last
 *                    such registration with the whole
 *
 * Like verbs, it registers no read-only memory. Like opx, it reads FI_OPX_UUID in fi_domain and
 * FI_OPX_HFI_SELECT in fi_enable, and it leaves what it saw in SEEN_UUID and SEEN_HFI_SELECT. */
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define VALUE_MAX 128

/* The value that the script gives `key`, which includes its equals sign; or an empty text. */
static char *setting(const char *key, char value[VALUE_MAX])
{
    const char *script = getenv("SCRIPT_" PROVIDER), *at = script ? strstr(script, key) : NULL;
    at = at ? at + strlen(key) : "";
    snprintf(value, VALUE_MAX, "%.*s", (int)strcspn(at, " "), at);
    return value;
}

static bool is_set(const char *key, const char *wanted)
{
    char value[VALUE_MAX];
    return strcmp(setting(key, value), wanted) == 0;
}

static void note(const char *name, const char *variable)
{
    const char *value = getenv(variable);
    setenv(name, value ? value : "", 1);
}

static void replace_name(char **name, const char *text)
{
    free(*name);
    *name = text ? strdup(text) : NULL;
}

/* ---- tcp's objects, with some of their calls replaced ---- */

/* What tcp's latest entry had. */
static char stack[VALUE_MAX];
static uint32_t api_version;

/* A later libfabric's tables are longer than our headers say. */
#define TABLE(type, name)                                                                          \
    static const struct type *real_##name;                                                         \
    static union {                                                                                 \
        struct type ops;                                                                           \
        char room[512];                                                                            \
    } name

TABLE(fi_ops_fabric, fabric_table);
TABLE(fi_ops_domain, domain_table);
TABLE(fi_ops_mr, mr_table);
TABLE(fi_ops, ep_table);

#define TAKE_OVER(slot, name)                                                                      \
    (real_##name = (slot), memcpy(&(name), real_##name, real_##name->size), (slot) = &(name).ops)

static struct fi_info *as_tcp(const struct fi_info *info)
{
    struct fi_info *copy = fi_dupinfo(info);
    if (!copy)
        abort();
    replace_name(&copy->fabric_attr->prov_name, stack);
    copy->fabric_attr->prov_version = 0;
    replace_name(&copy->domain_attr->name, "lo");
    copy->domain_attr->mr_mode &= ~FI_MR_LOCAL;
    copy->caps &= ~FI_HMEM;
    return copy;
}

static int control_endpoint(struct fid *fid, int command, void *arg)
{
    if (command == FI_ENABLE) {
        note("SEEN_HFI_SELECT", "FI_OPX_HFI_SELECT");
        if (is_set("fail=", "fi_enable"))
            return -FI_ENODEV;
    }
    return real_ep_table->control(fid, command, arg);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    if (is_set("fail=", "fi_endpoint"))
        return -FI_ENODEV;
    struct fi_info *inner = as_tcp(info);
    int result = real_domain_table->endpoint(domain, inner, ep, context);
    fi_freeinfo(inner);
    if (!result) {
        TAKE_OVER((*ep)->fid.ops, ep_table);
        ep_table.ops.control = control_endpoint;
    }
    return result;
}

static bool is_writable(const void *address)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char *line = NULL, *rest;
    size_t room = 0;
    bool writable = false;
    while (maps && getline(&line, &room, maps) > 0) {
        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (start <= (uintptr_t)address && (uintptr_t)address < end)
            writable = strncmp(rest, " rw", strlen(" rw")) == 0;
    }
    free(line);
    if (maps)
        fclose(maps);
    return writable;
}

/* tests/device_sim/control.h explains the variable. */
static int register_gpu_memory(struct fid *fid, struct fi_mr_attr attr, uint64_t flags,
                               struct fid_mr **mr)
{
    static char *base;
    static size_t len;
    char *start = attr.mr_iov->iov_base, *window = getenv("FABCTX_STRICT_DEVICE");
    if (!base || start < base || start + attr.mr_iov->iov_len > base + len) {
        base = start;
        len = attr.mr_iov->iov_len;
    }
    if (!window)
        return -FI_EINVAL;
    uintptr_t distance = strtoull(strchr(strchr(window, ':') + 1, ':') + 1, NULL, 0);
    attr.mr_iov = &(struct iovec){base + distance, len};
    attr.iface = FI_HMEM_SYSTEM;
    return real_mr_table->regattr(fid, &attr, flags, mr);
}

static int register_memory(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                           struct fid_mr **mr)
{
    if (attr->iface == FI_HMEM_CUDA)
        return register_gpu_memory(fid, *attr, flags, mr);
    return is_writable(attr->mr_iov->iov_base) ? real_mr_table->regattr(fid, attr, flags, mr)
                                               : -FI_EFAULT;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    note("SEEN_UUID", "FI_OPX_UUID");
    if (is_set("fail=", "fi_domain"))
        return -FI_ENODEV;
    struct fi_info *inner = as_tcp(info);
    int result = real_fabric_table->domain(fabric, inner, domain, context);
    fi_freeinfo(inner);
    if (!result) {
        TAKE_OVER((*domain)->ops, domain_table);
        TAKE_OVER((*domain)->mr, mr_table);
        domain_table.ops.endpoint = open_endpoint;
        mr_table.ops.regattr = register_memory;
    }
    return result;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    if (is_set("fail=", "fi_fabric"))
        return -FI_ENODEV;
    struct fi_fabric_attr inner = *attr;
    inner.prov_name = stack;
    inner.prov_version = 0;
    inner.api_version = api_version;
    int result = fi_fabric(&inner, fabric, context);
    if (!result) {
        TAKE_OVER((*fabric)->ops, fabric_table);
        fabric_table.ops.domain = open_domain;
    }
    return result;
}

/* ---- Listing ---- */

static struct fi_info *find_tcp(uint32_t version, const struct fi_info *hints)
{
    struct fi_info *inner = fi_dupinfo(hints), *list = NULL, *found = NULL;
    if (!inner)
        abort();
    replace_name(&inner->fabric_attr->prov_name, "tcp");
    inner->domain_attr->mr_mode &= ~FI_MR_LOCAL;
    if (is_set("hmem=", "reuses"))
        inner->caps &= ~FI_HMEM;
    if (fi_getinfo(version, NULL, NULL, 0, inner, &list) != 0)
        list = NULL;
    for (const struct fi_info *info = list; info && !found; info = info->next)
        if (strcmp(info->domain_attr->name, "lo") == 0)
            found = fi_dupinfo(info);
    fi_freeinfo(list);
    fi_freeinfo(inner);
    return found;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **list)
{
    (void)flags;
    char nics[VALUE_MAX], *rest = setting("nics=", nics);
    if (!*nics || node || service || !hints || !hints->ep_attr || !hints->domain_attr ||
        hints->ep_attr->type != FI_EP_RDM)
        return -FI_ENODATA;
    bool offered = hints->domain_attr->mr_mode & FI_MR_LOCAL, always = is_set("local=", "always");
    struct fi_info *tcp = always && !offered ? NULL : find_tcp(version, hints);
    if (!tcp)
        return -FI_ENODATA;
    snprintf(stack, sizeof(stack), "%s", tcp->fabric_attr->prov_name);
    api_version = version;
    /* libfabric fills in the name. */
    replace_name(&tcp->fabric_attr->prov_name, NULL);
    if (always || (offered && is_set("local=", "offered")))
        tcp->domain_attr->mr_mode |= FI_MR_LOCAL;
    tcp->caps |= hints->caps & FI_HMEM;
    if (is_set("tags=", "48"))
        tcp->ep_attr->mem_tag_format = UINT64_C(0x0000aaaaaaaaaaaa);
    for (const char *nic; (nic = strsep(&rest, ",")); list = &(*list)->next) {
        replace_name(&tcp->domain_attr->name, nic);
        *list = fi_dupinfo(tcp);
        if (!*list)
            abort();
    }
    fi_freeinfo(tcp);
    return 0;
}

static void clean_up(void)
{
}

FI_EXT_INI
{
    /* Of two providers with one name, libfabric keeps the later version. */
    static struct fi_provider provider = {.version = FI_VERSION(UINT16_MAX / 2, 0),
                                          .name = PROVIDER,
                                          .getinfo = get_info,
                                          .fabric = open_fabric,
                                          .cleanup = clean_up};
    provider.fi_version = fi_version();
    return &provider;
}
