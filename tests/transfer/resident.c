/* Signal words, and traffic beside a kernel that never ends. */
#include "transfer/fixture.h"

static uint32_t read_word(const uint32_t *word)
{
    uint32_t value;
    gpu_copy(&value, word, sizeof(value));
    return value;
}

static uint32_t *new_word(enum gpu_kind kind)
{
    uint32_t *word = (uint32_t *)gpu_alloc(kind, 8).addr;
    gpu_copy(word, &(uint32_t){0}, sizeof(*word));
    return word;
}

static void signal_every_way(struct rank *rank)
{
    static const size_t lens[] = {0, SMALL, LARGE, HUGE};
    char *bufs[] = {filled(GPU_PLAIN, HUGE, 0), filled(GPU_PINNED, HUGE, 0)};
    uint32_t *words[] = {new_word(GPU_PLAIN), new_word(GPU_PINNED)};
    struct fabctx_mem *mem = registered(rank, bufs[0], HUGE);
    for (uint32_t i = 1; i <= 4 * FCX_COUNT(lens); i++) {
        size_t len = lens[i / 4 % FCX_COUNT(lens)];
        char *buf = bufs[rank->id && i & 1];
        uint32_t *word = words[i >> 1 & 1];
        struct op op;
        if (rank->id == 0) {
            gpu_fill(buf, len, i);
            post_half(rank, 1, buf, len, len > LARGE ? mem : NULL, &op);
        } else {
            CHECK_OK(fabctx_recv_signal(rank->ep, 0, 1, 0, buf, len, NULL, word, i, op_start(&op)));
            /* Like a kernel, this trusts the signal word alone. The word must be set no later than
             * the callback runs. */
            for (bool completed = false; read_word(word) != i; completed = op.completions) {
                CHECK(!completed);
                progress_once(rank);
            }
            CHECK(gpu_holds(buf, len, i));
        }
        CHECK_EQ(op_await(rank, &op), 0);
    }
    fabctx_mem_release(mem);
}

DEVICE_TEST(signals, the_word_follows_the_data, .ranks = 2)
{
    signal_every_way(rank);
}

DEVICE_TEST(signals, the_word_follows_the_data_on_the_direct_path, .no_endpoint = true)
{
    open_direct(rank);
    signal_every_way(rank);
}

/* Without the flush, a running kernel could see the word before the NIC's writes. */
DEVICE_TEST(signals, no_word_is_set_unless_the_direct_writes_are_flushed, .no_endpoint = true)
{
    if (!gpu_sim())
        job_skip("only the simulated device fails on request");
    open_direct(rank);
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    uint32_t *word = new_word(GPU_PLAIN);
    struct op op;
    if (rank->id == 1) {
        CHECK_OK(fabctx_recv_signal(rank->ep, 0, 1, 0, buf, LARGE, NULL, word, 1, op_start(&op)));
        gpu_sim()->fail("cuFlushGPUDirectRDMAWrites", 1);
    } else {
        post_half(rank, 1, buf, LARGE, NULL, &op);
    }
    CHECK_EQ(op_await(rank, &op), -EIO);
    CHECK_EQ(read_word(word), 0);
}

static int receive_with(struct rank *rank, char *buf, uint32_t *word, struct op *op)
{
    return fabctx_recv_signal(rank->ep, 0, 1, 0, buf, 8, NULL, word, 7, op_start(op));
}

DEVICE_TEST(signals, bad_words_are_refused_and_failures_set_none, .ranks = 1)
{
    char *buf = filled(GPU_PLAIN, 16, 0);
    uint32_t *word = new_word(GPU_PLAIN), on_stack;
    struct gpu_buffer freed = gpu_alloc(GPU_PLAIN, 32 * MIB);
    struct op op;
    gpu_free(freed);
    CHECK_ERROR(receive_with(rank, buf, (uint32_t *)freed.addr, &op), -EFAULT, "freed");
    CHECK_ERROR(receive_with(rank, buf, NULL, &op), -EINVAL, "signal word is NULL");
    CHECK_ERROR(receive_with(rank, buf, (uint32_t *)((char *)word + 2), &op), -EINVAL,
                "misaligned");
    CHECK_ERROR(receive_with(rank, buf, &on_stack, &op), -EINVAL, "cudaHostAlloc");
    CHECK_ERROR(receive_with(rank, buf, new_word(GPU_MANAGED), &op), -EINVAL, "cudaMalloc");

    CHECK_OK(receive_with(rank, buf, word, &op));
    CHECK_OK(fabctx_cancel(rank->ep, &op.req));
    CHECK_EQ(op_await(rank, &op), -ECANCELED);
    CHECK_OK(receive_with(rank, buf, word, &op));
    send_now(rank, 0, 1, "more than eight bytes", 20);
    CHECK_EQ(op_await(rank, &op), -EMSGSIZE);
    CHECK_EQ(read_word(word), 0);
}

/* No call may wait for a running kernel, as one did in libfabric's issue 6124. Pinned memory, the
 * copy streams, the rings and their mappings are all first made while the kernel runs. */
static void work_beside_a_kernel(struct rank *rank, CUstream stream, bool direct)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    char *buf = filled(GPU_PLAIN, 3 * MIB, 0), *other = filled(GPU_PLAIN, 3 * MIB, 0);
    char *huge = filled(GPU_PLAIN, HUGE, 0);
    CUstream ordered = gpu_stream_create();
    struct op op;
    configure(domain, (struct fabctx_cache_opts){.max_entries = 1});
    gpu_resident_begin(stream);

    pass(rank, buf, SMALL, NULL);
    pass(rank, buf, LARGE, NULL);
    touch(domain, buf, 3 * MIB, 0);
    touch(domain, other, 3 * MIB, 0);
    struct fabctx_mem *mem = registered(rank, buf, 3 * MIB);
    pass(rank, buf, 3 * MIB, mem);
    fabctx_mem_release(mem);
    pass(rank, huge, HUGE, NULL);
    CHECK(counters_of(domain).evicted >= 2 && counters_of(domain).misses >= 3);
    CHECK_EQ(device_counters(rank).received_device_ring, !direct && rank->id);
    struct fabctx_message message = {rank->other, 1, 0, buf, SMALL, NULL, op_start(&op)};
    if (!direct) {
        CHECK_OK(fabctx_stream_exchange(rank->ep, ordered, &message, rank->id == 0, &message,
                                        rank->id == 1));
        CHECK_EQ(op_await(rank, &op), 0);
    }

    job_barrier(rank);
    CHECK(gpu_resident_end());
}

DEVICE_TEST(resident, on_the_default_stream, .ranks = 2)
{
    skip_if_path_is_forced();
    work_beside_a_kernel(rank, NULL, false);
}

DEVICE_TEST(resident, on_another_stream, .ranks = 2)
{
    skip_if_path_is_forced();
    work_beside_a_kernel(rank, gpu_stream_create(), false);
}

DEVICE_TEST(resident, on_the_direct_path, .no_endpoint = true)
{
    open_direct(rank);
    if (job_provider_is("ucx"))
        job_skip("UCX's own GPU calls wait for a resident kernel");
    work_beside_a_kernel(rank, gpu_stream_create(), true);
}
