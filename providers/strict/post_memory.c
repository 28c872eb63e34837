/* The checks on the buffers and remote ranges of a post. */
#include "device.h"
#include "post.h"
#include "region.h"
#include "remote_region.h"

#include <rdma/fi_tagged.h>

static const char *access_name(uint64_t access)
{
    return access & FI_SEND    ? "FI_SEND"
           : access & FI_RECV  ? "FI_RECV"
           : access & FI_WRITE ? "FI_WRITE"
                               : "FI_READ";
}

static void check_desc(struct post *post, const void *buffer, size_t length, void *desc,
                       uint64_t access)
{
    const struct endpoint *endpoint = post->endpoint;
    const struct region *region = region_of(desc);
    const struct call_site *site = &post->site;

    if (!region)
        report(CHECK_DESCRIPTOR, site, NULL, "descriptor %p is not that of an open region", desc);
    else if (region->domain != endpoint->domain)
        report(CHECK_DESCRIPTOR, site, &region->site, "the descriptor belongs to another domain");
    else if (length > region->length || (uintptr_t)buffer - region->start > region->length - length)
        report(CHECK_DESCRIPTOR, site, &region->site,
               "the %zu bytes at %p lie outside their descriptor's region, %zu bytes at %p", length,
               buffer, region->length, (void *)region->start);
    else if (!(region->access & access))
        report(CHECK_DESCRIPTOR, site, &region->site, "the buffer was registered without %s",
               access_name(access));
    else if (!region->enabled)
        report(CHECK_DESCRIPTOR, site, &region->site,
               "the region is not enabled. FI_MR_ENDPOINT needs fi_mr_bind, then fi_mr_enable");
    else if (region->endpoint && endpoint->id && region->endpoint != endpoint->id)
        report(CHECK_DESCRIPTOR, site, &region->site, "the region is bound to another endpoint");
    else if (!(post->flags & FI_INJECT) && post->desc_count < WATCHED_REGIONS)
        post->descs[post->desc_count++] = desc;
}

static void check_buffer(struct post *post, const void *buffer, size_t length, void *desc,
                         uint64_t access, bool on_device)
{
    const struct domain *domain = post->endpoint->domain;

    if (on_device && !domain->has_hmem)
        report(CHECK_DESCRIPTOR, &post->site, NULL,
               "%p is device memory, but the hints did not ask for FI_HMEM", buffer);
    else if (on_device && post->is_inject)
        report(CHECK_DESCRIPTOR, &post->site, NULL,
               "%p is device memory, which FI_MR_HMEM forbids to inject", buffer);
    else if (desc)
        check_desc(post, buffer, length, desc, access);
    else if (on_device)
        report(CHECK_DESCRIPTOR, &post->site, NULL,
               "device buffer %p has no descriptor, which FI_MR_HMEM needs", buffer);
    else if (region_emulated_mode(domain) & FI_MR_LOCAL && !(post->flags & FI_INJECT))
        report(CHECK_DESCRIPTOR, &post->site, NULL,
               "buffer %p has no descriptor, which FI_MR_LOCAL needs", buffer);
}

void *post_buffer(struct post *post, const void *buffer, size_t length, void **desc,
                  uint64_t access)
{
    bool is_ignored = post->kind == (FI_TAGGED | FI_RECV) && post->flags & (FI_PEEK | FI_DISCARD);
    void *given = desc ? *desc : NULL;
    struct device device = {0};

    if (length > 0 && !is_ignored &&
        (uintptr_t)buffer - (uintptr_t)post->context < post->endpoint->context_size)
        post->buffer_is_in_context = true;
    if (shared->options.mr_mode) {
        bool on_device = device_find(buffer, &device);

        checker_lock();
        if (length > 0 && !is_ignored)
            check_buffer(post, buffer, length, given, access, on_device);
        if (!region_of(given))
            given = NULL;
        checker_unlock();
    }
    if (desc)
        *desc = region_real_desc(given);
    return (void *)((uintptr_t)buffer + device.distance);
}

bool post_fits(struct post *post, size_t count)
{
    if (count <= VECTOR_LIMIT)
        return true;
    report(CHECK_VECTOR, &post->site, NULL,
           "a vector has %zu parts, more than the endpoint's limit", count);
    post->result = -FI_EINVAL;
    return false;
}

void post_vector(struct post *post, struct vector *translated, const struct iovec *iov, void **desc,
                 size_t count, uint64_t access)
{
    translated->desc = desc ? translated->descs : NULL;
    translated->bytes = 0;
    /* Some providers read the first piece even if the count is 0. */
    translated->iov[0] = (struct iovec){0};
    translated->descs[0] = NULL;
    if (!iov || !post_fits(post, count))
        return;
    for (size_t i = 0; i < count; i++) {
        translated->descs[i] = desc ? desc[i] : NULL;
        translated->iov[i].iov_base =
            post_buffer(post, iov[i].iov_base, iov[i].iov_len, &translated->descs[i], access);
        translated->iov[i].iov_len = iov[i].iov_len;
        translated->bytes += iov[i].iov_len;
    }
}

uint64_t post_remote_range(struct post *post, uint64_t address, size_t length, uint64_t key,
                           uint64_t access)
{
    const struct domain *domain = post->endpoint->domain;

    /* A bad access is refused, because the real provider might let it overwrite memory at the
     * target. */
    if (shared->options.mr_mode && length > 0 &&
        !remote_access_check(&post->site, domain->mr_mode, key, address, length, access))
        post->result = -FI_EACCES;
    if (region_emulated_mode(domain) & FI_MR_VIRT_ADDR && address >= VIRTUAL_ORIGIN)
        return address - VIRTUAL_ORIGIN;
    return address;
}
