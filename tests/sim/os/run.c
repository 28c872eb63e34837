#include "os/run.h"

#include "os/process.h"

#include <stdarg.h>
#include <stdlib.h>

/* Not 0, which code might take for "no time". */
#define START_TIME (1000 * FCX_SECOND)
#define DEFAULT_FUEL 2000000

struct sim_run sim;

void sim_begin(uint64_t seed, FILE *log)
{
    sim =
        (struct sim_run){.random_state = seed, .now = START_TIME, .fuel = DEFAULT_FUEL, .log = log};
}

/* SplitMix64, whose streams for neighbouring seeds are unrelated. */
uint64_t sim_random(void)
{
    sim.random_state += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t bits = sim.random_state;
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

size_t sim_below(size_t limit)
{
    return (size_t)((sim_random() >> 32) * limit >> 32);
}

static void write_line(FILE *out, const char *format, va_list arguments)
{
    int64_t microseconds = (sim.now - START_TIME) / FCX_US;
    fprintf(out, "%6" PRId64 ".%03d ms  ", microseconds / 1000, (int)(microseconds % 1000));
    if (sim_self)
        fprintf(out, "p%u  ", sim_self->process->index);
    vfprintf(out, format, arguments);
    fputc('\n', out);
}

void sim_log(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(sim.log, format, arguments);
    va_end(arguments);
}

void sim_fail(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    fflush(NULL);
    fprintf(stderr, "%s:%d:", file, line);
    va_start(arguments, format);
    write_line(stderr, format, arguments);
    va_end(arguments);
    abort();
}

struct sim_situation *sim_situations(size_t *count)
{
    extern struct sim_situation __start_sim_situations[], __stop_sim_situations[];
    *count = (size_t)(__stop_sim_situations - __start_sim_situations);
    return __start_sim_situations;
}

void *sim_new(size_t size)
{
    void *memory = calloc(1, size);
    SIM_CHECK(memory, "the simulator itself is out of memory");
    return memory;
}

void *sim_grow(void *array, size_t count, size_t item_size)
{
    bool full = (count & (count - 1)) == 0; /* the capacity is the next power of two */
    void *grown = full ? realloc(array, (count ? 2 * count : 1) * item_size) : array;
    SIM_CHECK(grown, "the simulator itself is out of memory");
    return grown;
}
