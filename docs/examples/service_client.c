/*
 * This client has service_server sort some arrays, and checks the results:
 *
 *     service_client HOST:PORT [ARRAYS]
 */
#include "common/launch.h"
#include "service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    VALUES = 100000,
    SHUFFLE = 7919 /* a prime, so that its multiples give each remainder once */
};

static uint32_t values[VALUES];
static struct sort_reply last_reply;

static void on_reply(void *arg, fabctx_peer server, const void *payload, size_t len)
{
    (void)arg, (void)server;
    EXPECT(len == sizeof(last_reply));
    memcpy(&last_reply, payload, len);
}

/* The text tells whether nothing listens there, the server has refused us, or it has gone. */
static void on_failure(void *arg, fabctx_peer server, int status)
{
    (void)arg, (void)server, (void)status;
    errx(1, "%s", fabctx_last_error());
}

int main(int count, char **arguments)
{
    char *end = "";
    long arrays = count == 3 ? strtol(arguments[2], &end, 10) : 3;
    if (count < 2 || count > 3 || arrays < 1 || *end)
        errx(2, "usage: service_client HOST:PORT [ARRAYS]");
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .features = SERVICE_FEATURES,
                                  .rank = FABCTX_RANK_NONE,
                                  .job = SERVICE_JOB};
    struct fabctx_ep *ep;
    struct fabctx_mem *mem;
    struct sort_request request = {0};
    size_t key_len = sizeof(request.key);
    fabctx_peer server;
    TRY(fabctx_ep_open(&opts, &ep));
    TRY(fabctx_ep_on_peer_failure(ep, on_failure, NULL));
    TRY(fabctx_am_handle(ep, SORT_REPLY, on_reply, NULL));
    TRY(fabctx_mem_register(fabctx_ep_domain(ep), values, sizeof(values),
                            FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE, &mem));
    TRY(fabctx_mem_export(mem, request.key, &key_len));
    TRY(fabctx_peer_lookup(ep, arguments[1], &server));

    for (request.id = 1; request.id <= (uint64_t)arrays; request.id++) {
        for (uint64_t i = 0; i < VALUES; i++)
            values[i] = (uint32_t)((i * SHUFFLE + request.id) % VALUES);
        /* With one request at a time, the buffers are never full. */
        TRY(fabctx_am_send(ep, server, SORT_REQUEST, &request,
                           offsetof(struct sort_request, key) + key_len));
        while (last_reply.id != request.id)
            TRY(fabctx_wait(ep, -1));
        if (last_reply.status)
            errx(1, "the server could not sort: %s", strerror((int)-last_reply.status));
        for (uint32_t i = 0; i < VALUES; i++)
            EXPECT(values[i] == i);
    }
    TRY(fabctx_ep_on_peer_failure(ep, NULL, NULL));
    fabctx_mem_release(mem);
    TRY(fabctx_ep_close(ep, 1000));
    printf("%ld arrays came back sorted\n", arrays);
    return 0;
}
