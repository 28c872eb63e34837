#include "workloads/peers.h"

#include "harness/worker.h"

#include <fabctx.h>

#include <errno.h>
#include <glob.h>
#include <malloc.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

static struct fabctx_ep *ep;

static double heap_bytes(void)
{
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif
    return (double)heap.uordblks + (double)heap.hblkhd;
}

double count_open_fds(void)
{
    glob_t open = {0};
    glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &open);
    size_t count = open.gl_pathc;
    globfree(&open);
    return (double)count;
}

/* Changes our address into a different one for each `number`, and returns its length. An address of
 * unknown form stays as it is. */
static size_t synthesize_address(char *address, size_t len, uint32_t number)
{
    struct sockaddr_in inet;
    memcpy(&inet, address, sizeof(inet));
    if (starts_with(self.fabric.provider, "psm2")) {
        uint32_t beyond_any_pid = (UINT32_C(1) << 30) + number;
        memcpy(address + sizeof(uint32_t), &beyond_any_pid, sizeof(beyond_any_pid));
    } else if (strcmp(self.fabric.provider, "shm") == 0) {
        char *end = strchr(address, '\0');
        return (size_t)(end - address) + (size_t)sprintf(end, ":%u", number) + 1;
    } else if (len == sizeof(inet) && inet.sin_family == AF_INET) {
        inet.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + number);
        memcpy(address, &inet, sizeof(inet));
    }
    return len;
}

void add_synthetic_peers(const struct task *task, const void *own, size_t len,
                         bool (*add)(const void *address, size_t len), struct result *result)
{
    static char address[FABCTX_ADDRESS_MAX + sizeof(":4294967295")];
    double open = count_open_fds(), heap = heap_bytes();
    int64_t start = fcx_now();
    uint32_t added = 0;
    for (; added < task->count; added++) {
        memcpy(address, own, len);
        if (!add(address, synthesize_address(address, len, added)))
            break;
    }
    result->seconds = seconds_since(start);
    result->operations = added;
    result->values[PEERS_HEAP_BYTES] = heap_bytes() - heap;
    result->values[PEERS_OPEN_FDS] = count_open_fds() - open;
}

static bool add_peer(const void *address, size_t len)
{
    static uint32_t rank;
    fabctx_peer peer;
    int status = fabctx_peer_add_native(ep, address, len, ++rank % FABCTX_RANK_LIMIT, &peer);
    return status != -ENOSPC && must(status) == 0;
}

/* Each round has a new endpoint. */
static void run(const struct task *task, struct result *result)
{
    char own[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(own);
    ep = worker_open_endpoint();
    must(fabctx_ep_native_address(ep, own, &len));
    /* The baseline also adds itself before it measures, so neither pays for the first table. */
    add_peer(own, len);
    add_synthetic_peers(task, own, len, add_peer, result);
    must(fabctx_ep_close(ep, 0));
}

const struct workload peers_workload = {.name = "fabctx-peers", .run = run};
