#include "registration.h"

#include "device.h"
#include "memory_probe.h"
#include "region.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct registration registration_from(const struct fi_mr_attr *attr, uint32_t api_version)
{
    static const struct {
        uint32_t version;
        size_t first_new_member;
    } growth[] = {
        {FI_VERSION(2, 0), offsetof(struct registration, base_region)},
        {FI_VERSION(1, 22), offsetof(struct registration, page_size)},
        {FI_VERSION(1, 19), offsetof(struct registration, hmem_data)},
        {FI_VERSION(1, 9), offsetof(struct registration, iface)},
        {FI_VERSION(1, 5), offsetof(struct registration, auth_key_size)},
    };
    struct registration request = {0};
    size_t size = sizeof request;

    for (size_t i = 0; i < COUNT_OF(growth); i++)
        if (api_version < growth[i].version)
            size = growth[i].first_new_member;
    memcpy(&request, attr, size);
    return request;
}

struct iovec registration_range(const struct registration *request, uint64_t flags)
{
    if (request->range_count == 0 || !request->ranges)
        return (struct iovec){0};
    if (!(flags & REGISTER_DMABUF))
        return request->ranges[0];
    const struct dma_buffer *buffer = request->dma_buffer;
    return (struct iovec){(void *)((uintptr_t)buffer->base + buffer->offset), buffer->length};
}

static bool check_dma_buffer(const struct domain *domain, const struct dma_buffer *buffer,
                             const struct call_site *site)
{
    struct stat file;

    if (domain->api_version < FI_VERSION(1, 20) || !domain->has_hmem)
        report(CHECK_REGISTRATION, site, NULL,
               "FI_MR_DMABUF needs FI_HMEM, and version 1.20 of the interface");
    else if (fstat(buffer->fd, &file))
        report(CHECK_REGISTRATION, site, NULL, "the dma-buf's fd %d is not open", buffer->fd);
    else if ((uintptr_t)buffer->base % (uintptr_t)getpagesize())
        report(CHECK_REGISTRATION, site, NULL, "the dma-buf's base_addr %p is not page-aligned",
               buffer->base);
    else if (file.st_size > 0 && buffer->offset + buffer->length > (uint64_t)file.st_size)
        report(CHECK_REGISTRATION, site, NULL,
               "offset %" PRIu64 " and len %zu run past the dma-buf's %jd bytes", buffer->offset,
               buffer->length, (intmax_t)file.st_size);
    else
        return true;
    return false;
}

static bool check_device(const struct domain *domain, const struct registration *request,
                         uint64_t flags, const struct call_site *site)
{
    struct iovec range = registration_range(request, flags);
    struct device device;

    if (!device_find(range.iov_base, &device)) {
        if (!(flags & (REGISTER_DMABUF | FI_HMEM_DEVICE_ONLY)) &&
            (request->iface == FI_HMEM_SYSTEM || flags & FI_HMEM_HOST_ALLOC || !domain->has_hmem))
            return true;
        report(CHECK_REGISTRATION, site, NULL,
               "%p is registered as device memory, but lies in no range of " DEVICE_VARIABLE,
               range.iov_base);
    } else if (!domain->has_hmem) {
        report(CHECK_REGISTRATION, site, NULL,
               "%p is device memory, but the domain was opened without FI_HMEM", range.iov_base);
    } else if (request->iface != FI_HMEM_CUDA) {
        report(CHECK_REGISTRATION, site, NULL,
               "%p is device memory, but iface is %d. Use fi_mr_regattr with FI_HMEM_CUDA",
               range.iov_base, (int)request->iface);
    } else if ((uintptr_t)request->device.cuda != device.ordinal) {
        report(CHECK_REGISTRATION, site, NULL, "%p is on device %d, but device.cuda is %d",
               range.iov_base, (int)device.ordinal, request->device.cuda);
    } else if (range.iov_len > device.base + device.length - (uintptr_t)range.iov_base) {
        report(CHECK_REGISTRATION, site, NULL, "%zu bytes at %p run past the end of device memory",
               range.iov_len, range.iov_base);
    } else {
        return true;
    }
    return false;
}

int registration_check(const struct domain *domain, const struct registration *request,
                       uint64_t flags, const struct call_site *site)
{
    struct iovec range = registration_range(request, flags);
    struct device device;

    if (request->range_count != 1 || !request->ranges) {
        report(CHECK_REGISTRATION, site, NULL, "%zu ranges are given, but mr_iov_limit is 1",
               request->range_count);
        return -FI_EINVAL;
    }
    if (shared->options.mr_mode & FI_MR_HMEM) {
        device_read_ranges();
        if ((flags & REGISTER_DMABUF && !check_dma_buffer(domain, request->dma_buffer, site)) ||
            !check_device(domain, request, flags, site))
            return -FI_EINVAL;
    }
    device_find(range.iov_base, &device);
    if (region_emulated_mode(domain) & FI_MR_ALLOCATED &&
        !is_readable((void *)((uintptr_t)range.iov_base + device.distance), range.iov_len)) {
        report(CHECK_REGISTRATION, site, NULL,
               "FI_MR_ALLOCATED needs memory behind all %zu bytes at %p", range.iov_len,
               range.iov_base);
        return -FI_EFAULT;
    }
    return 0;
}
