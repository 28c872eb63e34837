#include "workloads/buffers.h"

#include "harness/worker.h"
#include "workloads/cuda.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define PAGE 4096

struct buffers buffers;
/* For buffers on a GPU: where patterns are written and checked. */
static char *host_copy;
static atomic_uint_fast64_t verified;

static char *touched_pages(size_t len)
{
    char *pages = aligned_alloc(PAGE, len);
    if (!pages)
        fatal("out of memory for a buffer of %zu bytes; give smaller --sizes", len);
    return memset(pages, 1, len);
}

void buffers_open(void)
{
    buffers.spare = slot_bytes(self.buffer_bytes);
    buffers.len = (buffers.spare / PAGE + 1) * PAGE;
    buffers.on_gpu = self.rank < self.gpu_ranks;
    buffers.out = buffers.on_gpu ? cuda_allocate(buffers.len) : touched_pages(buffers.len);
    buffers.in = buffers.on_gpu ? cuda_allocate(buffers.len) : touched_pages(buffers.len);
    if (buffers.on_gpu) {
        host_copy = touched_pages(buffers.len);
        cuda_copy(buffers.out, host_copy, buffers.len);
        cuda_copy(buffers.in, host_copy, buffers.len);
    }
}

void buffers_close(void)
{
    free(buffers.on_gpu ? host_copy : buffers.out);
    free(buffers.on_gpu ? NULL : buffers.in);
}

void buffers_copy(void *to, const void *from, size_t len)
{
    if (buffers.on_gpu)
        cuda_copy(to, from, len);
    else
        memcpy(to, from, len);
}

void buffers_clear(void)
{
    memset(host_copy ? host_copy : buffers.in, 0, buffers.len);
    if (host_copy)
        cuda_copy(buffers.in, host_copy, buffers.len);
}

/* A multiply-and-shift hash. No byte is 0, so a cleared buffer never matches. */
static uint64_t pattern_word(uint32_t sender, uint64_t number, size_t offset)
{
    uint64_t word = (((uint64_t)sender << 40) + number + 1) * UINT64_C(0x9e3779b97f4a7c15) + offset;
    word = (word ^ word >> 31) * UINT64_C(0xd6e8feb86659fd93);
    return (word ^ word >> 32) | UINT64_C(0x8080808080808080);
}

static size_t word_bytes(size_t len, size_t offset)
{
    return len - offset < sizeof(uint64_t) ? len - offset : sizeof(uint64_t);
}

void pattern_fill(void *buf, size_t len, uint32_t sender, uint64_t number)
{
    for (size_t offset = 0; offset < len; offset += sizeof(uint64_t)) {
        uint64_t word = pattern_word(sender, number, offset);
        memcpy((char *)buf + offset, &word, word_bytes(len, offset));
    }
}

void pattern_check(const void *buf, size_t len, uint32_t sender, uint64_t number)
{
    for (size_t offset = 0; offset < len; offset += sizeof(uint64_t)) {
        uint64_t word = pattern_word(sender, number, offset);
        if (memcmp((const char *)buf + offset, &word, word_bytes(len, offset)) != 0)
            fatal("wrong data near byte %zu of %zu, in message %" PRIu64 " from rank %" PRIu32,
                  offset, len, number, sender);
    }
    count_verified();
}

void window_fill(const struct task *task, uint64_t iteration)
{
    char *window = host_copy ? host_copy : buffers.out;
    for (size_t slot = 0; slot < task->window; slot++)
        pattern_fill(window + slot * slot_bytes(task->size), task->size, self.rank,
                     iteration * task->window + slot);
    if (host_copy)
        cuda_copy(buffers.out, host_copy, task->window * slot_bytes(task->size));
}

void window_check(const struct task *task, uint32_t sender, uint64_t iteration)
{
    const char *window = host_copy ? host_copy : buffers.in;
    if (host_copy)
        cuda_copy(host_copy, buffers.in, task->window * slot_bytes(task->size));
    for (size_t slot = 0; slot < task->window; slot++)
        pattern_check(window + slot * slot_bytes(task->size), task->size, sender,
                      iteration * task->window + slot);
}

void count_verified(void)
{
    verified++;
}

double take_verified(void)
{
    return (double)atomic_exchange(&verified, 0);
}
