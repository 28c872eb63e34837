/* The checks on the buffers and remote ranges of a post. */
#include "device.h"
#include "post.h"
#include "region.h"
#include "targets.h"

#include <rdma/fi_tagged.h>

static const char *access_name(uint64_t access)
{
    return access & FI_SEND    ? "FI_SEND"
           : access & FI_RECV  ? "FI_RECV"
           : access & FI_WRITE ? "FI_WRITE"
                               : "FI_READ";
}

static void check_descriptor(struct post *post, const void *buffer, size_t length, void *descriptor,
                             uint64_t access)
{
    const struct endpoint *endpoint = post->endpoint;
    const struct region *region = region_of(descriptor);
    const struct site *site = &post->site;

    if (!region)
        report(CHECK_DESCRIPTOR, site, NULL, "descriptor %p is not that of an open region",
               descriptor);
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
    else if (region->endpoint && endpoint->identity && region->endpoint != endpoint->identity)
        report(CHECK_DESCRIPTOR, site, &region->site, "the region is bound to another endpoint");
    else if (!(post->flags & FI_INJECT) && post->descriptor_count < WATCHED_REGIONS)
        post->descriptors[post->descriptor_count++] = descriptor;
}

static void check_buffer(struct post *post, const void *buffer, size_t length, void *descriptor,
                         uint64_t access, bool on_device)
{
    const struct domain *domain = post->endpoint->domain;

    if (on_device && !domain->has_hmem)
        report(CHECK_DESCRIPTOR, &post->site, NULL,
               "%p is device memory, but the hints did not ask for FI_HMEM", buffer);
    else if (on_device && post->is_inject)
        report(CHECK_DESCRIPTOR, &post->site, NULL,
               "%p is device memory, which FI_MR_HMEM forbids to inject", buffer);
    else if (descriptor)
        check_descriptor(post, buffer, length, descriptor, access);
    else if (on_device)
        report(CHECK_DESCRIPTOR, &post->site, NULL,
               "device buffer %p has no descriptor, which FI_MR_HMEM needs", buffer);
    else if (region_emulated_mode(domain) & FI_MR_LOCAL && !(post->flags & FI_INJECT))
        report(CHECK_DESCRIPTOR, &post->site, NULL,
               "buffer %p has no descriptor, which FI_MR_LOCAL needs", buffer);
}

void *post_buffer(struct post *post, const void *buffer, size_t length, void **descriptor,
                  uint64_t access)
{
    bool is_ignored = post->kind == (FI_TAGGED | FI_RECV) && post->flags & (FI_PEEK | FI_DISCARD);
    void *given = descriptor ? *descriptor : NULL;
    struct device device = {0};

    if (length > 0 && !is_ignored &&
        (uintptr_t)buffer - (uintptr_t)post->context < post->endpoint->context_size)
        post->buffer_is_in_context = true;
    if (run->options.mr_mode) {
        bool on_device = device_find(buffer, &device);

        checker_lock();
        if (length > 0 && !is_ignored)
            check_buffer(post, buffer, length, given, access, on_device);
        if (!region_of(given))
            given = NULL;
        checker_unlock();
    }
    if (descriptor)
        *descriptor = region_real_desc(given);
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

void post_vector(struct post *post, struct vector *lowered, const struct iovec *iov, void **desc,
                 size_t count, uint64_t access)
{
    lowered->desc = desc ? lowered->descriptors : NULL;
    lowered->bytes = 0;
    /* Some providers look at the first part even when there is none. */
    lowered->iov[0] = (struct iovec){0};
    lowered->descriptors[0] = NULL;
    if (!iov || !post_fits(post, count))
        return;
    for (size_t i = 0; i < count; i++) {
        lowered->descriptors[i] = desc ? desc[i] : NULL;
        lowered->iov[i].iov_base =
            post_buffer(post, iov[i].iov_base, iov[i].iov_len, &lowered->descriptors[i], access);
        lowered->iov[i].iov_len = iov[i].iov_len;
        lowered->bytes += iov[i].iov_len;
    }
}

uint64_t post_target(struct post *post, uint64_t address, size_t length, uint64_t key,
                     uint64_t access)
{
    const struct domain *domain = post->endpoint->domain;

    /* Refused, because the provider beneath would let some of these overwrite the target. */
    if (run->options.mr_mode && length > 0 &&
        !target_check(&post->site, domain->mr_mode, key, address, length, access))
        post->result = -FI_EACCES;
    if (region_emulated_mode(domain) & FI_MR_VIRT_ADDR && address >= VIRTUAL_ORIGIN)
        return address - VIRTUAL_ORIGIN;
    return address;
}
