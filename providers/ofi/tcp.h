/* Endpoints on the kernel's TCP. The provider has one listener for each endpoint, and one
 * connection for each peer, which either side may have opened. It has no call to ask about a
 * connection or to end one, so these files work on its sockets:
 *
 *   tcp_listen.c   opens the endpoint at a given host and port
 *   tcp_peers.c    adds peers by their host and port, probes them, and disconnects them
 *   tcp_close.c    closes the endpoint without losing what it has sent
 */
#ifndef FCX_OFI_TCP_H
#define FCX_OFI_TCP_H

#include "common/descriptors.h"
#include "common/ip.h"
#include "common/sockets.h"
#include "ofi.h"

static inline union fcx_socket_address ofi_tcp_address_of(const struct fi_info *info)
{
    return fcx_ip_from(info->src_addr, info->src_addrlen);
}

static inline union fcx_socket_address ofi_tcp_own_address(const struct ofi_transport *transport)
{
    return fcx_ip_from(transport->base.address, transport->base.address_len);
}

/* tcp_listen.c */
/* Whether an endpoint on this entry of libfabric's can listen there. */
bool fcx_ofi_tcp_can_listen(const struct fi_info *info, const union fcx_socket_address *listen);
/* Describes why no entry for the config's provider and NIC can, and returns the status. */
int fcx_ofi_tcp_explain_listen(const struct fcx_fabric_config *config);
/* Opens the fid_ep, and has `enable` bind and enable it. */
int fcx_ofi_tcp_open_endpoint(struct ofi_transport *transport,
                              const union fcx_socket_address *listen,
                              int (*enable)(struct ofi_transport *));

/* tcp_peers.c */
/* Replaces or wraps those of an open transport's ops that deal with peers. */
int fcx_ofi_tcp_choose_ops(struct ofi_transport *transport);

/* tcp_close.c */
/* A hash of an IP address and its port; never 0. */
uint32_t fcx_ofi_socket_key(const struct sockaddr *address);
/* Called once the transport has its fid_ep. */
void fcx_ofi_tcp_opened(struct ofi_transport *transport);
/* Closes that, and returns the result of fi_close. */
int fcx_ofi_tcp_close_endpoint(struct ofi_transport *transport);

#endif
