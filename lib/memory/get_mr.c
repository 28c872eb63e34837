/* Finding the registration for an operation's buffer. */
#include "memory/mem.h"

#include "core/error.h"

static int check_range(const struct fabctx_domain *domain, const struct fabctx_mem *mem,
                       const void *buf, size_t len)
{
    uintptr_t offset = (uintptr_t)buf - (uintptr_t)mem->addr;
    if (mem->cache != &domain->cache)
        return fcx_fail(-EINVAL, "the registration belongs to another domain; register the "
                                 "buffer on fabctx_ep_domain of this endpoint");
    if (offset > mem->len || len > mem->len - offset)
        return fcx_fail(-EINVAL,
                        "the registration of %zu bytes at %p does not cover the %zu bytes at "
                        "%p; pass one that does, or NULL",
                        mem->len, (void *)mem->addr, len, buf);
    if (mem->on_device && !mem->cache->device->unchanged(&mem->entry->memory))
        return fcx_fail(-EFAULT,
                        "the GPU memory at %p was freed after it was registered; release the "
                        "registration before freeing, and register new memory anew",
                        (void *)mem->addr);
    return 0;
}

int fcx_mem_check(const struct fabctx_domain *domain, const struct fabctx_mem *mem, const void *buf,
                  size_t len)
{
    if (mem->released)
        return fcx_fail(-EINVAL, "the registration has been released; register the buffer again");
    return check_range(domain, mem, buf, len);
}

/* Leaves `*held` NULL for host memory that the provider takes as it is. */
static int register_if_needed(struct fcx_cache *cache, bool ours, const struct fcx_op *op,
                              struct fabctx_mem **held)
{
    struct fcx_memory memory = {.kind = FCX_MEMORY_HOST};
    if (!cache->fabric->local_mr) {
        int status =
            cache->device && !ours ? cache->device->classify(op->buf, op->len, &memory) : 0;
        if (status || memory.kind == FCX_MEMORY_HOST || memory.kind == FCX_MEMORY_PINNED)
            return status;
    }
    return fcx_cache_acquire(cache, op->buf, op->len, ours ? FABCTX_MEM_UNCACHED : 0, held);
}

int fcx_mem_get_mr(struct fabctx_domain *domain, struct fabctx_mem *given, bool ours,
                   struct fcx_op *op, struct fabctx_mem **held)
{
    struct fabctx_mem *mem = given;
    *held = NULL;
    int status;
    if (!given)
        status = register_if_needed(&domain->cache, ours, op, &mem);
    else if (ours) /* a step of an operation that holds the handle, which may be released by now */
        status = check_range(domain, given, op->buf, op->len);
    else
        status = fcx_mem_check(domain, given, op->buf, op->len);
    if (status || !mem)
        return status;
    if (given)
        fcx_mem_hold(given);
    bool one_sided = op->code == FCX_OP_PUT || op->code == FCX_OP_GET;
    if (mem->on_device && !(one_sided ? fcx_mem_is_one_sided(mem) : mem->mr != NULL)) {
        status = fcx_entry_refuse(mem->cache, mem->entry, "this operation on GPU memory");
        fcx_mem_drop(mem);
        return status;
    }
    op->on_device = mem->on_device;
    if (mem->on_device)
        fcx_cache_bind_context(mem->cache, mem->entry->memory.gpu);
    if (mem->on_device || domain->fabric->local_mr)
        op->mr = mem->mr;
    *held = mem;
    return 0;
}
