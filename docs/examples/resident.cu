/* In this program, one resident kernel consumes messages from a ring of buffers, and checks every
 * word of each. It learns of each arrival from the signal word of fabctx_recv_signal.
 *
 *     resident [MESSAGES]        FABCTX_PROVIDER chooses the provider
 */
#include "common/gpu.cuh"

#include <fabctx/signal.cuh>

enum {
    SLOTS = 64,
    WORDS = 256,
    BATCH = SLOTS / 2, /* one credit lets the sender send this many messages */
    TAG_DATA = 1,
    TAG_CREDIT
};

struct ring {
    uint32_t messages[SLOTS][WORDS];
    uint32_t signals[SLOTS];
};

/* This lies in mapped host memory, so that the host can follow the kernel's progress. */
struct tally {
    volatile uint32_t consumed, wrong, gave_up;
};

static uint32_t total = 100000;

static __host__ __device__ uint32_t word_of(uint32_t message, uint32_t i)
{
    return message * 2654435761u + i;
}

static __global__ void consume(ring *ring, tally *tally, uint32_t count)
{
    for (uint32_t n = 0; n < count; n++) {
        bool late = threadIdx.x == 0 &&
                    !fabctx_signal_wait(&ring->signals[n % SLOTS], n + 1, 10000000000ull);
        if (__syncthreads_or(late)) {
            tally->gave_up = 1;
            return;
        }
        int wrong =
            __syncthreads_count(ring->messages[n % SLOTS][threadIdx.x] != word_of(n, threadIdx.x));
        if (threadIdx.x == 0) {
            if (wrong)
                tally->wrong = tally->wrong + 1;
            tally->consumed = n + 1;
        }
    }
}

static void produce(fabctx_ep *ep)
{
    static uint32_t messages[SLOTS][WORDS];
    static operation sends[SLOTS], credit;
    for (uint32_t n = 0; n < total; n++) {
        if (n % BATCH == 0) {
            TRY(fabctx_recv(ep, FABCTX_PEER_ANY, TAG_CREDIT, 0, NULL, 0, NULL, credit.start(ep)));
            credit.await(ep);
        }
        fabctx_req *req = sends[n % SLOTS].start(ep);
        for (uint32_t i = 0; i < WORDS; i++)
            messages[n % SLOTS][i] = word_of(n, i);
        TRY(fabctx_send(ep, 1, TAG_DATA, messages[n % SLOTS], sizeof(messages[0]), NULL, req));
    }
    for (operation &send : sends)
        send.await(ep);
}

static void feed_kernel(fabctx_ep *ep)
{
    static operation receives[SLOTS], credit;
    ring *ring;
    tally *tally;
    CUDA(cudaMalloc(&ring, sizeof(*ring)));
    CUDA(cudaMemset(ring, 0, sizeof(*ring)));
    CUDA(cudaHostAlloc(&tally, sizeof(*tally), cudaHostAllocMapped));
    tally->consumed = tally->wrong = tally->gave_up = 0;
    CUDA(cudaDeviceSynchronize());
    consume<<<1, WORDS>>>(ring, tally, total);
    CUDA(cudaGetLastError());

    for (uint32_t n = 0; n < total && !tally->gave_up; n++) {
        /* A slot is free once the kernel has finished with its last message. */
        while (n >= tally->consumed + SLOTS && !tally->gave_up)
            TRY(fabctx_progress(ep));
        uint32_t slot = n % SLOTS;
        TRY(fabctx_recv_signal(ep, FABCTX_PEER_ANY, TAG_DATA, 0, ring->messages[slot],
                               sizeof(ring->messages[slot]), NULL, &ring->signals[slot], n + 1,
                               receives[slot].start(ep)));
        if (n % BATCH == BATCH - 1 || n == total - 1)
            TRY(fabctx_send(ep, 0, TAG_CREDIT, NULL, 0, NULL, credit.start(ep)));
    }
    while (tally->consumed < total && !tally->gave_up)
        TRY(fabctx_progress(ep));
    CUDA(cudaDeviceSynchronize());
    EXPECT(!tally->gave_up && !tally->wrong);
    printf("one kernel consumed %u messages, and none was lost or torn\n", tally->consumed);
}

static void run(int rank)
{
    fabctx_ep *ep = open_pair(rank);
    if (rank == 0)
        produce(ep);
    else
        feed_kernel(ep);
    close_pair(ep);
}

int main(int argc, char **argv)
{
    total = count_argument(argc, argv, total);
    return launch(2, run);
}
