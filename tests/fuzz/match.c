/* libFuzzer: the messages of FABCTX_MATCH, fed to a real endpoint that has receives, claims and
 * long sends under way. No byte outside a pack or a buffer may be touched, every request must
 * complete once, and a peer that has no part in it must be unharmed. */
#include "match/match.h"
#include "channel/channel.h"

#include <fabctx.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define REQUESTS 6
#define BYSTANDERS_TAG UINT64_MAX
/* The endpoints are opened anew after so many inputs, so that few depend on many others. */
#define INPUTS_PER_OPEN 2000
#define LONG_MESSAGE 20000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct request {
    struct fabctx_req req;
    char *buf; /* with no room to spare, so that AddressSanitizer sees any overrun */
    size_t len;
};

static struct fabctx_ep *ep, *bystander, *stranger;
static fabctx_peer server, bystanders_number, strangers_number;
static struct request requests[REQUESTS];

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct request *request = (struct request *)req;
    require(request->buf && event->len <= request->len);
    free(request->buf);
    request->buf = NULL;
}

static struct fabctx_req *start(struct request *request, size_t len)
{
    static const struct fabctx_req_ops ops = {.name = "fuzz", .complete = completed};
    *request = (struct request){.buf = calloc(1, len ? len : 1), .len = len};
    fabctx_req_init(&request->req, &ops);
    return &request->req;
}

static void make_progress(void)
{
    for (int result; (result = fabctx_progress(ep)) != 0;)
        require(result > 0 || result == -EBADMSG);
}

static fabctx_peer add(struct fabctx_ep *at, struct fabctx_ep *other)
{
    uint8_t address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    fabctx_peer peer = FABCTX_PEER_ANY;
    require(!fabctx_ep_address(other, address, &len) && !fabctx_peer_add(at, address, len, &peer));
    return peer;
}

static void close_endpoints(void)
{
    fabctx_ep_close(ep, 0);
    fabctx_ep_close(bystander, 0);
    fabctx_ep_close(stranger, 0);
    for (size_t i = 0; i < REQUESTS; i++)
        require(!requests[i].buf);
}

static void open_endpoints(void)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .provider = "shm",
                                  .features = FABCTX_MATCH,
                                  .unexpected_memory = 1 << 20,
                                  .announcements = 8};
    require(!fabctx_ep_open(&opts, &ep) && !fabctx_ep_open(&opts, &bystander) &&
            !fabctx_ep_open(&opts, &stranger));
    server = add(bystander, ep);
    bystanders_number = add(ep, bystander);
    strangers_number = add(ep, stranger);
}

static void check_bystander(void)
{
    struct request request;
    struct fabctx_req *req = start(&request, 0);
    require(!fabctx_inject(bystander, server, BYSTANDERS_TAG, NULL, 0) &&
            !fabctx_recv(ep, bystanders_number, BYSTANDERS_TAG, 0, NULL, 0, NULL, req));
    while (request.buf) {
        require(fabctx_progress(bystander) >= 0);
        make_progress();
    }
}

/* The stranger has never added the endpoint, and says nothing itself. */
static struct fcx_channel *strangers_channel(void)
{
    struct fcx_channel *channel = fcx_channel_of(fcx_channels_of(ep), (uint32_t)strangers_number);
    require(channel);
    if (channel->sending_ended) {
        require(!fabctx_peer_remove(ep, strangers_number));
        strangers_number = add(ep, stranger);
        channel = fcx_channel_of(fcx_channels_of(ep), (uint32_t)strangers_number);
        require(channel);
    }
    channel->heard = true;
    channel->their_token = 1;
    return channel;
}

/* Each bit of `choice` posts one request, unless that is still in flight. */
static void post(unsigned choice)
{
    struct fabctx_claim *claim;
    for (size_t i = 0; i < REQUESTS; i++) {
        struct request *request = &requests[i];
        if (!(choice >> i & 1))
            continue;
        if (request->buf) {
            require(!fabctx_cancel(ep, &request->req));
            continue;
        }
        struct fabctx_req *req = start(request, i < 3 ? 8 * i : LONG_MESSAGE);
        int status;
        if (i == REQUESTS - 1)
            status = fabctx_send(ep, strangers_number, 1, request->buf, request->len, NULL, req);
        else if (i == 2 && !fabctx_probe(ep, strangers_number, 0, UINT64_MAX, NULL, &claim))
            status = fabctx_recv_claimed(ep, claim, request->buf, request->len, NULL, req);
        else
            status = fabctx_recv(ep, strangers_number, i, i % 2 ? 0 : UINT64_MAX, request->buf,
                                 request->len, NULL, req);
        require(!status);
    }
}

/* As the next pack of the channel. `form` chooses between runs, a lone message, and one with a
 * word. */
static void feed(unsigned form, uint8_t kind, const uint8_t *body, size_t len)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    const struct fcx_channel *channel = strangers_channel();
    size_t offset = form == 2 ? 0 : sizeof(struct fcx_pack_header);
    struct fcx_pack_header header = {.version = FCX_CHANNEL_VERSION,
                                     .flags = FCX_PACK_MATCHER | (form ? FCX_PACK_LONE : 0),
                                     .window = UINT8_MAX,
                                     .lone_id = kind,
                                     .to = channel->token,
                                     .position =
                                         channel->arrived + fcx_cost(offset + len, form ? 0 : kind),
                                     .ack = channel->position};
    struct fcx_pack *pack = fcx_pack_new(channels, offset + len, NULL);
    require(pack);
    pack->serial = channels->completed_serial;
    memcpy(pack->bytes, &header, offset);
    memcpy(pack->bytes + offset, body, len);
    /* A guess at the id of the send would rarely be right. */
    if (form == 1 && kind >= FCX_GRANT && len > FCX_WORD && body[0] % 2)
        fcx_write_word(pack->bytes + offset, 0, fcx_match_of(ep)->last_id);
    fcx_arrive(channels, pack, offset + len,
               form == 2 ? fcx_header_word(header.to, header.position) : 0);
    make_progress();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static unsigned inputs;
    if (!ep)
        atexit(close_endpoints);
    if (inputs++ % INPUTS_PER_OPEN == 0) {
        close_endpoints();
        open_endpoints();
    }
    /* Each step is four bytes, and then the body of a pack. */
    for (size_t len; size >= 4; data += 4 + len, size -= 4 + len) {
        len = fcx_min(data[3], size - 4);
        strangers_channel();
        post(data[0]);
        feed(data[1] % 3, data[2] % (FCX_MATCH_KINDS + 1), data + 4, len);
        fabctx_progress(stranger);
    }
    check_bystander();
    return 0;
}
