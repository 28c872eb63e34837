#include "memory/mem.h"

#include "core/error.h"
#include "core/options.h"
#include "memory/key.h"

#include <stdlib.h>
#include <string.h>

#define REMOTE_ACCESS (FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE)

int fabctx_mem_register(struct fabctx_domain *domain, void *addr, size_t len, unsigned access,
                        struct fabctx_mem **registered)
{
    if (!domain || !addr || !registered)
        return fcx_fail_null(__func__, !domain ? "the domain"
                                       : addr  ? "the result"
                                               : "the address");
    if (!len || len > UINTPTR_MAX - (uintptr_t)addr)
        return fcx_fail(-EINVAL, "%s: %zu bytes at %p are no range of memory", __func__, len, addr);
    if (access & ~(unsigned)(REMOTE_ACCESS | FABCTX_MEM_UNCACHED))
        return fcx_fail(-EINVAL, "%s: access 0x%x is unknown; use FABCTX_MEM_* flags", __func__,
                        access);
    if (access & REMOTE_ACCESS && !(domain->features & FABCTX_RMA))
        return fcx_fail(-EOPNOTSUPP,
                        "%s: remote access needs FABCTX_RMA; add it to the features at open",
                        __func__);

    struct fabctx_mem *mem = malloc(sizeof(*mem));
    if (!mem)
        return fcx_fail_memory("a registration");
    *mem = (struct fabctx_mem){
        .domain = domain, .addr = addr, .len = len, .access = access & REMOTE_ACCESS};
    atomic_init(&mem->references, 1);
    struct fcx_region region = {.addr = addr, .len = len, .access = mem->access, .dmabuf_fd = -1};
    int status = domain->fabric->ops->mem_register(domain->fabric, &region, &mem->mr);
    if (status) {
        free(mem);
        return status;
    }
    fcx_domain_retain(domain);
    *registered = mem;
    return 0;
}

void fcx_mem_drop(struct fabctx_mem *mem)
{
    if (atomic_fetch_sub(&mem->references, 1) > 1)
        return;
    mem->domain->fabric->ops->mem_deregister(mem->domain->fabric, mem->mr);
    fcx_domain_drop(mem->domain);
    free(mem);
}

void fabctx_mem_release(struct fabctx_mem *mem)
{
    if (mem)
        fcx_mem_drop(mem);
}

void *fabctx_mem_desc(const struct fabctx_mem *mem)
{
    return mem ? mem->mr->desc : NULL;
}

int fabctx_mem_export(const struct fabctx_mem *mem, void *out, size_t *len)
{
    if (!mem)
        return fcx_fail_null(__func__, "the registration");
    if (!mem->access)
        return fcx_fail(-EACCES,
                        "%s: no peer may reach this memory; register it with FABCTX_MEM_REMOTE_*",
                        __func__);
    struct fcx_fabric *fabric = mem->domain->fabric;
    uint8_t native[FCX_NATIVE_KEY_MAX], bytes[FABCTX_KEY_MAX];
    int native_len = fabric->ops->key_export(fabric, mem->mr, native);
    if (native_len < 0)
        return native_len;
    struct fcx_key key = {.domain_id = mem->domain->id,
                          .access = mem->access,
                          .addr = (uintptr_t)mem->addr,
                          .len = mem->len,
                          .native = native,
                          .native_len = (size_t)native_len};
    memcpy(key.wire, fabric->wire, sizeof(key.wire));
    return fcx_copy_out("key", out, len, bytes, fcx_key_encode(&key, bytes));
}

int fcx_mem_cover(struct fabctx_domain *domain, struct fabctx_mem *given, struct fcx_op *op,
                  struct fabctx_mem **held)
{
    *held = NULL;
    if (given) {
        uintptr_t offset = (uintptr_t)op->buf - (uintptr_t)given->addr;
        if (given->domain != domain)
            return fcx_fail(-EINVAL, "the registration belongs to another domain; register the "
                                     "buffer on fabctx_ep_domain of this endpoint");
        if (offset > given->len || op->len > given->len - offset)
            return fcx_fail(-EINVAL,
                            "the registration of %zu bytes at %p does not cover the %zu bytes at "
                            "%p; pass one that does, or NULL",
                            given->len, (void *)given->addr, op->len, op->buf);
        atomic_fetch_add(&given->references, 1);
        *held = given;
    } else if (domain->fabric->local_mr) {
        int status = fabctx_mem_register(domain, op->buf, op->len, 0, held);
        if (status)
            return status;
    }
    if (domain->fabric->local_mr)
        op->mr = (*held)->mr;
    return 0;
}
