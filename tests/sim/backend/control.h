/* The scripted back end, as a test sees it. The library opens it as the provider "sim". */
#ifndef SIM_CONTROL_H
#define SIM_CONTROL_H

#include "os/process.h"

#define SIM_PROVIDER "sim"

/* What kind of provider it is. All zeros, but for `tag_bits`, are a plain one. */
struct sim_provider {
    unsigned tag_bits, lost_tag_bits;
    size_t max_inject, max_iov, max_receives, max_sends, max_last_piece_offset;
    size_t max_eager;     /* a longer tagged message moves only once it has matched */
    size_t max_done;      /* a shorter send or put may give FCX_DONE */
    int64_t latency;      /* of most steps; a few take far longer */
    int64_t connect_time; /* a new peer's posts are refused for up to this long */
    bool local_mr, no_wildcards, device_memory;
    bool has_fd, tries_inject, check_before_connect, has_peer_failed, has_peek, has_inline_calls;
    bool has_ports, has_disconnect, injects_untagged, injects_with_word;
    size_t max_packed, best_pack;
    bool spills;                    /* it reports a message's whole length, and never -EMSGSIZE */
    bool truncation_copies_nothing; /* as opx */
    bool checks_keys;               /* its targets refuse a late access, as on ucx */
    bool completes_in_order;        /* operations are reported in the order in which they finish */
    bool full_batches; /* a poll gives all that is ready, and else often only the first */
    bool offloads;     /* data moves between polls too */
    bool lingers;      /* a close loses completed sends that have not arrived */
    bool silent;       /* work for a peer that is gone stays pending */
};

extern struct sim_provider sim_provider;

void sim_provider_draw(uint64_t features);

/* Lets the process's provider do what is due, if it needs no poll for that. */
void sim_network_offload(struct sim_process *process);
/* When a provider next has something to do; FCX_NEVER if none has. */
int64_t sim_network_next(void);
/* The tagged sends from one process to another that the provider has not reported yet. */
size_t sim_network_sends(const struct sim_process *from, const struct sim_process *to);
/* Whether an injected -EIO may have hit something on its way from one process to another. */
bool sim_network_spoiled(const struct sim_process *from, const struct sim_process *to);
/* For a process that ends: fails unless the library has closed all, or else takes it away. */
void sim_network_check_clean(const struct sim_process *process);
void sim_network_kill(struct sim_process *process);
/* After the last process has ended. */
void sim_network_free(void);

/* ---- The scripted GPU ---- */

#define SIM_GPU_ALLOCATION_MAX ((size_t)256 << 10)

struct CUstream_st;

/* Memory of the running process at an address that the CPU cannot touch. */
void *sim_gpu_alloc(size_t len);
void sim_gpu_free(void *address);
bool sim_gpu_owns(const void *address);
/* Where the bytes of a range really are. A host address is its own view. */
void *sim_gpu_view(const void *address, size_t len);
/* A stream of the user's, which lasts as long as its process. */
struct CUstream_st *sim_gpu_stream(void);
/* Queues a kernel that writes these bytes to the start of an allocation. */
void sim_gpu_launch(struct CUstream_st *stream, void *address, const void *bytes, size_t len);
bool sim_gpu_stream_idle(const struct CUstream_st *stream);
void sim_gpu_advance(void);
int64_t sim_gpu_next(void);
void sim_gpu_check_clean(const struct sim_process *process);
void sim_gpu_kill(const struct sim_process *process);

#endif
