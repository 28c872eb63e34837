/* The checks on what a program asks to register. */
#ifndef STRICT_REGISTRATION_H
#define STRICT_REGISTRATION_H

#include "wrapper.h"

#include <sys/uio.h>

/* These two have the layouts of fi_mr_dmabuf and fi_mr_attr in libfabric 2, so that one build
 * serves programs that were compiled with any headers. */
struct dma_buffer {
    int fd;
    uint64_t offset;
    size_t length;
    void *base;
};

struct registration {
    union {
        const struct iovec *ranges;
        const struct dma_buffer *dma_buffer;
    };
    size_t range_count;
    uint64_t access, offset, requested_key;
    void *context;
    size_t auth_key_size;
    uint8_t *auth_key;
    enum fi_hmem_iface iface;
    union {
        uint64_t reserved;
        int cuda;
    } device;
    void *hmem_data;
    size_t page_size;
    struct fid *base_region;
    size_t sub_region_count;
};

#define REGISTER_DMABUF (UINT64_C(1) << 40) /* FI_MR_DMABUF */

/* Copies as much as exists in the program's version of the interface. */
struct registration registration_from(const struct fi_mr_attr *attr, uint32_t api_version);
/* The memory that it names, or the first piece of that. */
struct iovec registration_range(const struct registration *request, uint64_t flags);
/* Returns 0, or reports and returns the error for the program. */
int registration_check(const struct domain *domain, const struct registration *request,
                       uint64_t flags, const struct call_site *site);

#endif
