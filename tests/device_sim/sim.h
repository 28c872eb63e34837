/* What the files of the simulated driver share. One lock guards all of it. */
#ifndef TESTS_DEVICE_SIM_SIM_H
#define TESTS_DEVICE_SIM_SIM_H

#include "control.h"
#include "gpu/test_api.h"

#include <pthread.h>

#pragma GCC visibility push(default)
FCX_CU_CALLS(FCX_CU_PROTOTYPE)
TEST_CU_CALLS(FCX_CU_PROTOTYPE)
#pragma GCC visibility pop

#define SIM_GPUS 2

struct CUctx_st {
    int gpu;
    unsigned flags;
    bool active;
};

extern pthread_mutex_t sim_lock;
extern long sim_live_objects;
extern bool sim_peer_access;

enum {
    SIM_NEEDS_CONTEXT = 1,
    SIM_STALLS = 2 /* it waits for the whole GPU */
};

/* Takes the lock, whatever it returns; sim_end gives it back and passes `result` on. */
CUresult sim_begin(const char *call, unsigned traits);
CUresult sim_end(CUresult result);
CUcontext sim_current(void);
CUcontext sim_context_of(int gpu);
int sim_physical_gpu(int gpu);
_Noreturn void sim_abort(const char *what, const char *why);
void *sim_calloc(size_t size);

/* The address space. */
enum sim_kind {
    SIM_PLAIN,
    SIM_POOL,
    SIM_RESERVED,
    SIM_SEGMENT,
    SIM_MANAGED,
    SIM_PINNED,
    SIM_REGISTERED,
    SIM_IMPORTED
};

struct sim_block {
    enum sim_kind kind;
    uintptr_t base;
    size_t size;
    unsigned long long id;
    int gpu;
    unsigned sync_memops;
    struct sim_block *reservation; /* of a segment */
};

void sim_space_init(void);
int sim_space_fd(void);
size_t sim_space_offset(uintptr_t addr);
bool sim_in_space(uintptr_t addr);
void *sim_alias(const void *addr);
/* With `base` 0, it takes the lowest free address. NULL if there is no room. */
struct sim_block *sim_block_add(enum sim_kind kind, uintptr_t base, size_t size);
void sim_block_remove(struct sim_block *block);
/* Reservations are found only through sim_reservation_at. */
struct sim_block *sim_block_at(uintptr_t addr);
struct sim_block *sim_reservation_at(uintptr_t addr);
/* Whether the range lies in one allocation, or in adjoining segments. */
bool sim_range_is_live(uintptr_t addr, size_t len);
/* Puts a part of another process's space, or of ours, behind the block. */
void sim_block_back(const struct sim_block *block, int fd, size_t offset);

/* Streams. */
void sim_streams_start(void);
void sim_hold_streams(bool on);
/* Waits until every stream is empty. */
void sim_drain(const char *call);

#endif
