/* The loops on UCP's own calls. A module, because loading UCX installs hooks and handlers. */
#include "workloads/am_loops.h"
#include "workloads/jacobi_loops.h"
#include "workloads/rma_loops.h"
#include "workloads/threads.h"

#include <fabctx/ep.h>
#include <fabctx/mem.h>
#include <fabctx/peer.h>

#include <ucp/api/ucp.h>

#define AM_ID 1

/* What the ranks exchange. */
struct peer_info {
    char address[FABCTX_ADDRESS_MAX], key[FABCTX_KEY_MAX];
    uint64_t base;
};

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h *peers, target;
static ucp_mem_h exposed;
static ucp_rkey_h target_key;
static uint64_t target_base;
static char *requests;
static ucp_request_param_t sends[SLOTS], recvs[SLOTS], am_send;

static void check(const char *call, ucs_status_t status)
{
    if (fcx_unlikely(status != UCS_OK))
        fatal("%s failed: %s", call, ucs_status_string(status));
}

static void sent(void *request, ucs_status_t status, void *unused)
{
    (void)request, (void)unused;
    check("a UCP operation", status);
    pending--;
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                     void *unused)
{
    (void)info;
    sent(request, status, unused);
}

/* Each slot has its own request, which spares UCX an allocation. UCX uses the bytes before the
 * pointer that it is given. */
static void prepare_requests(void)
{
    ucp_context_attr_t attr = {.field_mask =
                                   UCP_ATTR_FIELD_REQUEST_SIZE | UCP_ATTR_FIELD_MEMORY_TYPES};
    check("ucp_context_query", ucp_context_query(context, &attr));
    if (self.gpu_ranks && !(attr.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)))
        fatal("this build of UCX takes no CUDA memory");
    if (self.fabric.features & FABCTX_THREADS && attr.request_size > REQUEST_HEADROOM)
        fatal("this build of UCX has requests of %zu bytes, which the threads have no room for",
              attr.request_size);
    size_t stride = slot_bytes(attr.request_size);
    char *end = requests = allocate(2 * SLOTS + 1, stride);
    uint32_t fields = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_REQUEST;
    for (size_t slot = 0; slot < SLOTS; slot++, end += 2 * stride) {
        sends[slot] =
            (ucp_request_param_t){.op_attr_mask = fields, .request = end + stride, .cb.send = sent};
        recvs[slot] = (ucp_request_param_t){
            .op_attr_mask = fields, .request = end + 2 * stride, .cb.recv = received};
    }
    am_send = sends[0];
    am_send.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    am_send.flags = UCP_AM_SEND_FLAG_EAGER;
}

FCX_INLINE bool is_pending(const char *call, ucs_status_ptr_t request)
{
    if (request && fcx_unlikely(UCS_PTR_IS_ERR(request)))
        check(call, UCS_PTR_STATUS(request));
    return request;
}

FCX_INLINE void posted(const char *call, ucs_status_ptr_t request)
{
    if (is_pending(call, request))
        pending++;
}

FCX_INLINE void poll_completions(enum style style)
{
    (void)style;
    ucp_worker_progress(worker);
}

FCX_INLINE void post_send(enum style style, size_t slot, uint32_t to, uint64_t tag, const void *buf,
                          size_t len)
{
    (void)style;
    posted("ucp_tag_send_nbx", ucp_tag_send_nbx(peers[to], buf, len, tag, &sends[slot]));
}

FCX_INLINE void post_recv(enum style style, size_t slot, uint64_t tag, void *buf, size_t len)
{
    (void)style;
    posted("ucp_tag_recv_nbx", ucp_tag_recv_nbx(worker, buf, len, tag, UINT64_MAX, &recvs[slot]));
}

FCX_INLINE void post_put(enum style style, size_t slot, size_t offset, const void *buf, size_t len)
{
    (void)style;
    posted("ucp_put_nbx",
           ucp_put_nbx(target, buf, len, target_base + offset, target_key, &sends[slot]));
}

FCX_INLINE void post_get(size_t slot, size_t offset, void *buf, size_t len)
{
    posted("ucp_get_nbx",
           ucp_get_nbx(target, buf, len, target_base + offset, target_key, &sends[slot]));
}

FCX_INLINE void post_fetch_add(size_t offset, const uint64_t *operand, uint64_t *old)
{
    ucp_request_param_t param = sends[0];
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.datatype = ucp_dt_make_contig(sizeof(*old));
    param.reply_buffer = old;
    posted("ucp_atomic_op_nbx", ucp_atomic_op_nbx(target, UCP_ATOMIC_OP_ADD, operand, 1,
                                                  target_base + offset, target_key, &param));
}

FCX_INLINE void post_flush(void)
{
    posted("ucp_ep_flush_nbx", ucp_ep_flush_nbx(target, sends));
}

FCX_INLINE void am_poll(void)
{
    ucp_worker_progress(worker);
}

/* The sender's rank travels only for verifying, so UCX is timed with no header at all. */
FCX_INLINE void am_post(uint32_t to, const void *buf, size_t len)
{
    posted("ucp_am_send_nbx",
           ucp_am_send_nbx(peers[to], AM_ID, &self.rank, am_sequence ? sizeof(self.rank) : 0, buf,
                           len, &am_send));
    await_all(STYLE_AM);
}

static ucs_status_t on_message(void *unused, const void *header, size_t header_len, void *payload,
                               size_t len, const ucp_am_recv_param_t *param)
{
    (void)unused, (void)param;
    uint32_t from = 0;
    if (header_len)
        memcpy(&from, header, sizeof(from));
    am_arrived(from, payload, len);
    return UCS_OK;
}

static uint64_t loop(const struct task *task)
{
    if (task->test == TEST_JACOBI)
        return jacobi_synchronised(task);
    return is_one_sided(task) ? rma_loop(STYLE_SEND, task) : tagged_loop(STYLE_SEND, task);
}

static void thread_sent(void *request, ucs_status_t status, void *unused)
{
    (void)unused;
    check("a UCP operation", status);
    thread_op_complete(request);
}

static void thread_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                            void *unused)
{
    (void)info;
    thread_sent(request, status, unused);
}

static bool thread_send(struct thread_op *op, uint32_t to, uint64_t tag, const void *buf,
                        size_t len)
{
    ucp_request_param_t param = {
        .op_attr_mask = sends->op_attr_mask, .request = &op->req, .cb.send = thread_sent};
    return is_pending("ucp_tag_send_nbx", ucp_tag_send_nbx(peers[to], buf, len, tag, &param));
}

static bool thread_recv(struct thread_op *op, uint64_t tag, void *buf, size_t len)
{
    ucp_request_param_t param = {
        .op_attr_mask = recvs->op_attr_mask, .request = &op->req, .cb.recv = thread_received};
    return is_pending("ucp_tag_recv_nbx",
                      ucp_tag_recv_nbx(worker, buf, len, tag, UINT64_MAX, &param));
}

static void progress(void)
{
    ucp_worker_progress(worker);
}

static void run(const struct task *task, struct result *result)
{
    if (task->test == TEST_THREADS)
        threads_run(&(struct thread_calls){thread_send, thread_recv, progress}, task, result);
    else if (task->style == STYLE_AM)
        am_run(task, result);
    else
        stopwatch_run(loop, task, result);
}

static void open_worker(void)
{
    uint64_t wanted = self.fabric.features;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | (wanted & FABCTX_AM ? UCP_FEATURE_AM : 0) |
                                       (exposes_memory() ? UCP_FEATURE_RMA : 0) |
                                       (wanted & FABCTX_ATOMIC ? UCP_FEATURE_AMO64 : 0)};
    ucp_config_t *config;
    check("ucp_config_read", ucp_config_read(NULL, NULL, &config));
    if (*settings.nic)
        check("ucp_config_modify", ucp_config_modify(config, "NET_DEVICES", self.fabric.nic));
    ucp_config_modify(config, "MM_ERROR_HANDLING", "y");
    check("ucp_init", ucp_init(&params, config, &context));
    ucp_config_release(config);

    ucp_worker_params_t mode = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                .thread_mode = wanted & FABCTX_THREADS ? UCS_THREAD_MODE_MULTI
                                                                       : UCS_THREAD_MODE_SINGLE};
    check("ucp_worker_create", ucp_worker_create(context, &mode, &worker));
    ucp_worker_attr_t granted = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    check("ucp_worker_query", ucp_worker_query(worker, &granted));
    if (granted.thread_mode < mode.thread_mode)
        fatal("this build of UCX has no thread-safe mode");
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .id = AM_ID,
                                      .cb = on_message};
    if (wanted & FABCTX_AM)
        check("ucp_worker_set_am_recv_handler", ucp_worker_set_am_recv_handler(worker, &handler));
}

static void copy_checked(char *field, size_t capacity, const void *bytes, size_t len)
{
    if (len > capacity)
        fatal("UCX made an address or key of %zu bytes; name one device with --nic", len);
    memcpy(field, bytes, len);
}

static void expose_buffer(struct peer_info *info)
{
    ucp_mem_map_params_t range = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                  .address = buffers.in,
                                  .length = buffers.len};
    void *key;
    size_t len;
    check("ucp_mem_map", ucp_mem_map(context, &range, &exposed));
    check("ucp_rkey_pack", ucp_rkey_pack(context, exposed, &key, &len));
    copy_checked(info->key, sizeof(info->key), key, len);
    ucp_rkey_buffer_release(key);
    info->base = (uintptr_t)buffers.in;
}

static void open_workload(void)
{
    struct peer_info own = {0};
    ucp_address_t *address;
    size_t len;
    buffers_open();
    open_worker();
    prepare_requests();
    check("ucp_worker_get_address", ucp_worker_get_address(worker, &address, &len));
    copy_checked(own.address, sizeof(own.address), address, len);
    ucp_worker_release_address(worker, address);
    if (exposes_memory())
        expose_buffer(&own);

    struct peer_info *infos = worker_allgather(&own, sizeof(own));
    peers = allocate(self.ranks, sizeof(ucp_ep_h));
    for (uint32_t rank = 0; rank < self.ranks; rank++) {
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                  .address = (const ucp_address_t *)infos[rank].address};
        /* The mode that fabctx uses, because it changes which protocols UCX picks. */
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        if (rank != self.rank)
            params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        check("ucp_ep_create", ucp_ep_create(worker, &params, &peers[rank]));
    }
    target = peers[partner()];
    target_base = infos[partner()].base;
    if (exposed)
        check("ucp_ep_rkey_unpack", ucp_ep_rkey_unpack(target, infos[partner()].key, &target_key));
    free(infos);
}

static void disconnect(ucp_ep_h ep)
{
    ucs_status_ptr_t request = ucp_ep_close_nbx(ep, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(request))
        return;
    for (unsigned spins = 0; ucp_request_check_status(request) == UCS_INPROGRESS; spin(&spins))
        progress();
    ucp_request_free(request);
}

static void close_workload(void)
{
    if (target_key)
        ucp_rkey_destroy(target_key);
    for (uint32_t rank = 0; rank < self.ranks; rank++)
        disconnect(peers[rank]);
    worker_barrier();
    if (exposed)
        ucp_mem_unmap(context, exposed);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    free(peers);
    free(requests);
    buffers_close();
}

BENCH_API const struct workload bench_workload = {.name = "ucp",
                                                  .raw = true,
                                                  .open = open_workload,
                                                  .run = run,
                                                  .progress = progress,
                                                  .close = close_workload};
