#include "harness/sizes.h"

#include "workloads/buffers.h"

#include <math.h>

/* The most bytes in flight, unless one message is larger. */
#define WINDOW_BYTES ((size_t)16 << 20)

struct sizes choose_sizes(struct sizes defaults, const struct fabric_info *fabric, size_t limit)
{
    struct sizes sizes = defaults;
    if (settings.size_count) {
        sizes.count = settings.size_count;
        memcpy(sizes.bytes, settings.sizes, sizeof(sizes.bytes));
    }
    for (size_t i = 0; i < sizes.count; i++)
        if (sizes.bytes[i] > limit)
            fatal("%s takes at most %zu bytes here, not %zu; give smaller --sizes",
                  fabric->provider, limit, sizes.bytes[i]);
    return sizes;
}

static size_t window_for(size_t size)
{
    if (size * settings.window <= WINDOW_BYTES)
        return settings.window;
    return size < WINDOW_BYTES ? WINDOW_BYTES / size : 1;
}

struct task task_init(enum test test, enum style style, size_t size)
{
    bool one_at_a_time = test == TEST_PING_PONG || test == TEST_FETCH_ADD || test == TEST_JACOBI;
    return (struct task){
        .test = test, .style = style, .size = size, .window = one_at_a_time ? 1 : window_for(size)};
}

size_t buffer_bytes_for(const struct sizes *sizes)
{
    size_t most = 0;
    for (size_t i = 0; i < sizes->count; i++) {
        size_t bytes = window_for(sizes->bytes[i]) * slot_bytes(sizes->bytes[i]);
        most = bytes > most ? bytes : most;
    }
    return most;
}

uint64_t windows_for(const struct task *task, size_t messages, size_t bytes)
{
    double wanted = fmin((double)messages, (double)bytes / (double)(task->size + 1));
    return (uint64_t)ceil(wanted / (double)task->window);
}
