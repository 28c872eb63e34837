/* This is the code that the GPU examples share. */
#ifndef EXAMPLES_GPU_CUH
#define EXAMPLES_GPU_CUH

#include "launch.h"

#include <fabctx.h>

#include <cstdio>
#include <cstdlib>

#define CUDA(call) check_cuda(call, #call)

static void check_cuda(cudaError_t error, const char *call)
{
    if (error != cudaSuccess)
        errx(1, "%s: %s", call, cudaGetErrorString(error));
}

/* A request that is posted repeatedly. Any failure ends the program. */
struct operation {
    fabctx_req req;
    bool busy;

    static void complete(fabctx_req *req, const fabctx_event *event)
    {
        TRY(event->status);
        fabctx_container_of(req, operation, req)->busy = false;
    }

    void await(fabctx_ep *ep)
    {
        while (busy)
            TRY(fabctx_progress(ep));
    }

    /* Waits until the previous operation has completed, and returns the request to post. */
    fabctx_req *start(fabctx_ep *ep)
    {
        static const fabctx_req_ops ops = {"example", complete, nullptr, nullptr, {}};
        await(ep);
        fabctx_req_init(&req, &ops);
        busy = true;
        return &req;
    }
};

static void keep_going(void *ep)
{
    TRY(fabctx_progress(static_cast<fabctx_ep *>(ep)));
}

static fabctx_ep *open_pair(int rank)
{
    fabctx_ep_opts opts = {};
    fabctx_ep *ep;
    opts.size = sizeof(opts);
    opts.nic = "lo";
    opts.features = FABCTX_DEVICE | FABCTX_SOURCE;
    opts.rank = rank;
    TRY(fabctx_ep_open(&opts, &ep));
    TRY(fabctx_connect_all(ep, 2, launch_allgather, nullptr));
    return ep;
}

static void close_pair(fabctx_ep *ep)
{
    launch_barrier(keep_going, ep);
    TRY(fabctx_ep_close(ep, 1000));
}

static uint32_t count_argument(int argc, char **argv, uint32_t fallback)
{
    char *end = nullptr;
    long count = argc > 1 ? strtol(argv[1], &end, 10) : fallback;
    if (argc > 2 || (end && *end) || count < 1 || count > 1000000)
        errx(2, "usage: %s [COUNT], with a count from 1 to 1000000", argv[0]);
    return count;
}

#endif
