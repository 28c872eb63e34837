/* A scripted GPU, which implements device.h in place of the CUDA back end.
 *
 * Its addresses lie in a range that is mapped without access, so the CPU faults on them. Each slot
 * of that range shows one allocation, or another process's mapping of one. Streams do their work
 * late, so whatever is freed or reused too early is found. */
#include "backend/control.h"

#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SLOTS 4096
#define LONGEST_STEP (200 * FCX_US)

/* The bytes of an allocation. As in CUDA, they last while a peer has them mapped. */
struct store {
    uint64_t id;
    size_t len;
    unsigned references;
    char bytes[];
};

struct slot {
    struct store *store; /* NULL if it is free */
    const struct sim_process *process;
    bool mapping;
};

struct pinned {
    struct fcx_link link;
    const struct sim_process *process;
    size_t len;
    _Alignas(64) char bytes[];
};

/* Host memory that processes share, and one process's view of it. */
struct shared {
    uint64_t id;
    size_t len;
    unsigned views;
    _Alignas(64) char bytes[];
};

struct view {
    struct fcx_link link;
    struct shared *shared;
    const struct sim_process *process;
    bool is_creators;
};

struct step {
    struct fcx_link link;
    enum {
        COPY,
        WRITE,
        AWAIT,
        KERNEL
    } kind;
    int64_t due;
    void *to;
    const void *from;
    size_t len;
    uint32_t value;
    struct store *store; /* that a kernel writes */
    char bytes[];
};

struct CUstream_st {
    struct fcx_link link, steps;
    const struct sim_process *process;
    bool users;
};

static char *space;
static struct slot slots[SLOTS];
static size_t slots_used; /* the slots from here on are free */
static struct fcx_link streams = {&streams, &streams}, blocks = {&blocks, &blocks};
static struct fcx_link views = {&views, &views};
static fcx_fail_fn *describe;

/* ---- Memory ---- */

static void drop_store(struct store *store)
{
    if (!--store->references)
        free(store);
}

/* The lowest free slot, so that addresses come back as often as they can. */
static void *fill_slot(struct store *store, bool mapping)
{
    store->references++;
    if (!space)
        space = mmap(NULL, SLOTS * SIM_GPU_ALLOCATION_MAX, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t i = 0;
    while (i < slots_used && slots[i].store)
        i++;
    SIM_CHECK(space != MAP_FAILED && i < SLOTS, "the scripted GPU has no address left");
    slots_used += i == slots_used;
    slots[i] = (struct slot){store, sim_self->process, mapping};
    return space + i * SIM_GPU_ALLOCATION_MAX;
}

static void clear_slot(struct slot *slot)
{
    drop_store(slot->store);
    slot->store = NULL;
    while (slots_used && !slots[slots_used - 1].store)
        slots_used--;
}

bool sim_gpu_owns(const void *address)
{
    return space && (uintptr_t)address - (uintptr_t)space < SLOTS * SIM_GPU_ALLOCATION_MAX;
}

static struct slot *slot_of(const void *address)
{
    return &slots[(size_t)((const char *)address - space) / SIM_GPU_ALLOCATION_MAX];
}

static size_t offset_of(const void *address)
{
    return (size_t)((const char *)address - space) % SIM_GPU_ALLOCATION_MAX;
}

void *sim_gpu_alloc(size_t len)
{
    SIM_CHECK(len <= SIM_GPU_ALLOCATION_MAX, "raise SIM_GPU_ALLOCATION_MAX");
    struct store *store = sim_new(sizeof(*store) + len);
    store->id = ++sim.last_gpu_id;
    store->len = len;
    return fill_slot(store, false);
}

void sim_gpu_free(void *address)
{
    struct store *store = slot_of(address)->store;
    /* A peer that still has it mapped must not find the message there. */
    if (store->references > 1)
        memset(store->bytes, 0, store->len);
    clear_slot(slot_of(address));
}

void *sim_gpu_view(const void *address, size_t len)
{
    if (!sim_gpu_owns(address))
        return (void *)address;
    struct store *store = slot_of(address)->store;
    SIM_CHECK(store, "GPU memory is used after it was freed");
    SIM_CHECK(offset_of(address) + len <= store->len, "an access leaves its GPU allocation");
    return store->bytes + offset_of(address);
}

static bool is_pinned(const void *address)
{
    FCX_FOR_EACH (link, &blocks) {
        const struct pinned *block = (const struct pinned *)link;
        if ((uintptr_t)address - (uintptr_t)block->bytes < block->len)
            return true;
    }
    FCX_FOR_EACH (link, &views) {
        const struct shared *shared = ((const struct view *)link)->shared;
        if ((uintptr_t)address - (uintptr_t)shared->bytes < shared->len)
            return true;
    }
    return false;
}

static int classify(const void *address, size_t len, struct fcx_memory *memory)
{
    *memory = (struct fcx_memory){.kind = FCX_MEMORY_HOST};
    if (!len || !sim_gpu_owns(address))
        return 0;
    const struct slot *slot = slot_of(address);
    if (!slot->store || slot->process != sim_self->process)
        return describe(-EFAULT, "scripted: no such GPU memory");
    if (offset_of(address) + len > slot->store->len)
        return describe(-ERANGE, "scripted: the range leaves its allocation");
    *memory = (struct fcx_memory){.kind = FCX_MEMORY_DEVICE,
                                  .gpu = (int)(slot->process->index % 2),
                                  .base = (char *)address - offset_of(address),
                                  .size = slot->store->len,
                                  .id = slot->store->id,
                                  .ipc = true,
                                  .rdma = true,
                                  .gpu_address = (void *)address};
    return 0;
}

static bool unchanged(const struct fcx_memory *memory)
{
    const struct store *store = slot_of(memory->base)->store;
    return store && store->id == memory->id;
}

static int maybe_fail(void)
{
    if (!sim_inject(sim.faults.device_error))
        return 0;
    SIM_REACHED("fault: a call of the GPU fails");
    return describe(-EIO, "scripted: the GPU refused");
}

static int default_gpu(void)
{
    return (int)(sim_self->process->index % 2);
}

static uint64_t gpu_id(int gpu)
{
    return 2 * sim_self->process->host + (uint64_t)gpu + 1;
}

static bool may_reach(uint64_t id, int gpu)
{
    (void)id, (void)gpu;
    return true;
}

static int sync_memops(const struct fcx_memory *memory)
{
    (void)memory;
    return maybe_fail();
}

static void sync_all_memops(void)
{
}

static int flush_writes(int gpu)
{
    (void)gpu;
    return 0;
}

static int pinned_alloc(int gpu, size_t len, void **address)
{
    (void)gpu;
    int status = maybe_fail();
    if (status)
        return status;
    struct pinned *block = aligned_alloc(_Alignof(struct pinned), sizeof(*block) + len);
    SIM_CHECK(block, "the simulator itself is out of memory");
    *block = (struct pinned){.process = sim_self->process, .len = len};
    fcx_list_append(&blocks, &block->link);
    *address = block->bytes;
    return 0;
}

static void free_block(struct pinned *block)
{
    fcx_list_remove(&block->link);
    free(block);
}

static int alloc(int gpu, size_t len, void **address)
{
    (void)gpu;
    int status = maybe_fail();
    if (!status)
        *address = sim_gpu_alloc(len);
    return status;
}

static void *add_view(struct shared *shared, bool is_creators)
{
    struct view *view = sim_new(sizeof(*view));
    *view =
        (struct view){.shared = shared, .process = sim_self->process, .is_creators = is_creators};
    shared->views++;
    fcx_list_append(&views, &view->link);
    return shared->bytes;
}

static void free_view(struct view *view)
{
    if (!--view->shared->views)
        free(view->shared);
    fcx_list_remove(&view->link);
    free(view);
}

static int shared_create(size_t len, struct fcx_shared_name *name, void **address)
{
    int status = maybe_fail();
    if (status)
        return status;
    struct shared *shared = aligned_alloc(_Alignof(struct shared), sizeof(*shared) + len);
    SIM_CHECK(shared, "the simulator itself is out of memory");
    memset(shared, 0, sizeof(*shared) + len);
    shared->len = len;
    shared->id = ++sim.last_gpu_id;
    *name = (struct fcx_shared_name){.id = shared->id};
    *address = add_view(shared, true);
    return 0;
}

static int shared_open(const struct fcx_shared_name *name, size_t least, void **address,
                       size_t *len)
{
    FCX_FOR_EACH (link, &views) {
        const struct view *view = (const struct view *)link;
        if (view->shared->id != name->id || !view->is_creators)
            continue;
        SIM_CHECK(view->process->host == sim_self->process->host && view->shared->len >= least,
                  "memory of another host is mapped");
        int status = maybe_fail();
        if (!status)
            *address = add_view(view->shared, false);
        *len = view->shared->len;
        return status;
    }
    return describe(-EIO, "scripted: the shared memory is gone");
}

static void shared_close(const struct fcx_shared_name *own, void *address, size_t len)
{
    (void)len;
    FCX_FOR_EACH (link, &views) {
        struct view *view = (struct view *)link;
        if (view->shared->bytes == address && view->process == sim_self->process &&
            view->is_creators == (own != NULL)) {
            free_view(view);
            return;
        }
    }
    SIM_FAIL("shared memory is closed twice");
}

static int pin(int gpu, void *address, size_t len)
{
    (void)gpu, (void)address, (void)len;
    return maybe_fail();
}

static int ipc_export(const struct fcx_memory *memory, struct fcx_ipc_handle *handle)
{
    *handle = (struct fcx_ipc_handle){0};
    memcpy(handle->bytes, &memory->id, sizeof(memory->id));
    return maybe_fail();
}

static int ipc_open(int gpu, const struct fcx_ipc_handle *handle, void **base)
{
    uint64_t id;
    (void)gpu;
    memcpy(&id, handle->bytes, sizeof(id));
    for (size_t i = 0; i < slots_used; i++) {
        if (!slots[i].store || slots[i].mapping || slots[i].store->id != id)
            continue;
        SIM_CHECK(slots[i].process != sim_self->process, "a process maps its own GPU memory");
        SIM_CHECK(slots[i].process->host == sim_self->process->host,
                  "GPU memory of another host is mapped");
        int status = maybe_fail();
        if (!status)
            *base = fill_slot(slots[i].store, true);
        return status;
    }
    return describe(-EIO, "scripted: the exported memory is gone");
}

/* ---- Streams ---- */

static struct CUstream_st *new_stream(bool users)
{
    struct CUstream_st *stream = sim_new(sizeof(*stream));
    stream->process = sim_self->process;
    stream->users = users;
    fcx_list_init(&stream->steps);
    fcx_list_append(&streams, &stream->link);
    return stream;
}

static void free_step(struct step *step)
{
    if (step->store)
        drop_store(step->store);
    fcx_list_remove(&step->link);
    free(step);
}

static void free_stream(struct CUstream_st *stream)
{
    FCX_FOR_EACH (link, &stream->steps)
        free_step((struct step *)link);
    fcx_list_remove(&stream->link);
    free(stream);
}

static struct step *queue(struct CUstream_st *stream, const struct step *what, size_t extra)
{
    struct step *step = sim_new(sizeof(*step) + extra);
    *step = *what;
    step->due = sim.now + (int64_t)sim_below(LONGEST_STEP);
    fcx_list_append(&stream->steps, &step->link);
    sim.activity++;
    return step;
}

static int64_t due_time(const struct step *step)
{
    bool held = step->kind == AWAIT && (int32_t)(*(const uint32_t *)step->to - step->value) < 0;
    return held ? FCX_NEVER : step->due;
}

static void run_stream(struct CUstream_st *stream, int64_t until)
{
    FCX_FOR_EACH (link, &stream->steps) {
        struct step *step = (struct step *)link;
        if (due_time(step) > until)
            return;
        if (step->kind == COPY && step->len)
            memcpy(sim_gpu_view(step->to, step->len), sim_gpu_view(step->from, step->len),
                   step->len);
        else if (step->kind == WRITE)
            memcpy(sim_gpu_view(step->to, sizeof(step->value)), &step->value, sizeof(step->value));
        else if (step->kind == KERNEL)
            memcpy(step->store->bytes, step->bytes, step->len);
        sim.activity++;
        free_step(step);
    }
}

/* What the calls marked STALLS do. */
static void wait_for_gpu(void)
{
    FCX_FOR_EACH (link, &streams) {
        struct CUstream_st *stream = (struct CUstream_st *)link;
        if (stream->process != sim_self->process)
            continue;
        run_stream(stream, FCX_NEVER - 1);
        SIM_CHECK(sim_gpu_stream_idle(stream), "deadlock: the library waits for a stream it holds");
    }
}

static void pinned_free(int gpu, void *address)
{
    (void)gpu;
    wait_for_gpu();
    free_block((struct pinned *)((char *)address - offsetof(struct pinned, bytes)));
}

static void unpin(int gpu, void *address)
{
    (void)gpu, (void)address;
    wait_for_gpu();
}

static void free_memory(int gpu, void *address)
{
    (void)gpu;
    wait_for_gpu();
    sim_gpu_free(address);
}

static void ipc_close(int gpu, void *base)
{
    (void)gpu;
    wait_for_gpu();
    SIM_CHECK(slot_of(base)->store && slot_of(base)->mapping, "a mapping is closed twice");
    clear_slot(slot_of(base));
}

static int stream_create(int gpu, struct fcx_stream *stream)
{
    (void)gpu;
    int status = maybe_fail();
    if (!status)
        *stream = (struct fcx_stream){.handle = new_stream(false)};
    return status;
}

static void stream_destroy(const struct fcx_stream *stream)
{
    run_stream(stream->handle, FCX_NEVER - 1);
    free_stream(stream->handle);
}

static int stream_borrow(void *handle, struct fcx_stream *stream)
{
    *stream = (struct fcx_stream){.handle = handle};
    return 0;
}

static int copy(const struct fcx_stream *stream, void *to, const void *from, size_t len,
                enum fcx_direction direction)
{
    int status = maybe_fail();
    if (!status)
        queue(stream->handle, &(struct step){.kind = COPY, .to = to, .from = from, .len = len}, 0);
    /* With ordinary memory the call blocks. A chunk that was posted there has no other way out. */
    if (len && direction == FCX_FROM_HOST && !is_pinned(from))
        run_stream(stream->handle, FCX_NEVER - 1);
    if (len && direction == FCX_TO_HOST && !is_pinned(to))
        wait_for_gpu();
    return status;
}

static int write_word(const struct fcx_stream *stream, uint32_t *word, uint32_t value)
{
    queue(stream->handle, &(struct step){.kind = WRITE, .to = word, .value = value}, 0);
    return 0;
}

static int await_word(const struct fcx_stream *stream, uint32_t *word, uint32_t value)
{
    int status = maybe_fail();
    if (!status)
        queue(stream->handle, &(struct step){.kind = AWAIT, .to = word, .value = value}, 0);
    return status;
}

/* The library uses events only to ask whether the GPU has faulted, which this one never does. */
static int event_create(const struct fcx_stream *stream, struct fcx_event *event)
{
    *event = (struct fcx_event){.context = stream->context};
    return 0;
}

static void event_destroy(const struct fcx_event *event)
{
    (void)event;
}

static int event_poll(const struct fcx_event *event)
{
    (void)event;
    return 0;
}

int fcx_device_open(fcx_fail_fn *fail, const struct fcx_device **device)
{
    static const struct fcx_device gpu = {.classify = classify,
                                          .unchanged = unchanged,
                                          .default_gpu = default_gpu,
                                          .gpu_id = gpu_id,
                                          .may_reach = may_reach,
                                          .alloc = alloc,
                                          .free = free_memory,
                                          .shared_create = shared_create,
                                          .shared_open = shared_open,
                                          .shared_close = shared_close,
                                          .pin = pin,
                                          .unpin = unpin,
                                          .sync_memops = sync_memops,
                                          .sync_all_memops = sync_all_memops,
                                          .flush_writes = flush_writes,
                                          .pinned_alloc = pinned_alloc,
                                          .pinned_free = pinned_free,
                                          .stream_create = stream_create,
                                          .stream_destroy = stream_destroy,
                                          .stream_borrow = stream_borrow,
                                          .copy = copy,
                                          .write_word = write_word,
                                          .await_word = await_word,
                                          .event_create = event_create,
                                          .event_destroy = event_destroy,
                                          .event_poll = event_poll,
                                          .ipc_export = ipc_export,
                                          .ipc_open = ipc_open,
                                          .ipc_close = ipc_close};
    describe = fail;
    sim_hardware = sim_gpu_advance;
    *device = &gpu;
    return 0;
}

/* ---- For the model ---- */

struct CUstream_st *sim_gpu_stream(void)
{
    return new_stream(true);
}

void sim_gpu_launch(struct CUstream_st *stream, void *address, const void *bytes, size_t len)
{
    struct store *store = slot_of(address)->store;
    store->references++;
    memcpy(queue(stream, &(struct step){.kind = KERNEL, .len = len, .store = store}, len)->bytes,
           bytes, len);
}

bool sim_gpu_stream_idle(const struct CUstream_st *stream)
{
    return fcx_list_empty(&stream->steps);
}

void sim_gpu_advance(void)
{
    FCX_FOR_EACH (link, &streams)
        run_stream((struct CUstream_st *)link, sim.now);
}

int64_t sim_gpu_next(void)
{
    int64_t next = FCX_NEVER;
    FCX_FOR_EACH (link, &streams) {
        const struct CUstream_st *stream = (const struct CUstream_st *)link;
        if (!sim_gpu_stream_idle(stream))
            next = fcx_earlier(next, due_time((const struct step *)stream->steps.next));
    }
    return next;
}

void sim_gpu_check_clean(const struct sim_process *process)
{
    FCX_FOR_EACH (link, &streams) {
        const struct CUstream_st *stream = (const struct CUstream_st *)link;
        SIM_CHECK(stream->process != process || stream->users, "leak: a stream is left");
    }
    FCX_FOR_EACH (link, &blocks)
        SIM_CHECK(((struct pinned *)link)->process != process, "leak: pinned memory is left");
    FCX_FOR_EACH (link, &views)
        SIM_CHECK(((struct view *)link)->process != process, "leak: shared memory is left");
    for (size_t i = 0; i < slots_used; i++)
        SIM_CHECK(!slots[i].store || slots[i].process != process, "leak: a mapping is left");
}

void sim_gpu_kill(const struct sim_process *process)
{
    FCX_FOR_EACH (link, &streams)
        if (((struct CUstream_st *)link)->process == process)
            free_stream((struct CUstream_st *)link);
    FCX_FOR_EACH (link, &blocks)
        if (((struct pinned *)link)->process == process)
            free_block((struct pinned *)link);
    FCX_FOR_EACH (link, &views)
        if (((struct view *)link)->process == process)
            free_view((struct view *)link);
    for (size_t i = slots_used; i-- > 0;)
        if (slots[i].store && slots[i].process == process)
            clear_slot(&slots[i]);
}
