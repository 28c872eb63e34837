/* The checks of GPU memory. Each also finds out which paths its data has taken. */
#include "workloads/check.h"

#include "harness/worker.h"
#include "workloads/buffers.h"
#include "workloads/check_step.h"
#include "workloads/comm.h"
#include "workloads/cuda.h"

#include <errno.h>

/* fabctx lets a peer map an allocation only after several sends. */
#define REPEATS 5

static void finish_exchange(const struct task *task, const struct step *step, uint64_t number,
                            struct operation *send, struct operation *recv)
{
    finish(recv);
    finish(send);
    expect("a message's length", recv->event.len, task->size);
    expect("a message's sender", recv->event.source, step->from);
    window_check(task, step->from, number);
}

static void messages(const struct task *task, const struct step *step)
{
    struct operation send, recv;
    struct fabctx_mem *mem = NULL;
    if (task->style == STYLE_REGISTERED)
        must(fabctx_mem_register(fabctx_ep_domain(comm.ep), buffers.out, buffers.len, 0, &mem));
    for (uint64_t i = 0; i < REPEATS; i++) {
        window_fill(task, i);
        must(fabctx_send(comm.ep, step->to, step->tag, buffers.out, task->size, mem, begin(&send)));
        must(fabctx_recv(comm.ep, FABCTX_PEER_ANY, step->tag, 0, buffers.in, task->size, NULL,
                         begin(&recv)));
        finish_exchange(task, step, i, &send, &recv);
    }
    fabctx_mem_release(mem);
}

static void signal_word(const struct task *task, const struct step *step)
{
    struct operation send, recv;
    uint32_t *word = (uint32_t *)(buffers.in + buffers.spare), value = 0;
    window_fill(task, 0);
    must(fabctx_recv_signal(comm.ep, step->from, step->tag, 0, buffers.in, task->size, NULL, word,
                            (uint32_t)step->tag, begin(&recv)));
    must(fabctx_send(comm.ep, step->to, step->tag, buffers.out, task->size, NULL, begin(&send)));
    finish_exchange(task, step, 0, &send, &recv);
    cuda_copy(&value, word, sizeof(value));
    expect("the signal word", value, step->tag);
}

static void stream_order(const struct task *task, const struct step *step)
{
    struct operation send, recv;
    window_fill(task, 0);
    must(fabctx_stream_send(comm.ep, cuda_stream(), step->to, step->tag, buffers.out, task->size,
                            NULL, begin(&send)));
    int status = fabctx_stream_recv(comm.ep, cuda_stream(), step->from, step->tag, 0, buffers.in,
                                    task->size, NULL, begin(&recv));
    /* With the direct path forced, only sends can be in stream order. */
    must(status == -EOPNOTSUPP ? fabctx_recv(comm.ep, step->from, step->tag, 0, buffers.in,
                                             task->size, NULL, &recv.req)
                               : status);
    finish_exchange(task, step, 0, &send, &recv);
}

/* Each rank gets back what it has put, and then looks at that in its own `in`. */
static void put_and_get(const struct task *task, const struct step *step)
{
    struct operation operation, notification;
    struct fabctx_remote *remote = comm.remotes[step->to];
    window_fill(task, 0);
    must(fabctx_recv(comm.ep, step->from, step->tag, 0, NULL, 0, NULL, begin(&notification)));
    must(fabctx_put_notify(comm.ep, remote, 0, buffers.out, task->size, NULL, step->tag,
                           begin(&operation)));
    finish(&notification);
    must(fabctx_mem_acquire(comm.exposed));
    window_check(task, step->from, 0);
    finish(&operation);

    window_fill(task, 1);
    must(fabctx_get(comm.ep, remote, 0, buffers.out, task->size, NULL, begin(&operation)));
    finish(&operation);
    worker_barrier();
    buffers_copy(buffers.in, buffers.out, task->size);
    window_check(task, self.rank, 0);
}

static void count_paths(double counts[GPU_PATHS])
{
    struct fabctx_device_counters now = {.size = sizeof(now)};
    must(fabctx_ep_device_counters(comm.ep, &now));
    counts[GPU_PATH_DIRECT] = (double)now.sent_direct;
    counts[GPU_PATH_IPC] = (double)now.sent_ipc;
    counts[GPU_PATH_PINNED_RING] = (double)now.sent_pinned_ring;
    counts[GPU_PATH_DEVICE_RING] = (double)now.sent_device_ring;
    counts[GPU_PATH_STAGED] = (double)(now.sent_staged - now.sent_pinned_ring -
                                       now.sent_device_ring + now.staged_accesses);
}

static void run(const struct task *task, struct result *result)
{
    static void (*const checks[])(const struct task *,
                                  const struct step *) = {[CHECK_GPU_MESSAGES] = messages,
                                                          [CHECK_GPU_SIGNAL] = signal_word,
                                                          [CHECK_GPU_STREAM] = stream_order,
                                                          [CHECK_GPU_PUT_AND_GET] = put_and_get};
    struct step step = step_of(task);
    double before[GPU_PATHS];
    buffers_clear();
    worker_barrier();
    count_paths(before);
    checks[task->test](task, &step);
    count_paths(result->values);
    for (size_t i = 0; i < GPU_PATHS; i++)
        result->values[i] -= before[i];
    if (task->test == CHECK_GPU_PUT_AND_GET)
        result->values[GPU_PATH_DIRECT] = result->values[GPU_PATH_STAGED] == 0;
    worker_barrier();
    result->verified = take_verified();
}

const struct workload check_gpu_workload = {.name = "fabctx-check-gpu",
                                            .open = comm_open,
                                            .run = run,
                                            .progress = comm_progress,
                                            .close = comm_close};

static void find_gpu(const struct task *task, struct result *result)
{
    (void)task;
    result->verified = cuda_is_present();
}

const struct workload find_gpu_workload = {.name = "find-gpu", .run = find_gpu};
