/* Payloads, and buffers that exist only while their operation is in flight. Each piece is an
 * allocation of its own, so AddressSanitizer reports any access outside it or after its completion.
 */
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

#define UNTOUCHED 0xee
/* More registrations than the least `max_entries`. */
#define CACHE_FILL 4
/* Payloads start at so many different places of one random text. */
#define PAYLOAD_STARTS 4093

const char *payload_of(uint64_t serial, size_t len)
{
    static char text[PAYLOAD_STARTS + SIM_GPU_ALLOCATION_MAX], payload[SIM_GPU_ALLOCATION_MAX];
    static uint32_t state;
    for (size_t i = state ? sizeof(text) : 0; i < sizeof(text); i++) {
        state = state * 1664525 + 1013904223;
        text[i] = (char)(state >> 24);
    }
    uint32_t id = (uint32_t)serial;
    memcpy(payload, text + serial % PAYLOAD_STARTS, len);
    return memcpy(payload, &id, sizeof(id));
}

uint32_t payload_id(const void *bytes)
{
    uint32_t id;
    memcpy(&id, bytes, sizeof(id));
    return id;
}

static char *view(const struct iovec *piece)
{
    return sim_gpu_view(piece->iov_base, piece->iov_len);
}

void buffer_create(struct node *node, struct buffer *buffer, size_t len, unsigned flags)
{
    *buffer = (struct buffer){.count = 1, .len = len, .on_device = len && flags & BUFFER_DEVICE};
    if (flags & BUFFER_PIECES)
        buffer->count += sim_below(PIECES_MAX);
    for (size_t i = 0, left = len; i < buffer->count; i++) {
        struct iovec *piece = &buffer->pieces[i];
        piece->iov_len = i + 1 == buffer->count ? left : sim_below(left + 1);
        left -= piece->iov_len;
        if (!piece->iov_len)
            continue;
        piece->iov_base = buffer->on_device ? sim_gpu_alloc(len) : malloc(piece->iov_len);
        memset(view(piece), UNTOUCHED, piece->iov_len);
    }
    if (!len || flags & BUFFER_PIECES || !sim_one_in(buffer->on_device ? 2 : 6))
        return;
    uint64_t faults = node->process->faults;
    int status =
        fabctx_mem_register(node->domain, buffer->pieces[0].iov_base, len, 0, &buffer->mem);
    SIM_CHECK(!status || node->process->faults > faults, "a registration gives %d: %s", status,
              fabctx_last_error());
}

void buffer_write(const struct buffer *buffer, const char *bytes)
{
    for (size_t i = 0; i < buffer->count; bytes += buffer->pieces[i++].iov_len)
        if (buffer->pieces[i].iov_len)
            memcpy(view(&buffer->pieces[i]), bytes, buffer->pieces[i].iov_len);
}

const char *buffer_read(const struct buffer *buffer)
{
    static char gathered[SIM_GPU_ALLOCATION_MAX];
    if (buffer->count == 1 && buffer->len)
        return view(&buffer->pieces[0]);
    for (size_t i = 0, at = 0; i < buffer->count; at += buffer->pieces[i++].iov_len)
        if (buffer->pieces[i].iov_len)
            memcpy(gathered + at, view(&buffer->pieces[i]), buffer->pieces[i].iov_len);
    return gathered;
}

bool buffer_untouched(const struct buffer *buffer, size_t offset)
{
    const char *rest = buffer_read(buffer) + offset;
    size_t len = buffer->len - offset;
    return !len || (*rest == (char)UNTOUCHED && memcmp(rest, rest + 1, len - 1) == 0);
}

void buffer_release_mem(struct buffer *buffer)
{
    fabctx_mem_release(buffer->mem);
    buffer->mem = NULL;
}

void buffer_destroy(struct node *node, struct buffer *buffer)
{
    bool alive = node->state != NODE_KILLED;
    if (alive)
        buffer_release_mem(buffer);
    for (size_t i = 0; i < buffer->count; i++) {
        const struct iovec *piece = &buffer->pieces[i];
        if (buffer->on_device) {
            sim_gpu_free(piece->iov_base);
            continue;
        }
        /* The cache may have been told to keep host memory. */
        if (alive)
            fabctx_mem_invalidate(node->domain, piece->iov_base, piece->iov_len);
        free(piece->iov_base);
    }
    *buffer = (struct buffer){0};
}

void cache_check_counters(const struct node *node)
{
    struct fabctx_cache_counters counters = {.size = sizeof(counters)};
    SIM_CHECK(fabctx_domain_counters(node->domain, &counters) == 0, "the counters cannot be read");
    SIM_CHECK(counters.idle_entries <= node->idle_entries_max,
              "the cache keeps %" PRIu64 " idle entries, with a limit of %zu",
              counters.idle_entries, node->idle_entries_max);
}

/* Other buffers are invalidated as soon as they are released, so they never fill it. */
void act_fill_cache(struct node *node)
{
    char memory[CACHE_FILL][sizeof(uint64_t)];
    for (size_t i = 0; i < CACHE_FILL; i++) {
        struct fabctx_mem *mem;
        uint64_t faults = node->process->faults;
        int status = fabctx_mem_register(node->domain, memory[i], sizeof(memory[i]), 0, &mem);
        check_post(node, NULL, faults, status);
        if (!status)
            fabctx_mem_release(mem);
    }
    cache_check_counters(node);
    fabctx_mem_invalidate(node->domain, memory, sizeof(memory));
}

void act_trim(struct node *node)
{
    fabctx_domain_trim(node->domain);
    int status = world.features & FABCTX_DEVICE ? fabctx_ep_trim(node->ep) : 0;
    SIM_LOG("trim: %d", status);
    SIM_CHECK(!status || status == -EBUSY, "a trim gives %d: %s", status, fabctx_last_error());
}
