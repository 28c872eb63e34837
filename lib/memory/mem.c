/* The public calls on a registration. */
#include "memory/mem.h"

#include "core/error.h"
#include "core/options.h"
#include "memory/key.h"
#include "memory/staged.h"

#include <endian.h>
#include <string.h>

static struct fabctx_domain *domain_of(const struct fabctx_mem *mem)
{
    return fabctx_container_of(mem->cache, struct fabctx_domain, cache);
}

/* Where the handle's range starts in the provider's registration. */
static size_t offset_of(const struct fabctx_mem *mem)
{
    return (uintptr_t)mem->addr - mem->entry->range.start;
}

/* Whether the cached entry spans more mapped GPU segments than the handle does. Unmapping one of
 * the others would then invalidate a handle whose own memory is intact. */
static bool entry_spans_other_segments(const struct fabctx_mem *mem)
{
    struct fcx_memory own;
    return mem->on_device && mem->entry->memory.segmented &&
           mem->len != fcx_entry_len(mem->entry) &&
           mem->cache->device->classify(mem->addr, mem->len, &own) == 0 &&
           own.size != mem->entry->memory.size;
}

int fabctx_mem_register(struct fabctx_domain *domain, void *addr, size_t len, unsigned access,
                        struct fabctx_mem **registered)
{
    if (!domain || !addr || !registered)
        return fcx_fail_null(__func__, !domain ? "the domain"
                                       : addr  ? "the result"
                                               : "the address");
    *registered = NULL;
    if (access & ~(unsigned)(FCX_MEM_REMOTE | FABCTX_MEM_UNCACHED))
        return fcx_fail(-EINVAL, "%s: access 0x%x is unknown; use FABCTX_MEM_* flags", __func__,
                        access);
    if (access & FCX_MEM_REMOTE && !(domain->features & FABCTX_RMA))
        return fcx_fail(-EOPNOTSUPP,
                        "%s: remote access needs FABCTX_RMA; add it to the features at open",
                        __func__);
    int status = fcx_cache_acquire(&domain->cache, addr, len, access, registered);
    if (status || fcx_likely(!entry_spans_other_segments(*registered)))
        return status;
    fabctx_mem_release(*registered);
    *registered = NULL;
    status = fcx_cache_acquire(&domain->cache, addr, len, access | FABCTX_MEM_UNCACHED, registered);
    /* FABCTX_MEM_UNCACHED would make its key revocable, which the caller did not ask for. */
    if (!status)
        (*registered)->access = access;
    return status;
}

void fcx_mem_drop(struct fabctx_mem *mem)
{
    struct fabctx_domain *domain = domain_of(mem);
    if (fcx_cache_drop(mem))
        fcx_domain_destroy(domain);
}

void fabctx_mem_release(struct fabctx_mem *mem)
{
    if (!mem || mem->released)
        return;
    struct fabctx_domain *domain = domain_of(mem);
    if (fcx_unlikely(mem->staging_id))
        fcx_staged_remove(mem);
    if (fcx_cache_release(mem))
        fcx_domain_destroy(domain);
}

void *fabctx_mem_desc(const struct fabctx_mem *mem)
{
    return mem && mem->mr ? mem->mr->desc : NULL;
}

static int check_handle(const char *call, const struct fabctx_mem *mem)
{
    return mem ? fcx_mem_check(domain_of(mem), mem, mem->addr, mem->len)
               : fcx_fail_null(call, "the registration");
}

int fabctx_mem_query(const struct fabctx_mem *mem, struct fabctx_mem_info *info)
{
    int status = check_handle(__func__, mem);
    if (status)
        return status;
    const struct fcx_cache_entry *entry = mem->entry;
    struct fabctx_mem_info ours = {.offset = offset_of(mem),
                                   .gpu = mem->on_device ? entry->memory.gpu : -1,
                                   .path = !mem->mr           ? FABCTX_MEM_STAGED
                                           : entry->by_dmabuf ? FABCTX_MEM_BY_DMABUF
                                                              : FABCTX_MEM_BY_ADDRESS};
    return fcx_options_write("fabctx_mem_info", info, &ours, sizeof(ours));
}

int fabctx_mem_acquire(struct fabctx_mem *mem)
{
    int status = check_handle(__func__, mem);
    if (status)
        return status;
    if (mem->on_device && mem->mr)
        return mem->cache->device->flush_writes(mem->entry->memory.gpu);
    return 0;
}

/* Lets peers find out that the registration has been released. `native` is room for `key`. */
static int make_revocable(const struct fabctx_mem *mem, struct fcx_key *key,
                          uint8_t native[FCX_NATIVE_KEY_MAX])
{
    struct fcx_cache *cache = mem->cache;
    key->access |= FABCTX_MEM_UNCACHED;
    key->guard_native = native;
    int status = fcx_guard_take(&cache->guards, cache->fabric, &mem->entry->guard);
    if (status)
        return status;
    const struct fcx_guard *guard = mem->entry->guard;
    const struct fcx_mr *page = fcx_guard_locate(guard, &key->guard_offset);
    int len = cache->fabric->ops->key_export(cache->fabric, page, native);
    if (len < 0)
        return len;
    /* A key with no room for its guard is still of use. */
    if (key->native_len + (size_t)len <= FCX_KEY_NATIVE_ROOM) {
        key->guard_value = le64toh(guard->value);
        key->guard_native_len = (size_t)len;
    }
    return 0;
}

int fabctx_mem_export(const struct fabctx_mem *mem, void *out, size_t *len)
{
    int status = check_handle(__func__, mem);
    if (status)
        return status;
    if (!(mem->access & FCX_MEM_REMOTE))
        return fcx_fail(-EACCES,
                        "%s: no peer may reach this memory; register it with FABCTX_MEM_REMOTE_*",
                        __func__);
    struct fcx_fabric *fabric = mem->cache->fabric;
    uint8_t native[FCX_NATIVE_KEY_MAX], guard_native[FCX_NATIVE_KEY_MAX], bytes[FABCTX_KEY_MAX];
    bool is_native = fcx_mem_is_one_sided(mem);
    int native_len = is_native ? fabric->ops->key_export(fabric, mem->mr, native) : 0;
    if (native_len < 0)
        return native_len;
    /* Even host memory needs staging, if the initiator's buffer is on a GPU. */
    status = domain_of(mem)->features & FABCTX_DEVICE && mem->cache->can_stage
                 ? fcx_staged_add((struct fabctx_mem *)mem)
                 : 0;
    if (status)
        return status;
    struct fcx_key key = {.domain_id = domain_of(mem)->id,
                          .access = (mem->access & FCX_MEM_REMOTE) |
                                    (is_native ? 0 : FCX_KEY_STAGED_ONLY),
                          .addr = (uintptr_t)mem->addr,
                          .len = mem->len,
                          .offset = offset_of(mem),
                          .region_id = is_native ? mem->mr->region_id : 0,
                          .staging_id = mem->staging_id,
                          .native = native,
                          .native_len = (size_t)native_len};
    memcpy(key.wire, fabric->wire, sizeof(key.wire));
    /* An adopted domain's endpoints may not allow the read of a guard. */
    if (mem->access & FABCTX_MEM_UNCACHED && key.domain_id && is_native)
        status = make_revocable(mem, &key, guard_native);
    return status ? status : fcx_copy_out("key", out, len, bytes, fcx_key_encode(&key, bytes));
}
