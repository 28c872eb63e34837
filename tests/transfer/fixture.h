/* What the tests of GPU transfers share. They run alike on the simulated GPU and on a real one. */
#ifndef TESTS_TRANSFER_FIXTURE_H
#define TESTS_TRANSFER_FIXTURE_H

#include "core/compiler.h"
#include "gpu/gpu.h"
#include "support/op.h"
#include "support/registration.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
/* SMALL leaves without a receive, and LARGE is announced and moves in chunks. HUGE stays on a GPU
 * that both ends share. */
#define SMALL ((size_t)3000)
#define LARGE (MIB + 4099)
#define HUGE (4 * MIB + 4099)

#define DEVICE_TEST(suite, name, ...)                                                              \
    JOB_TEST(suite, name, .features = FABCTX_DEVICE | FABCTX_SOURCE, __VA_ARGS__)

/* For a test that relies on fabctx's own choice of a path. The others also pass with
 * FABCTX_DEVICE_PATH=direct. */
void skip_if_path_is_forced(void);

/* For a job's `configure`. */
void least_pinned(struct fabctx_ep_opts *opts);
void force_ipc(struct fabctx_ep_opts *opts);
void force_staged(struct fabctx_ep_opts *opts);

/* Opens the job's endpoint with the direct path forced, or skips the test. */
void open_direct(struct rank *rank);
struct fabctx_device_counters device_counters(struct rank *rank);

/* How many messages have taken each path. `staged` leaves out those of the rings. */
struct paths {
    uint64_t staged, pinned_ring, device_ring, ipc, direct;
};

/* Checks what rank 0 has sent, or another rank has received, since the last check. */
#define CHECK_PATHS(rank, ...) check_paths(__FILE__, __LINE__, rank, (struct paths){__VA_ARGS__})
void check_paths(const char *file, int line, struct rank *rank, struct paths expected);

/* Memory that holds the pattern of `seed`. It is freed when the process ends, since freeing waits
 * for the whole GPU. */
char *filled(enum gpu_kind kind, size_t len, uint64_t seed);
struct fabctx_mem *registered(struct rank *rank, void *buf, size_t len);

/* Posts the send on rank 0, and the receive on rank 1. */
void post_half(struct rank *rank, uint64_t tag, void *buf, size_t len, struct fabctx_mem *mem,
               struct op *op);
/* Transfers a fresh pattern from rank 0 to rank 1, waits, and checks the bytes. */
void pass(struct rank *rank, void *buf, size_t len, struct fabctx_mem *mem);

/* Holds up a stream as a running kernel would, until gate_open. */
struct gate {
    CUstream stream;
    uint32_t *word;
};

struct gate gate_on(CUstream stream);
void gate_open(struct gate gate);
void copy_on(CUstream stream, void *to, const void *from, size_t len);
/* Makes progress until the stream is idle. */
void await_stream(struct rank *rank, CUstream stream);

/* Picks a size or count: the simulated GPU is far slower than a real one. */
static inline size_t scaled(size_t real, size_t simulated)
{
    return gpu_sim() ? simulated : real;
}

#endif
