/* libFuzzer: packs of active messages, fed to a real endpoint as if rank 1 had sent them. No
 * handler may be given a byte outside the pack, and a sound pack must get through after each. */
#include "am/channel.h"

#include <fabctx.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct fabctx_ep *ep, *idle_peer;
static volatile unsigned sum;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void read_payload(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    (void)arg;
    require(source == 0 && (uintptr_t)payload % 8 == 0);
    if (len)
        sum += ((const uint8_t *)payload)[0] + ((const uint8_t *)payload)[len - 1];
}

static void close_endpoints(void)
{
    fabctx_ep_close(ep, 0);
    fabctx_ep_close(idle_peer, 0);
}

static void open_endpoints(void)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = "shm", .features = FABCTX_AM};
    char address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    fabctx_peer peer;
    require(fabctx_ep_open(&opts, &ep) == 0);
    opts.rank = 1;
    require(fabctx_ep_open(&opts, &idle_peer) == 0 &&
            fabctx_ep_address(idle_peer, address, &len) == 0 &&
            fabctx_peer_add(ep, address, len, &peer) == 0);
    for (unsigned id = 0; id < FABCTX_AM_IDS; id += 2)
        fabctx_am_handle(ep, id, read_payload, NULL);
    atexit(close_endpoints);
}

/* The buffer has no room to spare, so that AddressSanitizer sees any overrun. */
static void feed(const void *bytes, size_t len)
{
    struct fcx_pack *pack =
        fcx_pack_new(fcx_am_of(ep), len < FCX_AM_UNFOLDED ? FCX_AM_UNFOLDED : len, NULL);
    require(pack);
    memcpy(pack->bytes, bytes, len);
    fcx_am_arrive(fcx_am_of(ep), pack, len);
    for (int result; (result = fabctx_progress(ep)) != 0;)
        require(result > 0 || result == -EBADMSG);
    fcx_packs_free(&fcx_am_of(ep)->unknown_senders);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char sound[32] = "\1\0\0\0\1\0\0\100\0\0\0\0\0\0\0\0\0\0\10\0\1";
    const size_t header = sizeof(struct fcx_am_header);
    char behind_header[FCX_AM_MAX_PACK];
    if (!ep)
        open_endpoints();
    if (size > sizeof(behind_header) - header)
        return 0;
    feed(data, size);
    memcpy(behind_header, sound, header);
    memcpy(behind_header + header, data, size);
    feed(behind_header, header + size);

    uint64_t handled = fcx_am_of(ep)->counters.handled;
    feed(sound, sizeof(sound));
    require(fcx_am_of(ep)->counters.handled == handled + 1);
    fabctx_progress(idle_peer);
    return 0;
}
