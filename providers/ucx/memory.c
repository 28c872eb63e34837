/* Registrations. A key is the registration's address, followed by UCX's packed key. */
#include "emulation.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

int fcx_ucx_register(struct fcx_fabric *base, const struct fcx_region *region, struct fcx_mr **made)
{
    struct ucx_fabric *fabric = ucx_fabric_of(base);
    struct ucx_mr *mr = malloc(sizeof(*mr));
    if (!mr)
        return fabric->services->fail(-ENOMEM, "out of memory for a registration");
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE | UCP_MEM_MAP_PARAM_FIELD_PROT,
        .address = region->addr,
        .length = region->len,
        .memory_type = region->on_device ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST,
        /* UCX's rendezvous reads and writes the buffers of plain messages remotely too. */
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE,
    };
    ucp_mem_h memh;
    fcx_ucx_mute();
    ucs_status_t status = ucp_mem_map(fabric->context, &params, &memh);
    int result = status == UCS_OK ? 0 : fcx_ucx_fail(fabric->services, "ucp_mem_map", status);
    fcx_ucx_unmute();
    if (result) {
        free(mr);
        return result;
    }
    *mr =
        (struct ucx_mr){.base.desc = memh, .address = (uintptr_t)region->addr, .len = region->len};
    if (region->access && !region->on_device)
        result = fcx_ucx_add_region(fabric, mr);
    if (result)
        fcx_ucx_deregister(base, &mr->base);
    else
        *made = &mr->base;
    return result;
}

void fcx_ucx_deregister(struct fcx_fabric *base, struct fcx_mr *mr)
{
    if (mr->region_id)
        fcx_ucx_remove_region(ucx_fabric_of(base), (struct ucx_mr *)mr);
    ucp_mem_unmap(ucx_fabric_of(base)->context, mr->desc);
    free(mr);
}

int fcx_ucx_key_export(struct fcx_fabric *base, const struct fcx_mr *mr, void *key)
{
    const struct ucx_fabric *fabric = ucx_fabric_of(base);
    uint64_t address = htole64(((const struct ucx_mr *)mr)->address);
    void *packed;
    size_t len;
    ucs_status_t status = ucp_rkey_pack(fabric->context, mr->desc, &packed, &len);
    if (status != UCS_OK)
        return fcx_ucx_fail(fabric->services, "ucp_rkey_pack", status);
    size_t total = sizeof(address) + len;
    if (total <= FCX_NATIVE_KEY_MAX) {
        memcpy(key, &address, sizeof(address));
        memcpy((char *)key + sizeof(address), packed, len);
    }
    ucp_rkey_buffer_release(packed);
    if (total > FCX_NATIVE_KEY_MAX)
        return fabric->services->fail(
            -EOVERFLOW, "UCX's key has %zu bytes, and the limit is %d; name fewer NICs", total,
            FCX_NATIVE_KEY_MAX);
    return (int)total;
}
