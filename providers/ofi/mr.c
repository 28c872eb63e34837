/* Registration under each of the mr_mode bits, and the provider's part of a key. */
#include "ofi.h"

#include "adopt.h"
#include "psm.h"

#include <fabctx/mem.h>

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* On an adopted domain, a key that we choose may be one of the caller's. */
#define KEY_ATTEMPTS 1024

/* FI_MR_DMABUF and struct fi_mr_dmabuf, which headers before 1.20 lack. */
#define BY_DMABUF (UINT64_C(1) << 40)
struct dmabuf {
    int fd;
    uint64_t offset;
    size_t len;
    void *base_addr;
};

#ifdef FI_MR_DMABUF
_Static_assert(BY_DMABUF == FI_MR_DMABUF && sizeof(struct dmabuf) == sizeof(struct fi_mr_dmabuf),
               "libfabric's layout");
#endif

/* The provider's part of an exported key. All fields are little-endian. */
struct wire_key {
    uint64_t key, base, flush_address, flush_key;
    /* Present only if the key will leave a tombstone. A peer of release 1.0.0 checks no guard, and
     * would take the tombstone for the memory. It reads only `key`, which ends with the release. */
    uint64_t guarded_key;
};

static int mr_mode(const struct ofi_fabric *fabric)
{
    return fabric->info->domain_attr->mr_mode;
}

/* Our keys start a quarter of the way up their range, away from the small ones that the owner of an
 * adopted domain may use. */
static uint64_t choose_key(struct ofi_fabric *fabric)
{
    size_t size = fabric->info->domain_attr->mr_key_size;
    uint64_t mask = size && size < sizeof(mask) ? (UINT64_C(1) << CHAR_BIT * size) - 1 : UINT64_MAX;
    pthread_mutex_lock(&fabric->mutex);
    uint64_t key = (mask / 4 + fabric->next_key++) & mask;
    pthread_mutex_unlock(&fabric->mutex);
    return key;
}

static uint64_t access_of(const struct ofi_fabric *fabric, unsigned access)
{
    uint64_t local =
        FI_SEND | FI_RECV | (fabric->info->caps & (FI_RMA | FI_ATOMIC) ? FI_READ | FI_WRITE : 0);
    return local | (access & FABCTX_MEM_REMOTE_READ ? FI_REMOTE_READ : 0) |
           (access & FABCTX_MEM_REMOTE_WRITE ? FI_REMOTE_WRITE : 0);
}

static int register_fid(struct ofi_fabric *fabric, const struct fcx_region *region,
                        struct fid_mr **fid)
{
    struct iovec range = {region->addr, region->len};
    struct dmabuf dmabuf = {.fd = region->dmabuf_fd,
                            .offset = region->dmabuf_offset,
                            .len = region->len,
                            .base_addr = (char *)region->addr - region->dmabuf_offset};
    bool by_dmabuf = region->on_device && region->dmabuf_fd >= 0;
    /* The running libfabric may be later than our headers, and read a longer struct. */
    struct {
        struct fi_mr_attr attr;
        char room[128];
    } padded;
    struct fi_mr_attr *attr = &padded.attr;
    memset(&padded, 0, sizeof(padded));
    attr->mr_iov = by_dmabuf ? (const struct iovec *)&dmabuf : &range;
    attr->iov_count = 1;
    attr->access = access_of(fabric, region->access);
    if (region->on_device && !fabric->base.detects_device_memory) {
        attr->iface = FI_HMEM_CUDA;
        attr->device.cuda = region->memory->gpu;
    }

    int result = -FI_ENOKEY;
    for (int attempt = 0; result == -FI_ENOKEY && attempt < KEY_ATTEMPTS; attempt++) {
        attr->requested_key = mr_mode(fabric) & FI_MR_PROV_KEY ? 0 : choose_key(fabric);
        result = fi_mr_regattr(fabric->domain, attr, by_dmabuf ? BY_DMABUF : 0, fid);
    }
    if (result == -FI_ENOSYS && region->on_device)
        return fcx_services.fail(-EOPNOTSUPP,
                                 "%s of %s cannot register GPU memory; use a libfabric that was "
                                 "built with CUDA, and let it find libcudart and libnvidia-ml",
                                 fabric->base.provider, fabric->base.version);
    if (result)
        return fcx_ofi_fail(fabric, "fi_mr_regattr", result);
    if (!fabric->base.mr_on_endpoint)
        return 0;
    result = fi_mr_bind(*fid, &fabric->bound_ep->fid, 0);
    if (!result)
        result = fi_mr_enable(*fid);
    if (result) {
        fi_close(&(*fid)->fid);
        return fcx_ofi_fail(fabric, "binding a registration to its endpoint", result);
    }
    return 0;
}

/* Not on an adopted domain: its peers check no guard, and must get the provider's own error. */
static bool leaves_tombstone(const struct ofi_fabric *fabric, const struct fcx_region *region)
{
    return region->revocable && !region->on_device && fabric->fabric &&
           !(mr_mode(fabric) &
             (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_ENDPOINT));
}

/* Makes the region what the provider is to be asked for. */
static int fit_region(const struct ofi_fabric *fabric, struct fcx_region *region)
{
    if (fabric->base.detects_device_memory)
        return fcx_psm.check_region(region);
    if (!region->on_device || !(fabric->quirks & FCX_QUIRK_REUSES_GPU_REGISTRATIONS))
        return 0;
    /* Nothing larger can cover a whole allocation, but a longer run of segments can cover one. */
    if (!region->memory->ipc && region->access)
        return fcx_services.fail(-EOPNOTSUPP,
                                 "%s can give peers access to GPU memory only from cudaMalloc",
                                 fabric->base.provider);
    region->addr = region->memory->base;
    region->len = region->memory->size;
    return 0;
}

int fcx_ofi_register(struct fcx_fabric *base, const struct fcx_region *region,
                     struct fcx_mr **registered)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    if (base->mr_on_endpoint && !fabric->bound_ep)
        return fcx_services.fail(-EINVAL,
                                 "%s binds registrations to an endpoint, and this domain has none; "
                                 "on an adopted domain, call fabctx_domain_bind first",
                                 base->provider);
    struct fcx_region fitted = *region;
    int status = fit_region(fabric, &fitted);
    if (status)
        return status;
    struct ofi_mr *mr = malloc(sizeof(*mr));
    if (!mr)
        return fcx_services.fail(-ENOMEM, "out of memory for a registration");
    status = register_fid(fabric, &fitted, &mr->fid);
    if (status) {
        free(mr);
        return status;
    }
    mr->base = (struct fcx_mr){.desc = fi_mr_desc(mr->fid)};
    mr->addr = region->addr;
    mr->offset = (size_t)((char *)region->addr - (char *)fitted.addr);
    mr->len = region->len;
    mr->access = region->access;
    mr->leaves_tombstone = leaves_tombstone(fabric, region);
    mr->guarded = NULL;
    pthread_mutex_lock(&fabric->mutex);
    fcx_list_append(&fabric->registrations, &mr->link);
    pthread_mutex_unlock(&fabric->mutex);
    *registered = &mr->base;
    return 0;
}

void fcx_ofi_deregister(struct fcx_fabric *base, struct fcx_mr *registered)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ofi_mr *mr = (struct ofi_mr *)registered;
    pthread_mutex_lock(&fabric->mutex);
    fcx_list_remove(&mr->link);
    if (mr->guarded)
        fcx_ofi_leave_tombstone(fabric, mr, access_of(fabric, mr->access));
    pthread_mutex_unlock(&fabric->mutex);
    if (mr->fid)
        fi_close(&mr->fid->fid);
    free(mr);
}

struct fid_mr *fcx_ofi_mr_fid(const struct fcx_mr *mr)
{
    return ((const struct ofi_mr *)mr)->fid;
}

void fcx_ofi_revoke_all(struct ofi_fabric *fabric)
{
    pthread_mutex_lock(&fabric->mutex);
    FCX_FOR_EACH (link, &fabric->registrations) {
        struct ofi_mr *mr = fabctx_container_of(link, struct ofi_mr, link);
        if (mr->fid)
            fi_close(&mr->fid->fid);
        mr->fid = NULL;
    }
    fabric->bound_ep = NULL;
    pthread_mutex_unlock(&fabric->mutex);
}

static int register_once(struct ofi_fabric *fabric, struct ofi_mr **mr, void *addr, size_t len,
                         unsigned access)
{
    struct fcx_mr *registered = NULL;
    if (*mr)
        return 0;
    struct fcx_region region = {.addr = addr, .len = len, .access = access, .dmabuf_fd = -1};
    int status = fcx_ofi_register(&fabric->base, &region, &registered);
    *mr = (struct ofi_mr *)registered;
    return status;
}

int fcx_ofi_register_own(struct ofi_fabric *fabric)
{
    int status = 0;
    if (fabric->base.local_mr && fabric->spill.iov_len)
        status = register_once(fabric, &fabric->spill_mr, fabric->spill.iov_base,
                               fabric->spill.iov_len, 0);
    if (!status && fabric->info->caps & FI_RMA)
        status = register_once(fabric, &fabric->flush_mr, fabric->flush_words,
                               sizeof(fabric->flush_words), FABCTX_MEM_REMOTE_READ);
    return status;
}

static uint64_t base_of(const struct ofi_fabric *fabric, const struct ofi_mr *mr)
{
    return mr_mode(fabric) & FI_MR_VIRT_ADDR ? (uintptr_t)mr->addr : mr->offset;
}

/* Makes `mr->guarded` at the first export. NULL if the provider has no room for it; the first key
 * then serves all peers. */
static struct fid_mr *guarded_fid(struct ofi_fabric *fabric, struct ofi_mr *mr)
{
    struct fcx_region region = {
        .addr = mr->addr, .len = mr->len, .access = mr->access, .dmabuf_fd = -1};
    struct fid_mr *fresh = NULL;
    pthread_mutex_lock(&fabric->mutex);
    struct fid_mr *fid = mr->guarded;
    pthread_mutex_unlock(&fabric->mutex);
    if (fid || register_fid(fabric, &region, &fresh))
        return fid;
    /* Another thread may be exporting it too. */
    pthread_mutex_lock(&fabric->mutex);
    fid = mr->guarded = mr->guarded ? mr->guarded : fresh;
    pthread_mutex_unlock(&fabric->mutex);
    if (fid != fresh)
        fi_close(&fresh->fid);
    return fid;
}

int fcx_ofi_key_export(struct fcx_fabric *base, const struct fcx_mr *registered, void *out)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ofi_mr *mr = (struct ofi_mr *)registered;
    const struct ofi_mr *flush = fabric->flush_mr;
    if (!mr->fid)
        return fcx_services.fail(-ESHUTDOWN, "the registration ended with its endpoint");
    struct fid_mr *guarded = mr->leaves_tombstone ? guarded_fid(fabric, mr) : NULL;
    struct wire_key key = {
        .key = htole64(fi_mr_key(mr->fid)),
        .base = htole64(base_of(fabric, mr)),
        .flush_address = htole64(flush ? base_of(fabric, flush) : OFI_NO_FLUSH_WORD),
        .flush_key = htole64(flush ? fi_mr_key(flush->fid) : 0),
        .guarded_key = htole64(guarded ? fi_mr_key(guarded) : 0),
    };
    size_t len = guarded ? sizeof(key) : offsetof(struct wire_key, guarded_key);
    memcpy(out, &key, len);
    return (int)len;
}

int fcx_ofi_key_import(struct fcx_transport *transport, uint64_t handle, const void *bytes,
                       size_t len, uint64_t offset, struct fcx_rkey *rkey)
{
    struct wire_key key;
    (void)transport;
    bool guarded = len >= sizeof(key);
    if (len < offsetof(struct wire_key, guarded_key))
        return fcx_services.fail(-EINVAL, "the key is not one of libfabric's");
    memcpy(&key, bytes, guarded ? sizeof(key) : len);
    *rkey = (struct fcx_rkey){
        .handle = handle,
        .base = le64toh(key.base) + offset,
        .key = le64toh(guarded ? key.guarded_key : key.key),
        .extra = {[OFI_FLUSH_ADDRESS] = le64toh(key.flush_address),
                  [OFI_FLUSH_KEY] = le64toh(key.flush_key)},
    };
    return 0;
}
