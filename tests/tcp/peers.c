/* Adding and removing many peers. */
#include "support/op.h"
#include "support/process.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define MANY 1000

JOB_TEST(peers, a_removal_makes_no_pass_over_the_records, .ranks = 1, .features = FABCTX_SOURCE)
{
    const size_t size = MANY * sizeof(struct op);
    struct op *ops = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sockaddr_in address;
    size_t len = sizeof(address);
    fabctx_peer peer;
    CHECK(ops != MAP_FAILED);
    CHECK_OK(fabctx_ep_native_address(rank->ep, &address, &len));
    for (uint32_t i = 0; i < MANY; i++) {
        /* Each address is added twice. Nothing connects to them. */
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + i / 2);
        CHECK_OK(fabctx_peer_add_native(rank->ep, &address, len, i + 1, &peer));
        CHECK_OK(fabctx_recv(rank->ep, peer, 1, 0, NULL, 0, NULL, op_start(&ops[i])));
    }
    CHECK_OK(mprotect(ops, size, PROT_NONE));
    for (peer = 1; peer <= MANY; peer++)
        CHECK_OK(fabctx_peer_remove(rank->ep, peer));
    CHECK_OK(mprotect(ops, size, PROT_READ | PROT_WRITE));
    CHECK_EQ(fabctx_progress(rank->ep), MANY);
    CHECK(strstr(fabctx_last_error(), "was removed"));
    for (int i = 0; i < MANY; i++)
        CHECK(ops[i].completions == 1 && ops[i].event.status == -ECONNRESET);
    munmap(ops, size);
}

/* Allocates until malloc fails, and returns the blocks as a linked list. */
static void **exhaust_heap(void)
{
    void **taken = NULL;
    process_limit(RLIMIT_AS, "VmSize:", 0);
    for (size_t size = MIB; size >= sizeof(*taken); size -= size > 1024 ? size / 2 : 8) {
        for (void **block; (block = (void **)malloc(size)); taken = block)
            *block = (void *)taken;
    }
    return taken;
}

JOB_TEST(peers, a_rank_without_memory_leaves_none_waiting, .ranks = 3, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    void **taken = rank->id == 1 ? exhaust_heap() : NULL;
    CHECK_EQ(fabctx_connect_all(rank->ep, 3, job_allgather, rank), taken ? -ENOMEM : -EREMOTE);
    while (taken) {
        void **next = (void **)*taken;
        free((void *)taken);
        taken = next;
    }
}
