/* What one-sided operations ask of a provider. The real shm runs under these spies. */
#include "../providers/ofi/ofi.h"
#include "endpoint/layer.h"
#include "support/window.h"

#include <rdma/fi_atomic.h>

static struct fcx_transport_ops real_transport;
static int flushes;

static int fail_first_flush(struct fcx_transport *transport, const struct fcx_op *op,
                            struct fabctx_req *req)
{
    if (op->code == FCX_OP_FLUSH && ++flushes == 1)
        return -EIO;
    return real_transport.post(transport, op, req);
}

JOB_TEST(one_sided, a_flush_that_failed_is_sent_again, .ranks = 1, .features = FABCTX_RMA)
{
    struct window window = open_window(rank, 8, BOTH);
    struct op flush;
    real_transport = fcx_ep_transport(rank->ep)->ops;
    fcx_ep_transport(rank->ep)->ops.post = fail_first_flush;
    CHECK_OK(access_now(rank, ACCESS_PUT, window.remotes[0], "written", 8));
    CHECK_OK(fabctx_flush(rank->ep, 0, op_start(&flush)));
    CHECK_EQ(op_await(rank, &flush), -EIO);
    flush_now(rank, 0);
    CHECK(flushes == 2 && strcmp(window.memory, "written") == 0);
    flush_now(rank, 0);
    CHECK_EQ(flushes, 2);
    close_window(rank, &window);
}

static struct fi_ops_atomic real_atomics;
static int delivered;

static ssize_t spy_on_fetch(struct fid_ep *ep, const struct fi_msg_atomic *message,
                            struct fi_ioc *result, void **desc, size_t count, uint64_t flags)
{
    ssize_t status = real_atomics.readwritemsg(ep, message, result, desc, count, flags);
    delivered += !status && flags & FI_DELIVERY_COMPLETE;
    return status;
}

static ssize_t spy_on_compare(struct fid_ep *ep, const struct fi_msg_atomic *message,
                              const struct fi_ioc *compare, void **compare_desc,
                              size_t compare_count, struct fi_ioc *result, void **desc,
                              size_t count, uint64_t flags)
{
    ssize_t status = real_atomics.compwritemsg(ep, message, compare, compare_desc, compare_count,
                                               result, desc, count, flags);
    delivered += !status && flags & FI_DELIVERY_COMPLETE;
    return status;
}

JOB_TEST(one_sided, without_ordered_reads_an_atomic_asks_for_delivery, .ranks = 1,
         .features = FABCTX_ATOMIC)
{
    static struct fi_ops_atomic spies;
    struct window window = open_window(rank, 8, BOTH);
    struct ofi_transport *transport = ofi_transport_of(fcx_ep_transport(rank->ep));
    struct op op;
    uint64_t old = 9;
    spies = real_atomics = *transport->ep->atomic;
    spies.readwritemsg = spy_on_fetch;
    spies.compwritemsg = spy_on_compare;
    transport->ep->atomic = &spies;
    transport->ordered_write_limit = 0;

    CHECK(access_now(rank, ACCESS_ATOMIC, window.remotes[0], &old, 8) == 0 && old == 0);
    CHECK_OK(fabctx_atomic64(rank->ep, window.remotes[0], 0, FABCTX_COMPARE_SWAP, 6, 1, &old,
                             op_start(&op)));
    CHECK(op_await(rank, &op) == 0 && old == 1);
    CHECK(*(uint64_t *)window.memory == 6 && delivered == 2);
    close_window(rank, &window);
}

static size_t ordered_write_limit(char *provider, uint64_t order)
{
    struct fi_info info = {.tx_attr = &(struct fi_tx_attr){.msg_order = order, .inject_size = 64},
                           .ep_attr = &(struct fi_ep_attr){.max_order_raw_size = 4096},
                           .fabric_attr = &(struct fi_fabric_attr){.prov_name = provider}};
    return fcx_ofi_ordered_write_limit(&(struct ofi_fabric){.info = &info});
}

Test(one_sided, psm_is_trusted_to_order_only_what_fits_its_smallest_packet, .timeout = 60)
{
    const size_t smallest_mtu = 256;
    cr_assert_lt(ordered_write_limit("psm2", FI_ORDER_RAW), smallest_mtu / 2);
    cr_assert_lt(ordered_write_limit("psm3", FI_ORDER_RAW), smallest_mtu / 2);
    cr_assert_eq(ordered_write_limit("verbs;ofi_rxm", FI_ORDER_RAW), 4096);
    cr_assert_eq(ordered_write_limit("cxi", 0), 0);
}
