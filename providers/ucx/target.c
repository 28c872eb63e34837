/* The target's side of emulated operations. */
#include "emulation.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A get is answered from a copy, since the memory may be released before UCX has sent it all. */
struct reply {
    struct fcx_link link;
    struct ucx_reply_header header;
    _Alignas(uint64_t) char bytes[];
};

static int compare_ids(const void *first, const void *second)
{
    uint64_t a = ((const struct fcx_mr *)first)->region_id,
             b = ((const struct fcx_mr *)second)->region_id;
    return (a > b) - (a < b);
}

int fcx_ucx_add_region(struct ucx_fabric *fabric, struct ucx_mr *mr)
{
    pthread_mutex_lock(&fabric->mutex);
    mr->base.region_id = ++fabric->last_region_id;
    bool stored = tsearch(mr, &fabric->regions, compare_ids);
    pthread_mutex_unlock(&fabric->mutex);
    return stored ? 0 : fabric->services->fail(-ENOMEM, "out of memory for a registration");
}

void fcx_ucx_remove_region(struct ucx_fabric *fabric, struct ucx_mr *mr)
{
    pthread_mutex_lock(&fabric->mutex);
    tdelete(mr, &fabric->regions, compare_ids);
    pthread_mutex_unlock(&fabric->mutex);
}

static bool may_reach(const struct ucx_fabric *fabric, const struct ucx_request *request)
{
    const struct ucx_mr *const *found =
        tfind(&(struct fcx_mr){.region_id = request->region_id}, &fabric->regions, compare_ids);
    if (!found)
        return false;
    uint64_t offset = request->address - (*found)->address;
    return offset <= (*found)->len && request->len <= (*found)->len - offset;
}

#define APPLY(word, request, member)                                                               \
    ((request)->atomic == FABCTX_COMPARE_SWAP                                                      \
         ? __sync_val_compare_and_swap(word, (request)->compare.member, (request)->operand.member) \
     : (request)->atomic == FABCTX_SWAP                                                            \
         ? __atomic_exchange_n(word, (request)->operand.member, __ATOMIC_SEQ_CST)                  \
         : __atomic_fetch_add(word, (request)->operand.member, __ATOMIC_SEQ_CST))

static void execute(const struct ucx_request *request, const void *in, void *out)
{
    void *memory = (void *)(uintptr_t)request->address;
    if (request->kind == UCX_REQUEST_PUT)
        memcpy(memory, in, request->len);
    else if (request->kind == UCX_REQUEST_GET)
        memcpy(out, memory, request->len);
    else if (request->len == sizeof(uint32_t))
        *(uint32_t *)out = APPLY((uint32_t *)memory, request, u32);
    else
        *(uint64_t *)out = APPLY((uint64_t *)memory, request, u64);
}

static bool is_valid(const struct ucx_request *request, size_t data_len)
{
    if (request->kind == UCX_REQUEST_ATOMIC)
        return request->len == sizeof(uint32_t) || request->len == sizeof(uint64_t);
    return request->len <= UCX_FRAGMENT_MAX &&
           (request->kind == UCX_REQUEST_PUT ? data_len == request->len
                                             : request->kind == UCX_REQUEST_GET);
}

static void free_reply(struct reply *reply)
{
    fcx_list_remove(&reply->link);
    free(reply);
}

static void on_replied(void *request, ucs_status_t status, void *reply)
{
    (void)status;
    ucp_request_free(request);
    free_reply(reply);
}

ucs_status_t fcx_ucx_on_request(void *arg, const void *header, size_t header_len, void *data,
                                size_t len, const ucp_am_recv_param_t *param)
{
    struct ucx_transport *transport = arg;
    struct ucx_fabric *fabric = transport->fabric;
    struct ucx_request request;
    if (header_len != sizeof(request) || !(param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP))
        return UCS_OK;
    memcpy(&request, header, sizeof(request));
    ucs_status_t status = is_valid(&request, len) ? UCS_OK : UCS_ERR_INVALID_PARAM;
    size_t reply_len = status == UCS_OK && request.kind != UCX_REQUEST_PUT ? request.len : 0;
    struct reply *reply = malloc(sizeof(*reply) + reply_len);
    /* Without memory for the data, a bare header can still report that. */
    if (!reply) {
        status = UCS_ERR_NO_MEMORY;
        reply = malloc(sizeof(*reply));
    }
    if (!reply)
        return UCS_OK;

    /* Held while copying, so that nothing is touched once a release has returned. */
    pthread_mutex_lock(&fabric->mutex);
    if (status == UCS_OK && !may_reach(fabric, &request))
        status = UCS_ERR_REJECTED;
    if (status == UCS_OK)
        execute(&request, data, reply->bytes);
    pthread_mutex_unlock(&fabric->mutex);

    reply->header = (struct ucx_reply_header){.serial = request.serial, .status = status};
    fcx_list_append(&transport->replies, &reply->link);
    ucs_status_ptr_t result = ucx_send_am(
        param->reply_ep, UCX_AM_REPLY, (struct iovec){&reply->header, sizeof(reply->header)},
        (struct iovec){reply->bytes, status == UCS_OK ? reply_len : 0}, on_replied, reply);
    if (!UCS_PTR_IS_PTR(result))
        free_reply(reply);
    return UCS_OK;
}

void fcx_ucx_free_replies(struct ucx_transport *transport)
{
    FCX_FOR_EACH (link, &transport->replies)
        free(fabctx_container_of(link, struct reply, link));
}
