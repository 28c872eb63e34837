/* How addresses reach libfabric's address vector. */
#include "../../providers/ofi/ofi.h"
#include "endpoint/layer.h"

#include <criterion/criterion.h>

#include <string.h>

#define RANKS 300

static const struct fi_ops_av *real;
static int calls;
static bool refusing;

static int count_insert(struct fid_av *av, const void *addresses, size_t count, fi_addr_t *handles,
                        uint64_t flags, void *context)
{
    calls++;
    return refusing ? -FI_EINVAL : real->insert(av, addresses, count, handles, flags, context);
}

static int gather_copies(void *arg, const void *mine, void *all, size_t len)
{
    (void)arg;
    for (size_t rank = 0; rank < RANKS; rank++)
        memcpy((char *)all + rank * len, mine, len);
    return 0;
}

Test(av, a_job_is_inserted_at_once_and_a_limit_on_endpoints_is_none_on_peers, .timeout = 60)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = "tcp", .nic = "lo"};
    struct fabctx_ep *ep;
    cr_assert_eq(fabctx_ep_open(&opts, &ep), 0);
    struct ofi_transport *transport = ofi_transport_of(fcx_ep_transport(ep));
    struct fi_ops_av *original = transport->av->ops, counting = *original;
    real = original;
    counting.insert = count_insert;
    transport->av->ops = &counting;
    cr_assert_eq(fabctx_connect_all(ep, RANKS, gather_copies, NULL), 0);
    cr_assert(calls == 1 && fcx_ep_peers(ep)->count == RANKS);

    /* This is what opx states. */
    transport->fabric->info->domain_attr->ep_cnt = 160;
    refusing = true;
    fabctx_peer peer;
    cr_assert_eq(
        fabctx_peer_add_native(ep, transport->base.address, transport->base.address_len, 0, &peer),
        -EINVAL);
    cr_assert_eq(fcx_ep_peers(ep)->count, RANKS);
    transport->av->ops = original;
    cr_assert_eq(fabctx_ep_close(ep, 0), 0);
}
