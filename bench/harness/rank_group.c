#include "harness/rank_group.h"

#include "harness/affinity.h"
#include "harness/channel.h"
#include "harness/fabric.h"
#include "harness/launcher.h"
#include "harness/process.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

uint32_t rank_group_size(void)
{
    return launcher.present ? launcher.ranks : (uint32_t)settings.ranks;
}

void require_pairs(const char *command)
{
    if (rank_group_size() % 2)
        fatal("%s runs on pairs of ranks, and there are %u; start an even number", command,
              rank_group_size());
}

static uint32_t rank_of(size_t worker)
{
    return launcher.rank + (uint32_t)worker;
}

static void kill_workers(struct rank_group *group)
{
    for (size_t i = 0; i < group->local_count; i++)
        if (group->workers[i].pid)
            process_reap(&group->workers[i], true);
}

/* Only the first failure is kept. */
__attribute__((format(printf, 3, 4))) static void fail(struct rank_group *group, size_t worker,
                                                       const char *format, ...)
{
    if (rank_group_failed(group))
        return;
    char *text = group->failure.text;
    int used = 0;
    if (group->ranks > 1)
        used = snprintf(text, TEXT_SIZE, "%s, rank %u: ", group->title, rank_of(worker));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, TEXT_SIZE - (size_t)used, format, arguments);
    va_end(arguments);
    group->failure.kind = FAILURE_OTHER;
    if (!group->may_fail)
        fatal("%s", text);
}

/* For a worker whose channel has closed, which happens only when it ends. */
static void reap_worker(struct rank_group *group, size_t worker, bool expected)
{
    int status = process_reap(&group->workers[worker], false);
    if (WIFSIGNALED(status))
        fail(group, worker, "its process was ended by signal %d (%s)", WTERMSIG(status),
             strsignal(WTERMSIG(status)));
    else if (!expected || status)
        fail(group, worker, "its process exited with status %d", WEXITSTATUS(status));
}

static void receive_message(struct rank_group *group, size_t worker, struct message *message,
                            bool closing)
{
    if (!channel_receive(group->workers[worker].channel, message))
        reap_worker(group, worker, closing);
    else if (message->kind == MESSAGE_FAILURE)
        fail(group, worker, "%s", message->bytes);
}

/* Waits for a message from each local worker, or if `closing` for its end. */
static void collect(struct rank_group *group, struct message *messages, bool closing)
{
    size_t count = group->local_count, first = 0;
    struct pollfd *channels = allocate(count, sizeof(*channels));
    for (size_t i = 0; i < count; i++)
        channels[i] = (struct pollfd){.fd = group->workers[i].channel, .events = POLLIN};
    while (first < count && !rank_group_failed(group)) {
        int ready = poll(channels, count, (int)settings.timeout_s * MS_PER_SECOND);
        if (ready == 0 || (ready < 0 && errno != EINTR)) {
            fail(group, first, "no answer within %zu s; if it was only slow, raise --timeout",
                 settings.timeout_s);
            group->failure.kind = FAILURE_TIMEOUT;
        }
        for (size_t i = 0; i < count && ready > 0; i++) {
            if (!channels[i].revents)
                continue;
            channels[i].fd = -1;
            receive_message(group, i, &messages[i], closing);
        }
        while (first < count && channels[first].fd < 0)
            first++;
    }
    free(channels);
}

/* If the group has failed under any coordinator, fails it under all, so that they stay in step. */
static void share_failure(struct rank_group *group)
{
    bool mine = rank_group_failed(group), any = false;
    bool *all = allocate(launcher.ranks, sizeof(*all));
    launcher_allgather(&mine, all, sizeof(mine));
    for (uint32_t i = 0; i < launcher.ranks; i++)
        any |= all[i];
    free(all);
    if (!any)
        return;
    kill_workers(group);
    struct failure *failures = allocate(launcher.ranks, sizeof(*failures)), *cause = failures;
    launcher_allgather(&group->failure, failures, sizeof(*failures));
    /* Any other failure is preferred to a time-out, which is usually its effect. */
    for (uint32_t i = 1; i < launcher.ranks; i++)
        if (cause->kind == FAILURE_NONE || failures[i].kind == FAILURE_OTHER)
            cause = &failures[i];
    group->failure = *cause;
    free(failures);
}

/* Joins one message from every rank, in rank order. The `len` is that of one rank's. */
static struct message gather(struct rank_group *group)
{
    struct message *messages = allocate(group->local_count, sizeof(*messages));
    collect(group, messages, false);
    if (group->may_fail)
        share_failure(group);

    struct message all = {messages[0].kind, messages[0].len, NULL};
    for (size_t i = 1; i < group->local_count; i++)
        if (messages[i].kind != all.kind || messages[i].len != all.len)
            fail(group, i, "it is out of step with rank 0");
    if (!rank_group_failed(group)) {
        all.bytes = allocate(group->ranks * all.len + 1, 1);
        if (launcher.present && !group->single_process)
            launcher_allgather(messages[0].bytes, all.bytes, all.len);
        else
            for (size_t i = 0; i < group->local_count; i++)
                if (messages[i].bytes)
                    memcpy(all.bytes + i * all.len, messages[i].bytes, all.len);
    }
    for (size_t i = 0; i < group->local_count; i++)
        free(messages[i].bytes);
    free(messages);
    return all;
}

/* A send to a dead worker fails silently: collect() reports that worker. */
static void broadcast(const struct rank_group *group, enum message_kind kind, const void *bytes,
                      size_t len)
{
    for (size_t i = 0; i < group->local_count; i++)
        channel_send(group->workers[i].channel, kind, bytes, len);
}

/* Serves the workers' allgathers until they reply. The bytes are NULL after a failure. */
static struct message await_replies(struct rank_group *group)
{
    for (;;) {
        struct message all = gather(group);
        if (!all.bytes || all.kind == MESSAGE_REPLY)
            return all;
        broadcast(group, MESSAGE_ALLGATHER, all.bytes, group->ranks * all.len);
        free(all.bytes);
    }
}

/* Each group is a job of its own, so that the endpoints of two groups never meet. */
static void assign_job(struct worker_config *config)
{
    static uint16_t groups;
    groups++;
    memcpy(config->job_key, launcher.run_key, sizeof(config->job_key));
    config->job_key[0] ^= (uint8_t)groups;
    config->job_key[1] ^= (uint8_t)(groups >> 8);
    char *end = stpcpy(config->job, PROGRAM "-");
    for (size_t i = 0; i < sizeof(config->job_key); i++)
        end += sprintf(end, "%02x", config->job_key[i]);
}

static void start_workers(struct rank_group *group, const struct rank_group_opts *opts)
{
    struct worker_config config = {.fabric = *opts->fabric,
                                   .ranks = group->ranks,
                                   .gpu_ranks = opts->gpu_ranks,
                                   .buffer_bytes = opts->buffer_bytes,
                                   .traced = opts->traced,
                                   .counted = opts->wrapper,
                                   .pins_threads = opts->threaded && !launcher.present};
    SET_TEXT(config.workload, opts->workload);
    assign_job(&config);

    const char *wrapper[WRAPPER_MAX + 1] = {provider_wrapper(opts->fabric->provider)};
    size_t words = wrapper[0] ? 1 : 0;
    for (size_t i = 0; opts->wrapper && opts->wrapper[i] && words < WRAPPER_MAX; i++)
        wrapper[words++] = opts->wrapper[i];

    for (size_t i = 0; i < group->local_count; i++) {
        struct process *worker = &group->workers[i];
        process_start(worker, wrapper, launcher.present || opts->threaded ? NOT_PINNED : (int)i);
        config.rank = group->single_process ? 0 : rank_of(i);
        channel_send(worker->channel, MESSAGE_TASK, &settings, sizeof(settings));
        channel_send(worker->channel, MESSAGE_TASK, &config, sizeof(config));
    }
}

struct rank_group *rank_group_open(const struct rank_group_opts *opts)
{
    struct rank_group *group = allocate(1, sizeof(*group));
    group->single_process = opts->single_process;
    group->may_fail = opts->may_fail;
    group->ranks = opts->single_process ? 1 : rank_group_size();
    group->local_count = launcher.present ? 1 : group->ranks;
    group->workers = allocate(group->local_count, sizeof(*group->workers));
    snprintf(group->title, sizeof(group->title), "%s on %s", opts->workload,
             opts->fabric->provider);
    start_workers(group, opts);
    free(await_replies(group).bytes);
    for (size_t i = 0; i < group->local_count && !rank_group_failed(group); i++)
        process_track_shm_files(&group->workers[i]);
    return group;
}

void *rank_group_query(struct rank_group *group, const struct task *task, size_t *len)
{
    *len = 0;
    if (rank_group_failed(group))
        return NULL;
    broadcast(group, MESSAGE_TASK, task, sizeof(*task));
    struct message replies = await_replies(group);
    if (replies.bytes)
        *len = replies.len;
    return replies.bytes;
}

struct result rank_group_run(struct rank_group *group, const struct task *task)
{
    struct result total = {0};
    size_t len;
    struct result *results = rank_group_query(group, task, &len);
    if (!results)
        return total;
    total = results[0];
    for (uint32_t rank = 1; rank < group->ranks; rank++) {
        const struct result *result = &results[rank];
        total.operations += result->operations;
        total.verified += result->verified;
        if (result->seconds > total.seconds)
            total.seconds = result->seconds;
        for (size_t i = 0; i < FCX_COUNT(total.values); i++)
            if (result->values[i] > total.values[i])
                total.values[i] = result->values[i];
    }
    free(results);
    return total;
}

/* Serves one barrier of a workload that is closing. Returns false once the workers have exited. */
static bool pass_closing_barrier(struct rank_group *group)
{
    struct message *messages = allocate(group->local_count, sizeof(*messages));
    collect(group, messages, true);
    bool waiting = false;
    for (size_t i = 0; i < group->local_count; i++) {
        waiting |= group->workers[i].pid != 0;
        free(messages[i].bytes);
    }
    free(messages);
    if (!waiting)
        return false;
    if (!group->single_process)
        launcher_barrier();
    for (size_t i = 0; i < group->local_count; i++)
        if (!group->workers[i].pid)
            fail(group, i, "it closed while others waited for it");
    broadcast(group, MESSAGE_ALLGATHER, NULL, 0);
    return true;
}

void rank_group_close(struct rank_group *group)
{
    if (!group)
        return;
    if (!rank_group_failed(group)) {
        group->may_fail = false;
        broadcast(group, MESSAGE_TASK, NULL, 0);
        while (pass_closing_barrier(group))
            continue;
    }
    for (size_t i = 0; i < group->local_count; i++)
        close(group->workers[i].channel);
    free(group->workers);
    free(group);
}
