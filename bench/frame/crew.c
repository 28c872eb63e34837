#include "frame/crew.h"

#include "frame/channel.h"
#include "frame/launcher.h"
#include "frame/process.h"
#include "frame/site.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

uint32_t crew_ranks(void)
{
    return launcher.present ? launcher.ranks : (uint32_t)settings.ranks;
}

static uint32_t rank_of(size_t worker)
{
    return launcher.rank + (uint32_t)worker;
}

static void kill_workers(struct crew *crew)
{
    for (size_t i = 0; i < crew->local_count; i++)
        if (crew->workers[i].pid)
            process_reap(&crew->workers[i], true);
}

__attribute__((format(printf, 3, 4))) static void fail(struct crew *crew, size_t worker,
                                                       const char *format, ...)
{
    if (*crew->failure)
        return;
    int used = 0;
    if (crew->ranks > 1)
        used = snprintf(crew->failure, sizeof(crew->failure), "%s, rank %u: ", crew->title,
                        rank_of(worker));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(crew->failure + used, sizeof(crew->failure) - (size_t)used, format, arguments);
    va_end(arguments);
    if (!crew->survivable)
        fatal("%s", crew->failure);
}

/* For a worker whose channel has closed, which happens only when it ends. */
static void reap(struct crew *crew, size_t worker, bool expected)
{
    int status = process_reap(&crew->workers[worker], false);
    if (WIFSIGNALED(status))
        fail(crew, worker, "its process was ended by signal %d (%s)", WTERMSIG(status),
             strsignal(WTERMSIG(status)));
    else if (!expected || status)
        fail(crew, worker, "its process exited with status %d", WEXITSTATUS(status));
}

static void take_message(struct crew *crew, size_t worker, struct message *message, bool closing)
{
    if (!channel_receive(crew->workers[worker].channel, message))
        reap(crew, worker, closing);
    else if (message->kind == MESSAGE_FAILURE)
        fail(crew, worker, "%s", message->bytes);
}

/* Waits for a message from each local worker, or if `closing` for its end. */
static void collect(struct crew *crew, struct message *messages, bool closing)
{
    size_t count = crew->local_count, first = 0;
    struct pollfd *channels = allocate(count, sizeof(*channels));
    for (size_t i = 0; i < count; i++)
        channels[i] = (struct pollfd){.fd = crew->workers[i].channel, .events = POLLIN};
    while (first < count && !*crew->failure) {
        int ready = poll(channels, count, (int)settings.timeout_s * 1000);
        if (ready == 0 || (ready < 0 && errno != EINTR))
            fail(crew, first, "no answer within %zu s; if it was only slow, raise --timeout",
                 settings.timeout_s);
        for (size_t i = 0; i < count && ready > 0; i++) {
            if (!channels[i].revents)
                continue;
            channels[i].fd = -1;
            take_message(crew, i, &messages[i], closing);
        }
        while (first < count && channels[first].fd < 0)
            first++;
    }
    free(channels);
}

/* Makes a failure on one conductor everyone's, so that they stay in step. */
static void share_failure(struct crew *crew)
{
    bool mine = *crew->failure, any = false, *all = allocate(launcher.ranks, sizeof(*all));
    launcher_allgather(&mine, all, sizeof(mine));
    for (uint32_t i = 0; i < launcher.ranks; i++)
        any |= all[i];
    free(all);
    if (!any)
        return;
    kill_workers(crew);
    char(*texts)[TEXT_ROOM] = allocate(launcher.ranks, TEXT_ROOM);
    launcher_allgather(crew->failure, texts, TEXT_ROOM);
    /* A rank that waited in vain is seldom the cause. */
    for (uint32_t i = 0; i < launcher.ranks; i++)
        if (*texts[i] && (i == 0 || !*texts[0] || !strstr(texts[i], "no answer within")))
            memmove(texts[0], texts[i], TEXT_ROOM);
    memcpy(crew->failure, texts[0], TEXT_ROOM);
    free(texts);
}

/* One message from every rank, joined in rank order. Its `len` is that of one. */
static struct message gather(struct crew *crew)
{
    struct message *messages = allocate(crew->local_count, sizeof(*messages));
    collect(crew, messages, false);
    if (crew->survivable)
        share_failure(crew);

    struct message all = {messages[0].kind, messages[0].len, NULL};
    for (size_t i = 1; i < crew->local_count; i++)
        if (messages[i].kind != all.kind || messages[i].len != all.len)
            fail(crew, i, "it is out of step with rank 0");
    if (!*crew->failure) {
        all.bytes = allocate(crew->ranks * all.len + 1, 1);
        if (launcher.present && !crew->solo)
            launcher_allgather(messages[0].bytes, all.bytes, all.len);
        else
            for (size_t i = 0; i < crew->local_count; i++)
                if (messages[i].bytes)
                    memcpy(all.bytes + i * all.len, messages[i].bytes, all.len);
    }
    for (size_t i = 0; i < crew->local_count; i++)
        free(messages[i].bytes);
    free(messages);
    return all;
}

/* A worker that has gone is noticed when its answer is due. */
static void tell_all(const struct crew *crew, enum message_kind kind, const void *bytes, size_t len)
{
    for (size_t i = 0; i < crew->local_count; i++)
        channel_send(crew->workers[i].channel, kind, bytes, len);
}

/* Serves the workers' exchanges until they answer. The bytes are NULL after a failure. */
static struct message await_answers(struct crew *crew)
{
    for (;;) {
        struct message all = gather(crew);
        if (!all.bytes || all.kind == MESSAGE_ANSWER)
            return all;
        tell_all(crew, MESSAGE_GATHER, all.bytes, crew->ranks * all.len);
        free(all.bytes);
    }
}

static void name_job(struct assignment *part)
{
    static uint16_t crews;
    crews++;
    memcpy(part->job_key, launcher.run_key, sizeof(part->job_key));
    part->job_key[0] ^= (uint8_t)crews;
    part->job_key[1] ^= (uint8_t)(crews >> 8);
    char *end = stpcpy(part->job, PROGRAM "-");
    for (size_t i = 0; i < sizeof(part->job_key); i++)
        end += sprintf(end, "%02x", part->job_key[i]);
}

static void start_workers(struct crew *crew, const struct crew_plan *plan)
{
    struct assignment part = {.site = *plan->site,
                              .ranks = crew->ranks,
                              .gpu_ranks = plan->gpu_ranks,
                              .buffer_bytes = plan->buffer_bytes,
                              .traced = plan->traced,
                              .counted = plan->wrapper};
    SET_TEXT(part.driver, plan->driver);
    name_job(&part);

    const char *wrapper[WRAPPER_MAX + 1] = {site_wrapper(plan->site->provider)};
    size_t words = wrapper[0] ? 1 : 0;
    for (size_t i = 0; plan->wrapper && plan->wrapper[i] && words < WRAPPER_MAX; i++)
        wrapper[words++] = plan->wrapper[i];

    for (size_t i = 0; i < crew->local_count; i++) {
        struct process *worker = &crew->workers[i];
        process_start(worker, wrapper, launcher.present ? -1 : (int)i);
        part.rank = crew->solo ? 0 : rank_of(i);
        channel_send(worker->channel, MESSAGE_ORDER, &settings, sizeof(settings));
        channel_send(worker->channel, MESSAGE_ORDER, &part, sizeof(part));
    }
}

struct crew *crew_open(const struct crew_plan *plan)
{
    struct crew *crew = allocate(1, sizeof(*crew));
    crew->solo = plan->solo;
    crew->survivable = plan->survivable;
    crew->ranks = plan->solo ? 1 : crew_ranks();
    crew->local_count = launcher.present ? 1 : crew->ranks;
    crew->workers = allocate(crew->local_count, sizeof(*crew->workers));
    crew->results = allocate(crew->ranks, sizeof(*crew->results));
    snprintf(crew->title, sizeof(crew->title), "%s on %s", plan->driver, plan->site->provider);
    start_workers(crew, plan);
    free(await_answers(crew).bytes);
    for (size_t i = 0; i < crew->local_count && !*crew->failure; i++)
        process_inspect(&crew->workers[i]);
    return crew;
}

void *crew_ask(struct crew *crew, const struct order *order, size_t *len)
{
    *len = 0;
    if (*crew->failure)
        return NULL;
    tell_all(crew, MESSAGE_ORDER, order, sizeof(*order));
    struct message answers = await_answers(crew);
    if (answers.bytes)
        *len = answers.len;
    return answers.bytes;
}

struct result crew_run(struct crew *crew, const struct order *order)
{
    struct result total = {0};
    size_t len;
    struct result *results = crew_ask(crew, order, &len);
    if (!results)
        return total;
    free(crew->results);
    crew->results = results;
    total = results[0];
    for (uint32_t rank = 1; rank < crew->ranks; rank++) {
        const struct result *result = &results[rank];
        total.operations += result->operations;
        total.verified += result->verified;
        if (result->seconds > total.seconds)
            total.seconds = result->seconds;
        for (size_t i = 0; i < FCX_COUNT(total.values); i++)
            if (result->values[i] > total.values[i])
                total.values[i] = result->values[i];
    }
    return total;
}

/* A driver may wait at barriers while it closes. Returns false once the workers have ended. */
static bool pass_closing_barrier(struct crew *crew)
{
    struct message *messages = allocate(crew->local_count, sizeof(*messages));
    collect(crew, messages, true);
    bool waiting = false;
    for (size_t i = 0; i < crew->local_count; i++) {
        waiting |= crew->workers[i].pid != 0;
        free(messages[i].bytes);
    }
    free(messages);
    if (!waiting)
        return false;
    if (!crew->solo)
        launcher_allgather(&waiting, &waiting, 0);
    for (size_t i = 0; i < crew->local_count; i++)
        if (!crew->workers[i].pid)
            fail(crew, i, "it closed while others waited for it");
    tell_all(crew, MESSAGE_GATHER, NULL, 0);
    return true;
}

void crew_close(struct crew *crew)
{
    if (!crew)
        return;
    if (!*crew->failure) {
        crew->survivable = false;
        tell_all(crew, MESSAGE_ORDER, NULL, 0);
        while (pass_closing_barrier(crew))
            continue;
    }
    for (size_t i = 0; i < crew->local_count; i++)
        close(crew->workers[i].channel);
    free(crew->workers);
    free(crew->results);
    free(crew);
}
