/* What a GPU back end implements.
 *
 * Any thread may make any call, with or without a current context, and, but for `bind_context`,
 * finds its context unchanged afterwards. No call launches a kernel. Only those marked STALLS wait
 * for the whole GPU, and so for a resident kernel: make those from an open, a trim or a close, and
 * from nowhere else.
 *
 * A failure is described through `fail`. It is -ENOMEM, -ESHUTDOWN (the driver has shut down, as
 * it does during exit), -EIO, or one that the slot names. Slots that return nothing are safe after
 * the driver has shut down. */
#ifndef FCX_DEVICE_H
#define FCX_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum fcx_memory_kind {
    FCX_MEMORY_HOST,
    FCX_MEMORY_PINNED,  /* host memory that the GPU can reach */
    FCX_MEMORY_MANAGED, /* the CPU may touch it, but it moves, so no NIC may */
    FCX_MEMORY_DEVICE
};

/* What lies under a range. For plain host memory only `kind` is set. */
struct fcx_memory {
    enum fcx_memory_kind kind;
    int gpu;     /* its ordinal */
    char *base;  /* the allocation, or the run of mapped segments that the range touches */
    size_t size; /* of that */
    uint64_t id; /* never repeats in a process; it stands for all the segments */
    bool segmented;
    bool ipc;          /* ipc_export takes it */
    bool rdma;         /* the driver lets a NIC reach it */
    void *gpu_address; /* where streams and kernels find the start of the range */
};

struct fcx_stream {
    void *handle, *context;
};

struct fcx_event {
    void *handle, *context;
};

/* Names an allocation to another process on this host. */
struct fcx_ipc_handle {
    uint8_t bytes[64];
};

/* Names host memory to another process on this host. */
struct fcx_shared_name {
    uint64_t id; /* not 0, and never the same for two */
    uint32_t pid, fd;
};

/* FCX_FROM_HOST and FCX_TO_HOST return at once only if the host's side is pinned. */
enum fcx_direction {
    FCX_FROM_HOST,
    FCX_TO_HOST,
    FCX_ON_DEVICE
};

struct fcx_device {
    /* -EFAULT for a freed or wild pointer, and -ERANGE for a range that leaves its allocation.
     * An empty range is host memory. It creates no context. */
    int (*classify)(const void *addr, size_t len, struct fcx_memory *);
    /* Whether the memory that classify found is still there, by its buffer IDs. */
    bool (*unchanged)(const struct fcx_memory *);
    /* The GPU of this thread's context, else one that the process uses already, else 0. */
    int (*default_gpu)(void);
    /* Not 0, and equal in two processes exactly when they mean the same GPU. */
    uint64_t (*gpu_id)(int gpu);
    /* False if the GPU with this id is known to be unable to map the memory of `gpu`. */
    bool (*may_reach)(uint64_t id, int gpu);
    /* Makes the GPU's primary context this thread's, if that has none. */
    void (*bind_context)(int gpu);

    /* Makes synchronous copies to this memory finish before they return. Mapped segments give
     * -EOPNOTSUPP unless sync_all_memops has served for them. */
    int (*sync_memops)(const struct fcx_memory *);
    bool (*has_sync_memops)(const void *addr);
    /* As `sync_memops` for all memory, if the driver can. It creates no context. */
    void (*sync_all_memops)(void); /* STALLS, the first time */
    /* A dma-buf, which the caller closes, with the range at `*offset` in it; or -EOPNOTSUPP,
     * undescribed, if the driver exports none for this memory. */
    int (*dmabuf_export)(const struct fcx_memory *, const void *addr, size_t len, size_t *offset);
    /* Makes the writes that a NIC has finished visible to running kernels. */
    int (*flush_writes)(int gpu);

    /* GPU memory that ipc_export takes. */
    int (*alloc)(int gpu, size_t len, void **addr);
    void (*free)(int gpu, void *addr); /* STALLS */

    /* Host memory that processes share. It starts as zeros, and lasts while any has it mapped. It
     * can be opened until its creator closes it, who alone passes `own`. */
    int (*shared_create)(size_t len, struct fcx_shared_name *, void **addr);
    int (*shared_open)(const struct fcx_shared_name *, size_t least, void **addr, size_t *len);
    void (*shared_close)(const struct fcx_shared_name *own, void *addr, size_t len);

    /* Host memory that every GPU can reach: new, or the caller's, such as a shared mapping. */
    int (*pinned_alloc)(int gpu, size_t len, void **addr);
    void (*pinned_free)(int gpu, void *addr); /* STALLS */
    int (*pin)(int gpu, void *addr, size_t len);
    void (*unpin)(int gpu, void *addr); /* STALLS */

    /* A stream of our own, which never waits for the default stream. */
    int (*stream_create)(int gpu, struct fcx_stream *);
    void (*stream_destroy)(const struct fcx_stream *);
    /* Wraps the caller's stream; ask again at each use. -EINVAL if it is being captured into a
     * graph, or if it is a default stream and this thread has no context. */
    int (*stream_borrow)(void *handle, struct fcx_stream *);
    /* These three queue work and return. `word` is a `gpu_address`. */
    int (*copy)(const struct fcx_stream *, void *to, const void *from, size_t len,
                enum fcx_direction);
    /* Stores `value` once all that came before on the stream is visible. */
    int (*write_word)(const struct fcx_stream *, uint32_t *word, uint32_t value);
    /* Holds the stream until (int32_t)(*word - value) >= 0. */
    int (*await_word)(const struct fcx_stream *, uint32_t *word, uint32_t value);

    /* An event serves the streams that have the same `context` as the one it was made for. */
    int (*event_create)(const struct fcx_stream *, struct fcx_event *);
    void (*event_destroy)(const struct fcx_event *);
    int (*event_record)(const struct fcx_event *, const struct fcx_stream *);
    /* 0 once the work before the last record has finished, and -EAGAIN, undescribed, till then. */
    int (*event_poll)(const struct fcx_event *);

    /* The handle stands for the whole allocation, and opens at its base. A process cannot open
     * its own, nor one of a GPU that `gpu` cannot reach. */
    int (*ipc_export)(const struct fcx_memory *, struct fcx_ipc_handle *);
    int (*ipc_open)(int gpu, const struct fcx_ipc_handle *, void **base);
    void (*ipc_close)(int gpu, void *base); /* STALLS */
};

/* Sets fabctx_last_error, and returns `status`. */
typedef int fcx_fail_fn(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The one GPU back end of a build defines this. It loads the GPU's driver, once, for the life of
 * the process. It creates no context. -EOPNOTSUPP if there is no driver or no GPU. Only code that
 * needs a GPU may name this, since a static program then links the back end. */
int fcx_device_open(fcx_fail_fn *fail, const struct fcx_device **device);

#endif
