/* This program runs Jacobi sweeps on two ranks, which exchange their halos in stream order. The
 * host never synchronises with the GPU between steps. At the end, each rank checks its half against
 * a whole grid that it has computed by itself.
 *
 *     jacobi [STEPS]             FABCTX_PROVIDER chooses the provider
 */
#include "common/gpu.cuh"

#include <cstring>
#include <vector>

enum {
    WIDTH = 1024,
    ROWS = 256, /* of each rank */
    AHEAD = 8   /* the steps that the host queues before the GPU has run them */
};

static uint32_t steps = 1000;

/*
 * A moving source keeps the grid from converging, so that a stale halo always changes the result.
 */
static __global__ void sweep(const float *from, float *to, uint32_t step)
{
    int x = threadIdx.x, i = (blockIdx.x + 1) * WIDTH + x;
    if (x > 0 && x < WIDTH - 1)
        to[i] = (from[i - WIDTH] + from[i + WIDTH] + from[i - 1] + from[i + 1]) * 0.25f +
                (x == step % WIDTH);
}

/* A range of rows of the whole grid, with one halo row above and one below. */
struct slab {
    int rows;
    float *grids[2];

    slab(int first_row, int row_count) : rows(row_count)
    {
        std::vector<float> start((rows + 2) * WIDTH);
        for (size_t i = 0; i < start.size(); i++)
            start[i] = (first_row * WIDTH + i) * 2654435761u % 1009;
        for (float *&grid : grids) {
            CUDA(cudaMalloc(&grid, start.size() * sizeof(float)));
            CUDA(cudaMemcpy(grid, start.data(), start.size() * sizeof(float), cudaMemcpyDefault));
        }
        CUDA(cudaDeviceSynchronize());
    }

    float *advance(cudaStream_t stream, uint32_t step)
    {
        sweep<<<rows, WIDTH, 0, stream>>>(grids[step % 2], grids[(step + 1) % 2], step);
        CUDA(cudaGetLastError());
        return grids[(step + 1) % 2];
    }

    std::vector<float> result(int first_row)
    {
        std::vector<float> cells(ROWS * WIDTH);
        CUDA(cudaDeviceSynchronize());
        CUDA(cudaMemcpy(cells.data(), grids[steps % 2] + (first_row + 1) * WIDTH,
                        cells.size() * sizeof(float), cudaMemcpyDefault));
        return cells;
    }
};

static void run(int rank)
{
    static operation sends[AHEAD], receives[AHEAD];
    fabctx_ep *ep = open_pair(rank);
    fabctx_peer other = 1 - rank;
    cudaStream_t stream;
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    /*
     * The expected result is computed first, because the first launch of a kernel waits for the
     * whole GPU, and would deadlock with a stream that waits for a message.
     */
    slab whole(0, 2 * ROWS), half(rank * ROWS, ROWS);
    for (uint32_t step = 0; step < steps; step++)
        whole.advance(stream, step);
    std::vector<float> expected = whole.result(rank * ROWS);
    launch_barrier(keep_going, ep);

    for (uint32_t step = 0; step < steps; step++) {
        fabctx_message send = {}, receive = {};
        send.req = sends[step % AHEAD].start(ep);
        receive.req = receives[step % AHEAD].start(ep);
        float *grid = half.advance(stream, step);
        send.buf = grid + (rank == 0 ? ROWS : 1) * WIDTH;
        receive.buf = grid + (rank == 0 ? ROWS + 1 : 0) * WIDTH;
        send.len = receive.len = WIDTH * sizeof(float);
        send.peer = receive.peer = other;
        TRY(fabctx_stream_exchange(ep, stream, &send, 1, &receive, 1));
    }
    for (int i = 0; i < AHEAD; i++) {
        sends[i].await(ep);
        receives[i].await(ep);
    }

    EXPECT(half.result(0) == expected);
    if (rank == 0)
        printf("after %u steps in stream order, two ranks agree with one\n", steps);
    close_pair(ep);
}

int main(int argc, char **argv)
{
    steps = count_argument(argc, argv, steps);
    return launch(2, run);
}
