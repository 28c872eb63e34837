#include "workloads/threads.h"

#include "harness/affinity.h"
#include "harness/worker.h"
#include "workloads/buffers.h"
#include "workloads/stopwatch.h"

#include <pthread.h>
#include <stdlib.h>

#define WARM_UP_DIVISOR 8

struct thread {
    _Alignas(2 * CACHE_LINE) atomic_size_t pending;
    pthread_t handle;
    size_t number;
    const struct thread_calls *calls;
    const struct task *task;
    struct thread_op *ops; /* a window's, and one for the acknowledgement */
    char *buf;
    int64_t start, end;
};

static pthread_barrier_t warmed_up;

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    must(event->status);
    thread_op_complete(req);
}

/* Its operations were counted before their posts, since another thread may complete them at once.
 */
static void await_all(struct thread *thread, size_t done_at_once)
{
    atomic_fetch_sub(&thread->pending, done_at_once);
    for (unsigned spins = 0; atomic_load_explicit(&thread->pending, memory_order_acquire);
         spin(&spins))
        thread->calls->poll();
}

static uint64_t number_of(const struct thread *thread, uint64_t iteration, size_t slot)
{
    return (iteration * thread->task->window + slot) * thread->task->threads + thread->number;
}

static void send_windows(struct thread *thread, uint64_t count)
{
    const struct task *task = thread->task;
    for (uint64_t iteration = 0; iteration <= count; iteration++) {
        size_t window = iteration ? task->window : 0;
        atomic_store(&thread->pending, window + 1);
        size_t done =
            !thread->calls->recv(&thread->ops[task->window], thread->number, thread->buf, 0);
        for (size_t slot = 0; slot < window; slot++) {
            char *buf = thread->buf + slot * slot_bytes(task->size);
            if (task->verify)
                pattern_fill(buf, task->size, self.rank, number_of(thread, iteration - 1, slot));
            done += !thread->calls->send(&thread->ops[slot], partner(), thread->number, buf,
                                         task->size);
        }
        await_all(thread, done);
    }
}

static void check_window(const struct thread *thread, uint64_t iteration, size_t window)
{
    /* The count of verified messages belongs to the process. */
    static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;
    size_t size = thread->task->size;
    pthread_mutex_lock(&counting);
    for (size_t slot = 0; slot < window; slot++)
        pattern_check(thread->buf + slot * slot_bytes(size), size, partner(),
                      number_of(thread, iteration, slot));
    pthread_mutex_unlock(&counting);
}

static void receive_windows(struct thread *thread, uint64_t count)
{
    const struct task *task = thread->task;
    for (uint64_t iteration = 0; iteration <= count; iteration++) {
        size_t window = iteration < count ? task->window : 0, done = 0;
        atomic_store(&thread->pending, window + 1);
        for (size_t slot = 0; slot < window; slot++)
            done += !thread->calls->recv(&thread->ops[slot], thread->number,
                                         thread->buf + slot * slot_bytes(task->size), task->size);
        done += !thread->calls->send(&thread->ops[task->window], partner(), thread->number,
                                     thread->buf, 0);
        await_all(thread, done);
        if (task->verify)
            check_window(thread, iteration, window);
    }
}

static void *run_thread(void *arg)
{
    struct thread *thread = arg;
    void (*loop)(struct thread *, uint64_t) = leads_pair() ? send_windows : receive_windows;
    cpu_set_t cpus;
    affinity_choose(self.pins_threads ? (int)(self.rank * thread->task->threads + thread->number)
                                      : NOT_PINNED,
                    &cpus);
    sched_setaffinity(0, sizeof(cpus), &cpus);
    if (!thread->task->verify)
        loop(thread, thread->task->count / WARM_UP_DIVISOR + 1);
    pthread_barrier_wait(&warmed_up);
    thread->start = fcx_now();
    loop(thread, thread->task->count);
    thread->end = fcx_now();
    return NULL;
}

static void *allocate_lines(size_t size)
{
    void *memory = aligned_alloc(CACHE_LINE, size);
    if (!memory)
        fatal("out of memory for a thread");
    return memset(memory, 0, size);
}

static void start_thread(struct thread *thread)
{
    static const struct fabctx_req_ops ops = {.name = "bench", .complete = completed};
    size_t window = thread->task->window;
    thread->ops = allocate_lines((window + 1) * sizeof(*thread->ops));
    thread->buf = allocate_lines(window * slot_bytes(thread->task->size));
    for (size_t slot = 0; slot <= window; slot++) {
        fabctx_req_init(&thread->ops[slot].req, &ops);
        thread->ops[slot].pending = &thread->pending;
    }
    int error = pthread_create(&thread->handle, NULL, run_thread, thread);
    if (error)
        fatal("cannot start a thread: %s", strerror(error));
}

void threads_run(const struct thread_calls *calls, const struct task *task, struct result *result)
{
    static struct thread threads[THREADS_MAX];
    int64_t start = FCX_NEVER, end = 0;
    pthread_barrier_init(&warmed_up, NULL, (unsigned)task->threads);
    for (size_t i = 0; i < task->threads; i++) {
        threads[i] = (struct thread){.number = i, .calls = calls, .task = task};
        start_thread(&threads[i]);
    }
    for (size_t i = 0; i < task->threads; i++) {
        pthread_join(threads[i].handle, NULL);
        start = fcx_earlier(start, threads[i].start);
        end = threads[i].end > end ? threads[i].end : end;
        free(threads[i].ops);
        free(threads[i].buf);
    }
    pthread_barrier_destroy(&warmed_up);
    worker_barrier();
    result->operations = leads_pair() ? (double)(task->count * task->window * task->threads) : 0;
    result->seconds = leads_pair() ? (double)(end - start) / FCX_SECOND : 0;
    result->verified = take_verified();
}
