/* A stand-in for libcuda.so.1, for machines with no GPU. It is never installed.
 *
 * It has two GPUs, or what CUDA_VISIBLE_DEVICES leaves of them. Their memory faults when the CPU
 * touches it, work on their streams finishes late, and a freed address comes back with a new
 * buffer ID. Misuse that a real driver would punish later, or by a hang, aborts at once. */
#ifndef TESTS_DEVICE_SIM_CONTROL_H
#define TESTS_DEVICE_SIM_CONTROL_H

#include <stdbool.h>

#define SIM_CONTROL_SYMBOL "fabctx_sim_control"

/* cuInit sets this to "BASE:LENGTH:DISTANCE:0" for fabctx-strict: the CPU finds a device address
 * within LENGTH bytes of BASE at that address plus DISTANCE. */
#define SIM_WINDOW_VARIABLE "FABCTX_STRICT_DEVICE"

/* What only the simulation can do. */
struct sim_control {
    /* Where the CPU can reach an address, as a kernel would. Host addresses come back as given. */
    void *(*alias)(const void *addr);
    /* While a kernel is resident, a call that would wait for it aborts. */
    void (*set_resident)(bool resident);
    /* Whether this process finds that one GPU can map the other's memory, as it does at first. */
    void (*set_peer_access)(bool possible);
    /* While the streams are held, no queued work runs. */
    void (*hold_streams)(bool held);
    /* The next `times` calls of the driver function of this name fail. */
    void (*fail)(const char *call, unsigned times);
    unsigned long (*calls)(const char *call);
    /* Streams, events, pinned ranges and mappings of other processes' memory that exist now. */
    long (*live_objects)(void);
    /* From now on every call gives CUDA_ERROR_DEINITIALIZED, as it does during exit. */
    void (*shut_down)(void);
};

#endif
