#include "region.h"

#include "device.h"
#include "info.h"
#include "registration.h"
#include "suppress.h"
#include "targets.h"

enum {
    BUCKETS = 1 << 14
};

/* A descriptor is this mark and a count, so that a stale one never passes for a new one. */
#define DESCRIPTOR_MARK UINT64_C(0xde5c)
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

static LIST_HEAD(, region) by_descriptor[BUCKETS];

int region_emulated_mode(const struct domain *domain)
{
    return domain->mr_mode & info_hidden_mr_mode();
}

struct region *region_of(const void *descriptor)
{
    struct region *region = LIST_FIRST(&by_descriptor[(uintptr_t)descriptor % BUCKETS]);

    while (region && region->object.mr.mem_desc != descriptor)
        region = LIST_NEXT(region, in_bucket);
    return region;
}

void *region_real_desc(void *descriptor)
{
    if ((uint64_t)(uintptr_t)descriptor >> 48 != DESCRIPTOR_MARK)
        return descriptor;
    checker_lock();
    struct region *region = region_of(descriptor);
    void *real = region ? fi_mr_desc(region->object.real.mr) : NULL;
    checker_unlock();
    return real;
}

static void enable(struct region *region)
{
    uint64_t start = region->domain->mr_mode & FI_MR_VIRT_ADDR ? region->start : 0;

    checker_lock();
    region->object.mr.key = fi_mr_key(region->object.real.mr);
    /* With nothing to check, the provider's own descriptor is right wherever the program puts it.
     */
    if (!run->options.mr_mode)
        region->object.mr.mem_desc = fi_mr_desc(region->object.real.mr);
    if (run->options.mr_mode && region->access & REMOTE_ACCESS && !region->target)
        region->target =
            target_publish(region->object.mr.key, start, region->length, region->access);
    region->enabled = true;
    checker_unlock();
}

static int bind_region(struct object *object, struct fid *other, uint64_t flags)
{
    struct region *region = (struct region *)object;

    if (!(region_emulated_mode(region->domain) & FI_MR_ENDPOINT) || !is_wrapped(other) ||
        (other->fclass != FI_CLASS_EP && other->fclass != FI_CLASS_SEP))
        return fi_mr_bind(object->real.mr, unwrap(other), flags);
    const struct endpoint *endpoint = (struct endpoint *)other;
    if (region->endpoint || endpoint->domain != region->domain) {
        bool counts =
            report(CHECK_REGISTRATION, &region->site, NULL,
                   "its region may be bound to one endpoint only, and of the same domain");
        return counts ? -FI_EINVAL : 0;
    }
    region->endpoint = endpoint->identity;
    return 0;
}

static int control(struct object *object, int command, void *argument)
{
    struct region *region = (struct region *)object;

    if (command != FI_ENABLE)
        return fi_control(object->real.fid, command, argument);
    if (!(region_emulated_mode(region->domain) & FI_MR_ENDPOINT)) {
        int result = fi_mr_enable(object->real.mr);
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

static void closed(struct object *object)
{
    struct region *region = (struct region *)object;

    LIST_REMOVE(region, in_bucket);
    if (region->target)
        target_withdraw(region->target);
}

/* Rewrites the request for a provider that knows nothing of what we emulate. */
static void lower(const struct domain *domain, struct registration *request, struct iovec *range,
                  uint64_t *flags)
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
        request->requested_key = target_new_key();
    if (run->options.mr_mode & FI_MR_HMEM) {
        *flags &= ~(REGISTER_DMABUF | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC);
        request->iface = FI_HMEM_SYSTEM;
        request->device.reserved = 0;
    }
    if (!(*flags & REGISTER_DMABUF))
        request->ranges = range;
}

static int wrap(struct fid_mr **mr, const struct domain *domain, struct iovec range,
                uint64_t access, const struct site *site)
{
    static const struct object_class class = {bind_region, control, closed};
    static uint64_t opened;
    struct region *region = (struct region *)object_new(sizeof *region, &class, &(*mr)->fid);

    if (!region)
        return -FI_ENOMEM;
    region->domain = domain;
    region->start = (uintptr_t)range.iov_base;
    region->length = range.iov_len;
    region->access = access;
    region->site = *site;
    checker_lock();
    uint64_t descriptor = DESCRIPTOR_MARK << 48 | ++opened;
    region->object.mr.mem_desc = (void *)(uintptr_t)descriptor;
    LIST_INSERT_HEAD(&by_descriptor[descriptor % BUCKETS], region, in_bucket);
    checker_unlock();
    int emulated = region_emulated_mode(domain);
    if (!(emulated & FI_MR_ENDPOINT))
        enable(region);
    else
        region->object.mr.key = emulated & FI_MR_PROV_KEY ? FI_KEY_NOTAVAIL : fi_mr_key(*mr);
    *mr = &region->object.mr;
    return 0;
}

static int register_memory(struct fid *fid, struct registration request, uint64_t flags,
                           struct fid_mr **mr, struct site site)
{
    const struct domain *domain = (struct domain *)fid;
    struct iovec range = registration_range(&request, flags), lowered = range;

    if (run->options.mr_mode) {
        int refusal = registration_check(domain, &request, flags, &site);
        if (refusal && (request.range_count != 1 || !is_suppressed(CHECK_REGISTRATION, &site)))
            return refusal;
        lower(domain, &request, &lowered, &flags);
    }
    if (fault_strikes(FAULT_REGISTRATION))
        return -FI_ENOMEM;
    request.base_region = unwrap_if_open(request.base_region);
    union {
        struct registration ours;
        struct fi_mr_attr theirs;
    } attr = {.ours = request};
    int result = fi_mr_regattr(domain->object.real.domain, &attr.theirs, flags, mr);
    return result ? result : wrap(mr, domain, range, request.access, &site);
}

static int register_attr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                         struct fid_mr **mr)
{
    if (!attr)
        return -FI_EINVAL;
    return register_memory(fid, registration_from(attr, ((struct domain *)fid)->api_version), flags,
                           mr, site_take("fi_mr_regattr", CALLER));
}

static int register_vector(struct fid *fid, const struct iovec *ranges, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **mr, void *context)
{
    struct registration request = {.ranges = ranges,
                                   .range_count = count,
                                   .access = access,
                                   .offset = offset,
                                   .requested_key = key,
                                   .context = context};

    return register_memory(fid, request, flags, mr, site_take("fi_mr_regv", CALLER));
}

static int register_buffer(struct fid *fid, const void *buffer, size_t length, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                           void *context)
{
    struct iovec range = {(void *)buffer, length};
    struct registration request = {.ranges = &range,
                                   .range_count = 1,
                                   .access = access,
                                   .offset = offset,
                                   .requested_key = key,
                                   .context = context};

    return register_memory(fid, request, flags, mr, site_take("fi_mr_reg", CALLER));
}

struct fi_ops_mr region_ops = {sizeof region_ops, register_buffer, register_vector, register_attr};
