#include "shm_region.h"

#include "shm_file.h"

#include <rdma/fi_errno.h>

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>

/* The first byte of a region, and the first release of libfabric that has it. */
enum {
    LAYOUT_1_17 = 4,
    LAYOUT_2_0 = 8,
    LAYOUT_2_5 = 9,
    LAYOUT_2_6 = 10
};

/* A region's head ends with offsets. These are their distances before that of the name. */
enum {
    PLACES_WORD = 1,
    RESPONSES_WORD = 4, /* before 2.5 */
    COMMANDS_WORD_2_5 = 5,
    COMMANDS_WORD_2_6 = 4
};

#define HEAD_WORDS 32
#define CLOSED_BYTE 1 /* shm leaves it unused */
#define SIGNAL_OFFSET_1_17 28
#define NAME_SIZE 256
/* The table of places starts within so many words of the struct that holds it. */
#define TABLE_SEARCH_WORDS 128

/* What an endpoint knows of a place. Before 2.5, room for a name precedes it. */
struct place {
    int64_t id; /* our place at the peer, or -1 */
    uint32_t transfer_status;
    uint16_t has_asked, flag;
    const char *peer; /* from 2.5 on */
};

/* An entry of the table of places, after its name. */
struct table_entry {
    int64_t id; /* its own index, or -1 if it is free */
    uint64_t handle;
    const char *peer;
};

struct pending {
    uint64_t ids[2];
    uint32_t operation;
    uint16_t protocol;
    char rest[242];
    const struct fabctx_req *req;
};

enum {
    PROTOCOL_CMA = 2,
    PROTOCOL_SEGMENTS = 4,
    STATUS_FIRST_OF_SEGMENTS = 1024
};

struct responses {
    size_t size, mask, read, written;
    struct response {
        struct pending *pending; /* in the process of the region's owner */
        _Atomic uint64_t status;
    } ring[];
};

struct commands {
    uint64_t offset;
    size_t object_size, size;
    int16_t free;
};

static uint8_t layout_of(const struct shm_region *own)
{
    return (uint8_t)*own->base;
}

static size_t offset_of(const struct shm_region *own, const char *base, size_t word)
{
    return ((const size_t *)base)[own->name_word - word];
}

static struct place *place_of(const struct shm_region *own, const char *base, size_t place)
{
    size_t start = offset_of(own, base, PLACES_WORD),
           size = (offset_of(own, base, 0) - start) / SHM_PLACES;
    return (struct place *)(base + start + place * size +
                            (layout_of(own) < LAYOUT_2_5 ? NAME_SIZE : 0));
}

static bool find_name(struct shm_region *region, const char *name)
{
    const size_t *head = (const size_t *)region->base;
    for (region->name_word = COMMANDS_WORD_2_5; region->name_word < HEAD_WORDS; region->name_word++)
        if (head[region->name_word] <= region->size - NAME_SIZE &&
            strcmp(region->base + head[region->name_word], name) == 0)
            return true;
    return false;
}

static bool is_free(const struct table_entry *entry)
{
    return entry->id == -1 && entry->handle == UINT64_MAX;
}

/* The pointer to the table precedes the region's size. Two free entries show where it starts, and
 * how long each is. */
static bool find_table(struct shm_region *region)
{
    const size_t *head = (const size_t *)region->base;
    size_t word = 1;
    while (word < region->name_word && head[word] != region->size)
        word++;
    if (word == region->name_word)
        return false;
    char *start = (char *)head[word - 1];
    for (char *at = start; at != start + TABLE_SEARCH_WORDS * sizeof(size_t);
         at += sizeof(size_t)) {
        if (!is_free((const struct table_entry *)at))
            continue;
        if (region->peers) {
            region->peer_size = (size_t)(at - region->peers);
            return region->peer_size > NAME_SIZE;
        }
        region->peers = at;
    }
    return false;
}

static bool has_known_layout(struct shm_region *region, const char *name,
                             const struct shm_region *first)
{
    if (layout_of(region) < LAYOUT_1_17 || layout_of(region) > LAYOUT_2_6 ||
        !find_name(region, name))
        return false;
    if (first) {
        region->peers = first->peers;
        region->peer_size = first->peer_size;
        return first->base;
    }
    return place_of(region, region->base, SHM_PLACES - 1)->id == -1 &&
           (layout_of(region) >= LAYOUT_2_5 || find_table(region));
}

void fcx_shm_region_open(struct shm_region *region, const char *address,
                         const struct shm_region *first)
{
    *region = (struct shm_region){0};
    int fd = shm_open(shm_file_name(address), O_RDWR, 0);
    if (fd < 0)
        return;
    region->size = (size_t)lseek(fd, 0, SEEK_END);
    char *base = mmap(NULL, region->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    region->base = base == MAP_FAILED ? NULL : base;
    if (region->base && !has_known_layout(region, shm_file_name(address), first))
        fcx_shm_region_close(region);
}

void fcx_shm_region_close(struct shm_region *region)
{
    if (region->base)
        munmap(region->base, region->size);
    region->base = NULL;
}

static struct table_entry *entry_of(const struct shm_region *own, size_t place)
{
    return (struct table_entry *)(own->peers + place * own->peer_size);
}

bool fcx_shm_set_source(const struct shm_region *own, uint64_t handle, uint64_t source)
{
    for (size_t place = 0; own->base && own->peers && place < SHM_PLACES; place++) {
        if (entry_of(own, place)->handle == handle) {
            entry_of(own, place)->handle = source;
            return true;
        }
    }
    return false;
}

const char *fcx_shm_peer_at(const struct shm_region *own, size_t place)
{
    if (!own->peers)
        return place_of(own, own->base, place)->peer;
    const struct table_entry *entry = entry_of(own, place);
    return entry->id == (int64_t)place ? entry->peer : NULL;
}

const char *fcx_shm_peer_name(const struct shm_region *own, const char *peer)
{
    return peer + offset_of(own, peer, 0);
}

bool fcx_shm_has_responses(const struct shm_region *own)
{
    return layout_of(own) < LAYOUT_2_5;
}

static struct responses *responses_of(const struct shm_region *own, const char *base)
{
    return (struct responses *)(base + offset_of(own, base, RESPONSES_WORD));
}

static bool is_awaited(const struct response *response)
{
    int64_t status = (int64_t)response->status;
    return status == FI_EBUSY || status > STATUS_FIRST_OF_SEGMENTS;
}

bool fcx_shm_peer_is_sending(const struct shm_region *own, const char *peer)
{
    if (!fcx_shm_has_responses(own)) {
        size_t word = layout_of(own) == LAYOUT_2_5 ? COMMANDS_WORD_2_5 : COMMANDS_WORD_2_6;
        const struct commands *commands =
            (const struct commands *)(peer + offset_of(own, peer, word));
        return (size_t)commands->free != commands->size;
    }
    const struct responses *responses = responses_of(own, peer);
    for (size_t at = responses->read; at != responses->written; at++)
        if (is_awaited(&responses->ring[at & responses->mask]))
            return true;
    return false;
}

bool fcx_shm_is_asking(const struct shm_region *own, const char *base, size_t place)
{
    const struct place *state = place_of(own, base, place);
    return state->has_asked && state->id < 0;
}

void fcx_shm_reset_place(const struct shm_region *own, size_t place)
{
    struct place *state = place_of(own, own->base, place);
    state->id = -1;
    state->transfer_status = state->has_asked = state->flag = 0;
    if (layout_of(own) >= LAYOUT_2_5)
        state->peer = NULL;
}

bool fcx_shm_needs_askers_file(const struct shm_region *own)
{
    return layout_of(own) < LAYOUT_2_0;
}

void fcx_shm_mark_closed(const struct shm_region *own)
{
    own->base[CLOSED_BYTE] = true;
}

bool fcx_shm_is_marked_closed(const char *peer)
{
    return peer[CLOSED_BYTE];
}

void fcx_shm_fail(const struct shm_region *own, const struct fabctx_req *req)
{
    struct responses *responses = responses_of(own, own->base);
    for (size_t at = responses->read; at != responses->written; at++) {
        struct response *response = &responses->ring[at & responses->mask];
        if (response->pending->req != req || !is_awaited(response))
            continue;
        /* A transfer in segments would go on whatever the status. */
        if (response->pending->protocol == PROTOCOL_SEGMENTS)
            response->pending->protocol = PROTOCOL_CMA;
        response->status = FI_ECONNRESET;
        /* These releases look at their responses only when they are told to. */
        if (layout_of(own) == LAYOUT_1_17)
            *(_Atomic int32_t *)(own->base + SIGNAL_OFFSET_1_17) = 1;
    }
}
