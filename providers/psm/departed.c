#include "psm/departed.h"

#include "core/compiler.h"
#include "psm/layout.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* In the padding of a replacement's first queue. libpsm2 may unmap one without telling us. */
#define REPLACED "fabctx: departed"

struct replacement {
    struct replacement *next;
    struct segment *segment;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct replacement *replacements;

static void init_queue(struct queue_state *state, uint32_t slots, uint32_t slot_size)
{
    *state = (struct queue_state){.slots = slots, .slot_size = slot_size};
    pthread_spin_init(&state->lock, PTHREAD_PROCESS_PRIVATE);
    memcpy(state->padding, REPLACED, sizeof(REPLACED));
}

static void replace(const struct fcx_segment_mapping *mapping, void *arg)
{
    (void)arg;
    if (mapping->size != sizeof(struct segment) || mapping->label.pid == (uint32_t)getpid() ||
        !fcx_mapping_abandoned(mapping))
        return;
    /* A peer that it was connecting to would abort without the file. */
    if (!mapping->unlinked && !mapping->label.connecting &&
        mapping->label.stage != FCX_STAGE_CLOSED)
        unlink(mapping->path);
    struct replacement *replacement = malloc(sizeof(*replacement));
    if (!replacement)
        return;
    struct segment *segment = mmap(mapping->base, sizeof(*segment), PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    if (segment == MAP_FAILED) {
        free(replacement);
        return;
    }
    madvise(segment, sizeof(*segment), MADV_NOHUGEPAGE);
    struct channel *channels[] = {&segment->requests, &segment->replies};
    for (size_t i = 0; i < FCX_COUNT(channels); i++) {
        init_queue(&channels[i]->short_state, SHORT_SLOTS, SHORT_SIZE);
        init_queue(&channels[i]->bulk_state, BULK_SLOTS, BULK_SIZE);
    }
    *replacement = (struct replacement){replacements, segment};
    replacements = replacement;
}

void fcx_psm2_release_departed(void)
{
    pthread_mutex_lock(&mutex);
    fcx_visit_mappings(FCX_PSM2, replace, NULL);
    pthread_mutex_unlock(&mutex);
}

void fcx_psm2_visit_departed(void (*visit)(const struct fcx_segment_mapping *, void *arg),
                             void *arg)
{
    char mark[sizeof(REPLACED)];
    if (pthread_mutex_trylock(&mutex) != 0)
        return;
    struct fcx_segment_mapping mapping = {
        .size = sizeof(struct segment),
        .label.stage = FCX_STAGE_CLOSED,
        .memory = replacements ? open("/proc/self/mem", O_RDONLY | O_CLOEXEC) : -1};
    for (const struct replacement *at = replacements; at; at = at->next) {
        mapping.base = (char *)at->segment;
        if (pread(mapping.memory, mark, sizeof(mark),
                  (off_t)(uintptr_t)at->segment->requests.short_state.padding) == sizeof(mark) &&
            memcmp(mark, REPLACED, sizeof(mark)) == 0)
            visit(&mapping, arg);
    }
    if (mapping.memory >= 0)
        close(mapping.memory);
    pthread_mutex_unlock(&mutex);
}

void fcx_psm2_forget_departed(void)
{
    pthread_mutex_lock(&mutex);
    while (replacements) {
        struct replacement *first = replacements;
        replacements = first->next;
        free(first);
    }
    pthread_mutex_unlock(&mutex);
}
