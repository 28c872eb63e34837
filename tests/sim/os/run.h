/* What all parts of the simulator share during the run of one seed: random numbers, virtual time,
 * the rates of faults, the event log and the checks.
 *
 * A run replays exactly as long as every choice comes from here, and none from an address, the
 * real time or the log. C leaves the order of operands open, so draw once in a statement. */
#ifndef SIM_RUN_H
#define SIM_RUN_H

#include "core/clock.h"
#include "core/compiler.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

/* Each is the chance, in thousandths, that one opportunity for the fault is taken. */
struct sim_faults {
    unsigned allocation;
    unsigned refusal;          /* a post gives -EAGAIN */
    unsigned post_error;       /* a post gives -EIO */
    unsigned completion_error; /* an operation ends with -EIO, and its message is lost */
    unsigned reset;            /* a connection between live peers breaks */
    unsigned setup_error;      /* an open, a registration, a key or a peer's address is refused */
    unsigned device_error;
    bool next_allocation; /* for pinned scenarios: exactly one fails */
};

struct sim_run {
    uint64_t last_gpu_id; /* of allocations; the library relies on their never repeating */
    uint64_t random_state;
    int64_t now;
    struct sim_faults faults;
    uint64_t faults_injected; /* other than refusals and resets */
    uint64_t activity;        /* grows whenever the network or a GPU does something */
    uint64_t fuel;            /* calls that the library may still make before it is in a livelock */
    FILE *log;                /* or NULL */
};

extern struct sim_run sim;

/* Starts a run with no faults and no process. */
void sim_begin(uint64_t seed, FILE *log);

uint64_t sim_random(void);
size_t sim_below(size_t limit);

static inline bool sim_one_in(size_t count)
{
    return sim_below(count) == 0;
}

static inline bool sim_chance(unsigned thousandths)
{
    return thousandths && sim_below(1000) < thousandths;
}

/* One of the numbers listed. */
#define SIM_PICK(...)                                                                              \
    ((const int64_t[]){__VA_ARGS__}[sim_below(FCX_COUNT(((const int64_t[]){__VA_ARGS__})))])

void sim_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define SIM_LOG(...) (sim.log ? sim_log(__VA_ARGS__) : (void)0)

/* Prints the message, and ends the process. */
_Noreturn void sim_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define SIM_FAIL(...) sim_fail(__FILE__, __LINE__, __VA_ARGS__)
#define SIM_CHECK(condition, ...) ((condition) ? (void)0 : SIM_FAIL(__VA_ARGS__))

/* Each call of the library to the back end or the clock burns some, so no loop of them is endless.
 */
static inline void sim_burn_fuel(void)
{
    SIM_CHECK(sim.fuel--, "livelock: the library keeps calling, and the run does not end");
}

/* A situation that a range of seeds must reach. The linker collects them all into one array. */
struct sim_situation {
    _Alignas(16) const char *name;
    uint64_t count;
};

#define SIM_REACHED(text)                                                                          \
    do {                                                                                           \
        static struct sim_situation situation                                                      \
            __attribute__((used, section("sim_situations"))) = {text, 0};                          \
        situation.count++;                                                                         \
        SIM_LOG("%s", text);                                                                       \
    } while (0)

struct sim_situation *sim_situations(size_t *count);

/* Zeroed memory of the simulator's own, which never fails. */
void *sim_new(size_t size);
/* Makes room for `count + 1` items in an array that only this function has allocated. */
void *sim_grow(void *array, size_t count, size_t item_size);

#endif
