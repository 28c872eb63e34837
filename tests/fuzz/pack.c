/* libFuzzer: packs and their introductions, fed to a real endpoint that accepts arrivals. No
 * handler may be given a byte outside its pack, the cap must hold, and a peer that has no part in
 * it must be unharmed. */
#include "channel/channel.h"

#include <fabctx.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define CAP ((size_t)512 << 10)
#define BYSTANDERS_ID 1
/* The endpoints are opened anew after so many inputs, so that few depend on many others. */
#define INPUTS_PER_OPEN 5000
#define PEERS_MAX 16

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct fabctx_ep *ep, *bystander, *stranger;
static fabctx_peer server, bystanders_number;
static uint8_t strangers_address[FABCTX_ADDRESS_MAX];
static size_t address_len;
static unsigned from_bystander;
static volatile unsigned sum;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void read_payload(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    (void)arg;
    require((uintptr_t)payload % 8 == 0);
    from_bystander += source == bystanders_number;
    if (len)
        sum += ((const uint8_t *)payload)[0] + ((const uint8_t *)payload)[len - 1];
}

static int accept_some(void *arg, fabctx_peer peer)
{
    (void)arg;
    return peer >= PEERS_MAX;
}

static void remove_failed(void *arg, fabctx_peer peer, int status)
{
    (void)arg, (void)status;
    require(peer != bystanders_number && fabctx_peer_remove(ep, peer) == 0);
}

static void make_progress(void)
{
    for (int result; (result = fabctx_progress(ep)) != 0;)
        require(result > 0 || result == -EBADMSG);
    require(fabctx_progress(bystander) >= 0);
    fabctx_progress(stranger);
}

static void close_endpoints(void)
{
    fabctx_ep_close(ep, 0);
    fabctx_ep_close(bystander, 0);
    fabctx_ep_close(stranger, 0);
}

static void open_endpoints(void)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .provider = "shm",
                                  .features = FABCTX_AM,
                                  .rank = FABCTX_RANK_NONE,
                                  .am_memory = CAP};
    char name[FABCTX_NAME_MAX];
    address_len = sizeof(strangers_address);
    require(!fabctx_ep_open(&opts, &ep) && !fabctx_ep_open(&opts, &bystander) &&
            !fabctx_ep_open(&opts, &stranger));
    require(!fabctx_ep_address(stranger, strangers_address, &address_len));
    require(!fabctx_ep_name(ep, name, &(size_t){sizeof(name)}) &&
            !fabctx_peer_lookup(bystander, name, &server));
    require(!fabctx_ep_name(bystander, name, &(size_t){sizeof(name)}) &&
            !fabctx_peer_lookup(ep, name, &bystanders_number));
    fabctx_ep_on_peer_arrival(ep, accept_some, NULL);
    fabctx_ep_on_peer_failure(ep, remove_failed, NULL);
    for (unsigned id = 1; id < FABCTX_AM_IDS; id += 2)
        fabctx_am_handle(ep, id, read_payload, NULL);
}

static void check_bystander(void)
{
    from_bystander = 0;
    require(fabctx_am_send(bystander, server, BYSTANDERS_ID, "", 1) == 0);
    while (!from_bystander)
        make_progress();
    require(from_bystander == 1 && fcx_channels_of(ep)->counters.peak_memory <= CAP);
}

/* The buffer has no room to spare, so that AddressSanitizer sees any overrun. */
static void feed(struct fcx_pack_header header, const void *body, size_t len,
                 const struct fcx_introduction *introduction)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    const struct fcx_channel *bystanders = fcx_channel_of(channels, (uint32_t)bystanders_number);
    size_t total = sizeof(header) + len + (introduction ? sizeof(*introduction) : 0);
    /* A token is no secret from someone who sets out to guess it. */
    if (header.to == bystanders->token)
        return;
    struct fcx_pack *pack = fcx_pack_new(channels, total, NULL);
    require(pack);
    pack->serial = channels->completed_serial;
    memcpy(pack->bytes, &header, sizeof(header));
    memcpy(pack->bytes + sizeof(header), body, len);
    if (introduction)
        memcpy(pack->bytes + sizeof(header) + len, introduction, sizeof(*introduction));
    fcx_arrive(channels, pack, total, 0);
    make_progress();
}

/* The stranger's address with some bytes of the input in place of its own, and a sound checksum.
 * What the provider would be given stays as it is, so that nothing else is ever contacted. */
static size_t forge_address(const uint8_t *data, size_t size, uint64_t from, uint8_t *out)
{
    struct fcx_address address;
    require(fcx_address_decode(strangers_address, address_len, &address) == 0);
    address.incarnation = from;
    struct {
        void *field;
        size_t size;
    } fields[] = {{&address.features, sizeof(address.features)},
                  {&address.rank, sizeof(address.rank)},
                  {&address.job, sizeof(address.job)},
                  {&address.domain_id, sizeof(address.domain_id)},
                  {&address.max_message, sizeof(address.max_message)},
                  {&address.socket_hash, sizeof(address.socket_hash)},
                  {&address.window, sizeof(address.window)},
                  {&address.channel_version, sizeof(address.channel_version)},
                  {&address.lost_tag_bits, sizeof(address.lost_tag_bits)}};
    size_t chosen = size ? data[0] : FCX_COUNT(fields);
    if (chosen < FCX_COUNT(fields) && size > fields[chosen].size)
        memcpy(fields[chosen].field, data + 1, fields[chosen].size);
    return fcx_address_encode(&address, out);
}

/* As the next pack of the stranger's channel, if that exists. */
static void feed_in_order(struct fcx_pack_header header, const uint8_t *body, size_t len,
                          uint64_t from)
{
    const struct fcx_channel *channel = fcx_table_next(&fcx_channels_of(ep)->table, from, NULL);
    if (!channel)
        return;
    header.flags &= (uint8_t)~FCX_PACK_INTRODUCED;
    header.to = channel->token;
    header.position =
        channel->arrived +
        (len || header.flags & FCX_PACK_LONE
             ? fcx_cost(sizeof(header) + len, header.flags & FCX_PACK_LONE ? 0 : header.surcharge)
             : 1);
    feed(header, body, len, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static unsigned inputs;
    struct fcx_pack_header header;
    struct fcx_introduction introduction;
    uint8_t address[FABCTX_ADDRESS_MAX];
    if (size < sizeof(header) + sizeof(introduction) || size > FCX_MAX_PACK)
        return 0;
    if (!ep)
        atexit(close_endpoints);
    if (inputs++ % INPUTS_PER_OPEN == 0) {
        close_endpoints();
        open_endpoints();
    }
    memcpy(&header, data, sizeof(header));
    feed(header, data + sizeof(header), size - sizeof(header), NULL);

    /* Few senders and tokens, so that inputs meet the channels that others have left. */
    memcpy(&introduction, data + sizeof(header), sizeof(introduction));
    data += sizeof(header) + sizeof(introduction);
    size -= sizeof(header) + sizeof(introduction);
    introduction.from = 1 + introduction.from % 8;
    introduction.token %= 4;
    introduction.kind %= FCX_PACK_KINDS + 1;
    introduction.to = introduction.to % 2 ? fcx_ep_attrs(ep)->incarnation : introduction.to % 4;
    header.version = FCX_CHANNEL_VERSION;
    header.to = header.to % 2 ? 0 : fcx_channels_of(ep)->table.last_token - header.to / 2 % 4;
    struct fcx_pack_header introduced = header;
    introduced.flags = FCX_PACK_INTRODUCED;
    feed(introduced, data, size, &introduction);
    feed(introduced, address, forge_address(data, size, introduction.from, address), &introduction);
    feed_in_order(header, data, size, introduction.from);
    check_bystander();
    return 0;
}
