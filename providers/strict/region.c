#include "region.h"

#include "device.h"
#include "fault.h"
#include "info.h"
#include "registration.h"
#include "remote_region.h"
#include "suppress.h"

enum {
    BUCKETS = 1 << 14
};

/* A memory descriptor is this mark above a count, so a stale one never passes for a new one. */
#define DESC_MARK UINT64_C(0xde5c)
#define DESC_COUNT_BITS 48
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

static LIST_HEAD(, region) by_desc[BUCKETS];

int region_emulated_mode(const struct domain *domain)
{
    return domain->mr_mode & info_hidden_mr_mode();
}

struct region *region_of(const void *desc)
{
    struct region *region = LIST_FIRST(&by_desc[(uintptr_t)desc % BUCKETS]);

    while (region && region->wrapper.mr.mem_desc != desc)
        region = LIST_NEXT(region, in_bucket);
    return region;
}

void *region_real_desc(void *desc)
{
    if ((uint64_t)(uintptr_t)desc >> DESC_COUNT_BITS != DESC_MARK)
        return desc;
    checker_lock();
    struct region *region = region_of(desc);
    void *real = region ? fi_mr_desc(region->wrapper.real.mr) : NULL;
    checker_unlock();
    return real;
}

static void enable(struct region *region)
{
    uint64_t start = region->domain->mr_mode & FI_MR_VIRT_ADDR ? region->start : 0;

    checker_lock();
    region->wrapper.mr.key = fi_mr_key(region->wrapper.real.mr);
    /* Without --mr-mode nothing is checked, so the program gets the provider's own descriptor. */
    if (!shared->options.mr_mode)
        region->wrapper.mr.mem_desc = fi_mr_desc(region->wrapper.real.mr);
    if (shared->options.mr_mode && region->access & REMOTE_ACCESS && !region->remote)
        region->remote =
            remote_region_publish(region->wrapper.mr.key, start, region->length, region->access);
    region->enabled = true;
    checker_unlock();
}

static int bind_region(struct wrapper *wrapper, struct fid *other, uint64_t flags)
{
    struct region *region = (struct region *)wrapper;

    if (!(region_emulated_mode(region->domain) & FI_MR_ENDPOINT) || !is_wrapped(other) ||
        (other->fclass != FI_CLASS_EP && other->fclass != FI_CLASS_SEP))
        return fi_mr_bind(wrapper->real.mr, unwrap(other), flags);
    const struct endpoint *endpoint = (struct endpoint *)other;
    if (region->endpoint || endpoint->domain != region->domain) {
        bool is_reported =
            report(CHECK_REGISTRATION, &region->site, NULL,
                   "its region may be bound to one endpoint only, and of the same domain");
        return is_reported ? -FI_EINVAL : 0;
    }
    region->endpoint = endpoint->id;
    return 0;
}

static int control(struct wrapper *wrapper, int command, void *argument)
{
    struct region *region = (struct region *)wrapper;

    if (command != FI_ENABLE)
        return fi_control(wrapper->real.fid, command, argument);
    if (!(region_emulated_mode(region->domain) & FI_MR_ENDPOINT)) {
        int result = fi_mr_enable(wrapper->real.mr);
        if (result)
            return result;
    } else if (!region->endpoint &&
               report(CHECK_REGISTRATION, &region->site, NULL,
                      "its region was enabled before fi_mr_bind, which FI_MR_ENDPOINT needs")) {
        return -FI_EINVAL;
    }
    enable(region);
    return 0;
}

static void closed(struct wrapper *wrapper)
{
    struct region *region = (struct region *)wrapper;

    LIST_REMOVE(region, in_bucket);
    if (region->remote)
        remote_region_withdraw(region->remote);
}

/* Rewrites the request for a provider that knows nothing of what we emulate. */
static void translate(const struct domain *domain, struct registration *request,
                      struct iovec *range, uint64_t *flags)
{
    int emulated = region_emulated_mode(domain);
    struct device device;

    device_find(range->iov_base, &device);
    if (emulated & FI_MR_VIRT_ADDR && request->access & REMOTE_ACCESS &&
        (uintptr_t)range->iov_base >= VIRTUAL_ORIGIN) {
        range->iov_len += (uintptr_t)range->iov_base - VIRTUAL_ORIGIN;
        range->iov_base = (void *)VIRTUAL_ORIGIN;
    }
    range->iov_base = (void *)((uintptr_t)range->iov_base + device.distance);
    if (emulated & FI_MR_PROV_KEY)
        request->requested_key = remote_new_key();
    if (shared->options.mr_mode & FI_MR_HMEM) {
        *flags &= ~(REGISTER_DMABUF | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC);
        request->iface = FI_HMEM_SYSTEM;
        request->device.reserved = 0;
    }
    if (!(*flags & REGISTER_DMABUF))
        request->ranges = range;
}

static int wrap(struct fid_mr **mr, const struct domain *domain, struct iovec range,
                uint64_t access, const struct call_site *site)
{
    static const struct wrapper_class class = {bind_region, control, closed};
    static uint64_t opened;
    struct region *region = (struct region *)wrapper_new(sizeof *region, &class, &(*mr)->fid);

    if (!region)
        return -FI_ENOMEM;
    region->domain = domain;
    region->start = (uintptr_t)range.iov_base;
    region->length = range.iov_len;
    region->access = access;
    region->site = *site;
    checker_lock();
    uint64_t desc = DESC_MARK << DESC_COUNT_BITS | ++opened;
    region->wrapper.mr.mem_desc = (void *)(uintptr_t)desc;
    LIST_INSERT_HEAD(&by_desc[desc % BUCKETS], region, in_bucket);
    checker_unlock();
    int emulated = region_emulated_mode(domain);
    if (!(emulated & FI_MR_ENDPOINT))
        enable(region);
    else
        region->wrapper.mr.key = emulated & FI_MR_PROV_KEY ? FI_KEY_NOTAVAIL : fi_mr_key(*mr);
    *mr = &region->wrapper.mr;
    return 0;
}

static int register_memory(struct fid *fid, struct registration request, uint64_t flags,
                           struct fid_mr **mr, struct call_site site)
{
    const struct domain *domain = (struct domain *)fid;
    struct iovec range = registration_range(&request, flags), translated = range;

    if (shared->options.mr_mode) {
        int refusal = registration_check(domain, &request, flags, &site);
        if (refusal && (request.range_count != 1 || !is_suppressed(CHECK_REGISTRATION, &site)))
            return refusal;
        translate(domain, &request, &translated, &flags);
    }
    if (fault_inject_now(FAULT_REGISTRATION))
        return -FI_ENOMEM;
    request.base_region = unwrap_if_open(request.base_region);
    union {
        struct registration ours;
        struct fi_mr_attr theirs;
    } attr = {.ours = request};
    int result = fi_mr_regattr(domain->wrapper.real.domain, &attr.theirs, flags, mr);
    return result ? result : wrap(mr, domain, range, request.access, &site);
}

static int register_attr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                         struct fid_mr **mr)
{
    if (!attr)
        return -FI_EINVAL;
    return register_memory(fid, registration_from(attr, ((struct domain *)fid)->api_version), flags,
                           mr, call_site_capture("fi_mr_regattr", CALLER));
}

static struct registration request_for(const struct iovec *ranges, size_t count, uint64_t access,
                                       uint64_t offset, uint64_t key, void *context)
{
    return (struct registration){.ranges = ranges,
                                 .range_count = count,
                                 .access = access,
                                 .offset = offset,
                                 .requested_key = key,
                                 .context = context};
}

static int register_vector(struct fid *fid, const struct iovec *ranges, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **mr, void *context)
{
    return register_memory(fid, request_for(ranges, count, access, offset, key, context), flags, mr,
                           call_site_capture("fi_mr_regv", CALLER));
}

static int register_buffer(struct fid *fid, const void *buffer, size_t length, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                           void *context)
{
    struct iovec range = {(void *)buffer, length};

    return register_memory(fid, request_for(&range, 1, access, offset, key, context), flags, mr,
                           call_site_capture("fi_mr_reg", CALLER));
}

struct fi_ops_mr region_ops = {sizeof region_ops, register_buffer, register_vector, register_attr};
