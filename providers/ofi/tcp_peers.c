/* Peers on the kernel's TCP. */
#include "tcp.h"

static int peer_add_socket(struct fcx_transport *base, const union fcx_socket_address *address,
                           uint64_t *handle)
{
    if (address->any.sa_family != ofi_tcp_own_address(ofi_transport_of(base)).any.sa_family)
        return fcx_services.fail(-EAFNOSUPPORT, "this endpoint cannot reach %s",
                                 fcx_ip_format(address).text);
    return base->ops.peer_add(base, address, fcx_ip_len(address), handle);
}

int fcx_ofi_tcp_choose_ops(struct ofi_transport *transport)
{
    transport->base.ops.peer_add_socket = peer_add_socket;
    return 0;
}
