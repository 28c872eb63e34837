/* Peers' keys, and one-sided operations. */
#include "emulation.h"

#include "common/op.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* The bytes of UCX's shortest key: a map of memory domains, and a memory type. */
#define PACKED_KEY_MIN 9

/* Unpacking needs a connection, so it waits for the first use. */
struct ucx_key {
    ucp_rkey_h unpacked;
    /* The same, once UCX has accepted a put or a get with it. It stays NULL for a revocable key. */
    ucp_rkey_h fast_path;
    struct fcx_link link;
    char packed[];
};

static struct ucx_key *key_of(const struct fcx_rkey *rkey)
{
    return (struct ucx_key *)(uintptr_t)rkey->key;
}

int fcx_ucx_key_import(struct fcx_transport *base, uint64_t handle, const void *bytes, size_t len,
                       uint64_t offset, struct fcx_rkey *rkey)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    const struct fcx_services *services = transport->fabric->services;
    uint64_t address;
    if (len < sizeof(address) + PACKED_KEY_MIN)
        return services->fail(-EINVAL, "this is no key of ucx; pass what fabctx_mem_export gave");
    struct ucx_key *key = malloc(sizeof(*key) + len - sizeof(address));
    if (!key)
        return services->fail(-ENOMEM, "out of memory for a key");
    key->unpacked = key->fast_path = NULL;
    memcpy(&address, bytes, sizeof(address));
    memcpy(key->packed, (const char *)bytes + sizeof(address), len - sizeof(address));
    fcx_list_append(&transport->keys, &key->link);
    *rkey = (struct fcx_rkey){
        .handle = handle, .base = le64toh(address) + offset, .key = (uintptr_t)key};
    return 0;
}

static void release(struct ucx_key *key)
{
    if (key->unpacked)
        ucp_rkey_destroy(key->unpacked);
    fcx_list_remove(&key->link);
    free(key);
}

void fcx_ucx_key_release(struct fcx_transport *base, struct fcx_rkey *rkey)
{
    (void)base;
    release(key_of(rkey));
}

void fcx_ucx_release_keys(struct ucx_transport *transport)
{
    FCX_FOR_EACH (link, &transport->keys)
        release(fabctx_container_of(link, struct ucx_key, link));
}

static int unpack(const struct ucx_transport *transport, ucp_ep_h ep, struct ucx_key *key)
{
    ucp_rkey_h unpacked;
    ucs_status_t status = ucp_ep_rkey_unpack(ep, key->packed, &unpacked);
    if (status != UCS_OK)
        return fcx_ucx_fail(transport->fabric->services, "ucp_ep_rkey_unpack", status);
    key->unpacked = unpacked;
    return 0;
}

static ucs_status_ptr_t atomic(ucp_ep_h ep, const struct fcx_op *op, uint64_t address,
                               ucp_rkey_h key, ucp_request_param_t *param)
{
    static const ucp_atomic_op_t codes[] = {[FABCTX_ADD] = UCP_ATOMIC_OP_ADD,
                                            [FABCTX_FETCH_ADD] = UCP_ATOMIC_OP_ADD,
                                            [FABCTX_SWAP] = UCP_ATOMIC_OP_SWAP,
                                            [FABCTX_COMPARE_SWAP] = UCP_ATOMIC_OP_CSWAP};
    struct fcx_atomic_words *words = op->buf;
    const union fcx_word *argument = &words->operand;
    /* Even a plain add fetches. Otherwise UCX never reports it, and frees our request as its
     * own. */
    param->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param->datatype = ucp_dt_make_contig(op->len);
    param->reply_buffer = &words->result;
    /* UCX takes the new value from where it will put the old one. */
    if (op->atomic == FABCTX_COMPARE_SWAP) {
        words->result = words->operand;
        argument = &words->compare;
    }
    return ucp_atomic_op_nbx(ep, codes[op->atomic], argument, 1, address, key, param);
}

static void on_flushed(void *request, ucs_status_t status, void *unused)
{
    (void)unused;
    ucx_finish(request, status == UCS_OK ? UCX_FLUSHED : status);
}

int fcx_ucx_post_one_sided(struct ucx_transport *transport, const struct fcx_op *op,
                           struct fabctx_req *req)
{
    struct ucx_peer *peer = ucx_peer_of(op->handle);
    if (op->code == FCX_OP_FLUSH && !peer->ep && !peer->failed)
        return FCX_DONE;
    int status = fcx_ucx_prepare(transport, peer);
    if (status)
        return status;
    ucp_request_param_t param = transport->send_param;
    param.request = transport->free_slots;
    if (op->code == FCX_OP_FLUSH) {
        param.cb.send = on_flushed;
        transport->free_slots->tag = op->handle;
        return ucx_outcome(transport, "ucp_ep_flush_nbx", ucp_ep_flush_nbx(peer->ep, &param), req);
    }

    struct ucx_key *key = key_of(op->rkey);
    uint64_t address = op->rkey->base + op->offset;
    /* The emulation copies with the CPU, so it cannot use a local GPU buffer. */
    bool can_emulate = op->rkey->region_id && !op->on_device;
    if (fcx_unlikely(!key->fast_path)) {
        if (op->rkey->revocable && can_emulate)
            return fcx_ucx_post_emulated(transport, op, req);
        status = key->unpacked ? 0 : unpack(transport, peer->ep, key);
        if (status)
            return status;
    }
    if (op->code == FCX_OP_ATOMIC)
        return ucx_outcome(transport, "ucp_atomic_op_nbx",
                           atomic(peer->ep, op, address, key->unpacked, &param), req);
    ucx_describe_buffer(&param, op->mr, op->on_device);
    bool gets = op->code == FCX_OP_GET;
    ucs_status_ptr_t result =
        gets ? ucp_get_nbx(peer->ep, op->buf, op->len, address, key->unpacked, &param)
             : ucp_put_nbx(peer->ep, op->buf, op->len, address, key->unpacked, &param);
    /* With FABCTX_ATOMIC, UCX 1.22 runs its older protocols, which have no software put or get. */
    if (result == UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED) && can_emulate)
        return fcx_ucx_post_emulated(transport, op, req);
    if (!UCS_PTR_IS_ERR(result) && !op->rkey->revocable)
        key->fast_path = key->unpacked;
    return ucx_outcome(transport, gets ? "ucp_get_nbx" : "ucp_put_nbx", result, req);
}

static FCX_SAME_ARGUMENTS int put_slow(struct fcx_transport *base, const struct fcx_rkey *rkey,
                                       uint64_t offset, const void *buf, size_t len,
                                       struct fabctx_req *req)
{
    struct fcx_op op = fcx_put_op(rkey, offset, buf, len);
    return fcx_ucx_post_one_sided(ucx_transport_of(base), &op, req);
}

int fcx_ucx_put(struct fcx_transport *base, const struct fcx_rkey *rkey, uint64_t offset,
                const void *buf, size_t len, struct fabctx_req *req)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    ucp_ep_h ep = ucx_peer_of(rkey->handle)->ep;
    ucp_rkey_h key = key_of(rkey)->fast_path;
    if (fcx_unlikely(!ep) || fcx_unlikely(!key) || fcx_unlikely(!transport->free_slots))
        return put_slow(base, rkey, offset, buf, len, req);
    transport->send_param.request = transport->free_slots;
    return ucx_outcome(transport, "ucp_put_nbx",
                       ucp_put_nbx(ep, buf, len, rkey->base + offset, key, &transport->send_param),
                       req);
}
