/* The address vector. It is a table, so a handle is a small number. */
#include "ofi.h"

#include "tcp.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#define MIN_GROWTH 4

static bool has_text_addresses(const struct ofi_fabric *fabric)
{
    return fabric->quirks & FCX_QUIRK_SHM || fabric->info->addr_format == FI_ADDR_STR;
}

int fcx_ofi_check_address(const struct ofi_transport *transport, const char *address, size_t len)
{
    const struct ofi_fabric *fabric = transport->fabric;
    if (has_text_addresses(fabric) ? len > 1 && *address && memchr(address, '\0', len)
                                   : len == transport->base.address_len)
        return 0;
    return fcx_services.fail(
        -EINVAL, "these %zu bytes are no address of %s; pass the whole of what fi_getname gave",
        len, fabric->base.provider);
}

static int out_of_memory(void)
{
    return fcx_services.fail(-ENOMEM, "out of memory for an address");
}

static int refused(const struct ofi_transport *transport)
{
    const struct ofi_fabric *fabric = transport->fabric;
    return fcx_services.fail(-EINVAL, "%s refused the address; FI_LOG_LEVEL=warn may say why",
                             fabric->base.provider);
}

/* Gives an inserted address an entry unless it is never to be removed. */
static int remember_address(struct ofi_transport *transport, const void *address, uint64_t handle)
{
    if (transport->fabric->quirks & FCX_QUIRK_KEEP_ADDRESSES)
        return 0;
    if (handle >= transport->entry_count) {
        /* A quarter more each time keeps the memory for each peer low. */
        size_t count = handle + handle / 4 + MIN_GROWTH, old = transport->entry_count;
        struct ofi_av_entry *entries = reallocarray(transport->entries, count, sizeof(*entries));
        if (!entries)
            return out_of_memory();
        memset(entries + old, 0, (count - old) * sizeof(*entries));
        transport->entries = entries;
        transport->entry_count = count;
    }
    if (!transport->entries[handle].adds)
        transport->entries[handle] = (struct ofi_av_entry){0};
    transport->entries[handle].adds++;
    if (transport->fabric->quirks & FCX_QUIRK_KERNEL_TCP)
        transport->entries[handle].socket_key = fcx_ofi_socket_key(address);
    return 0;
}

/* A link-local IPv6 address holds its owner's index of the interface, which may differ from
 * ours. */
static void use_own_interface(const struct ofi_transport *transport, void *address)
{
    const struct fi_info *info = transport->fabric->info;
    const struct sockaddr_in6 *own = info->src_addr;
    struct sockaddr_in6 *peer = address;
    if (info->addr_format == FI_SOCKADDR_IN6 && own && own->sin6_scope_id &&
        IN6_IS_ADDR_LINKLOCAL(&peer->sin6_addr))
        peer->sin6_scope_id = own->sin6_scope_id;
}

static int insert(struct ofi_transport *transport, const void *address, size_t len,
                  uint64_t *handle)
{
    /* Providers read an address as a struct or a string, so it must be aligned and terminated. */
    uint64_t aligned[FCX_NATIVE_ADDRESS_MAX / sizeof(uint64_t)];
    memcpy(aligned, address, len < sizeof(aligned) ? len : sizeof(aligned));
    ((char *)aligned)[sizeof(aligned) - 1] = '\0';
    use_own_interface(transport, aligned);
    *handle = FI_ADDR_NOTAVAIL;
    if (fi_av_insert(transport->av, aligned, 1, handle, 0, NULL) != 1 ||
        *handle == FI_ADDR_NOTAVAIL)
        return refused(transport);
    return remember_address(transport, aligned, *handle);
}

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    int status = fcx_ofi_check_address(transport, address, len);
    if (status)
        return status;
    return insert(transport, address, len, handle);
}

/* One call inserts them all, because opx maps every local peer again at each call. */
static int insert_all(struct ofi_transport *transport, struct fcx_native_peer *peers, size_t count,
                      char *addresses, fi_addr_t *handles)
{
    size_t len = transport->base.address_len;
    for (size_t i = 0; i < count; i++) {
        int status = fcx_ofi_check_address(transport, peers[i].address, peers[i].len);
        if (status)
            return status;
        memcpy(addresses + i * len, peers[i].address, len);
        use_own_interface(transport, addresses + i * len);
        handles[i] = FI_ADDR_NOTAVAIL;
    }
    if (fi_av_insert(transport->av, addresses, count, handles, 0, NULL) != (int)count)
        return refused(transport);
    int status = 0;
    for (size_t i = 0; i < count && !status; i++) {
        peers[i].handle = handles[i];
        status = handles[i] == FI_ADDR_NOTAVAIL
                     ? refused(transport)
                     : remember_address(transport, addresses + i * len, handles[i]);
    }
    return status;
}

static int peer_add_all(struct fcx_transport *base, struct fcx_native_peer *peers, size_t count)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    char *addresses = calloc(count, base->address_len);
    fi_addr_t *handles = calloc(count, sizeof(*handles));
    int status = addresses && handles ? insert_all(transport, peers, count, addresses, handles)
                                      : out_of_memory();
    free(addresses);
    free(handles);
    return status;
}

static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    if (!(transport->fabric->quirks & FCX_QUIRK_KEEP_ADDRESSES) &&
        !--transport->entries[handle].adds)
        fi_av_remove(transport->av, &handle, 1, 0);
}

int fcx_ofi_open_av(struct ofi_transport *transport)
{
    const struct ofi_fabric *fabric = transport->fabric;
    struct fcx_transport_ops *ops = &transport->base.ops;
    struct fi_av_attr attr = {.type = FI_AV_TABLE};
    ops->peer_add = peer_add;
    ops->peer_add_all = has_text_addresses(fabric) ? NULL : peer_add_all;
    ops->peer_remove = peer_remove;
    int result = fi_av_open(fabric->domain, &attr, &transport->av, NULL);
    return result ? fcx_ofi_fail(fabric, "fi_av_open", result) : 0;
}

void fcx_ofi_close_av(struct ofi_transport *transport)
{
    if (transport->av)
        fi_close(&transport->av->fid);
    free(transport->entries);
}
