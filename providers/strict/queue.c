#include "queue.h"

#include "entries.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    BATCH = 64,
    MS_PER_SECOND = 1000,
    NS_PER_MS = 1000000
};

struct queue {
    struct wrapper wrapper;
    size_t entry_size, error_size;
    atomic_bool was_asked_for_sources;
    pthread_mutex_t fetch_lock; /* keeps the provider's order among concurrent readers */
    struct entries entries;
    bool can_signal, has_sleeper;
    atomic_bool signalled; /* by the program, and not by unlock_and_wake */
    char error_data[ERROR_DATA_LIMIT];
};

static bool holds_back(const struct queue *queue)
{
    return queue->entries.may_hold &&
           (shared->options.rate[FAULT_LATE] > 0 || shared->options.rate[FAULT_REORDER] > 0);
}

static void add(struct queue *queue, const struct full_entry *full, bool failed)
{
    checker_lock();
    if (!entries_add(&queue->entries, full, failed)) {
        fputs("fabctx-strict: out of memory for a completion\n", stderr);
        abort();
    }
    checker_unlock();
}

static void add_batch(struct queue *queue, const struct fi_cq_tagged_entry *batch,
                      const fi_addr_t *sources, ssize_t count)
{
    for (ssize_t i = 0; i < count; i++)
        add(queue, &(struct full_entry){.tagged = batch[i], .source = sources[i]}, false);
}

static ssize_t fetch_error(struct queue *queue)
{
    char data[ERROR_DATA_LIMIT];
    union {
        struct fi_cq_err_entry theirs;
        struct full_entry full;
    } error = {.full = {.source = FI_ADDR_NOTAVAIL}};

    if (queue->error_size > offsetof(struct full_entry, error_data_size)) {
        error.full.error_data = memset(data, 0, sizeof data);
        error.full.error_data_size = sizeof data;
    }
    ssize_t result = fi_cq_readerr(queue->wrapper.real.cq, &error.theirs, 0);
    if (result > 0)
        add(queue, &error.full, true);
    return result;
}

/* One read of the provider's queue, blocking if `timeout` is not NULL. */
static ssize_t fetch_batch(struct queue *queue, size_t count, bool with_sources, const void *until,
                           const int *timeout)
{
    struct fid_cq *real = queue->wrapper.real.cq;
    struct fi_cq_tagged_entry batch[BATCH];
    fi_addr_t sources[BATCH];
    ssize_t result;

    count = count < BATCH ? count : BATCH;
    memset(batch, 0, count * sizeof *batch);
    for (size_t i = 0; i < count; i++)
        sources[i] = FI_ADDR_NOTAVAIL;
    /* The program may later read a delayed entry with fi_cq_readfrom, so fetch its source now. Do
     * so only if the program has used that call, because psm2 then turns an unknown sender into an
     * error. */
    if (with_sources)
        queue->was_asked_for_sources = true;
    with_sources |= queue->was_asked_for_sources && holds_back(queue);
    if (timeout)
        result = with_sources ? fi_cq_sreadfrom(real, batch, count, sources, until, *timeout)
                              : fi_cq_sread(real, batch, count, until, *timeout);
    else
        result = with_sources ? fi_cq_readfrom(real, batch, count, sources)
                              : fi_cq_read(real, batch, count);
    add_batch(queue, batch, sources, result);
    return result;
}

/* Takes no more than the program asked for, unless faults need entries to choose among. */
static ssize_t fetch(struct queue *queue, size_t count, bool with_sources)
{
    if (count > 0 && count < BATCH && holds_back(queue))
        count = BATCH;
    pthread_mutex_lock(&queue->fetch_lock);
    ssize_t result = fetch_batch(queue, count, with_sources, NULL, NULL);
    if (result == -FI_EAVAIL && fetch_error(queue) > 0)
        result = -FI_EAGAIN;
    for (size_t taken = BATCH; result == BATCH && taken < count; taken += BATCH)
        result = fetch_batch(queue, count - taken, with_sources, NULL, NULL);
    pthread_mutex_unlock(&queue->fetch_lock);
    return result;
}

/* Unlocks, and wakes a thread that went to sleep while our list was empty. */
static void unlock_and_wake(struct queue *queue)
{
    bool wake = queue->has_sleeper && !TAILQ_EMPTY(&queue->entries.list);

    if (wake)
        queue->has_sleeper = false;
    checker_unlock();
    if (wake)
        fi_cq_signal(queue->wrapper.real.cq);
}

static ssize_t deliver(struct queue *queue, char *buffer, size_t count, fi_addr_t *sources)
{
    size_t given = 0;

    checker_lock();
    struct entry *entry = entries_next(&queue->entries);
    while (entry && !entry->failed && given < count) {
        memcpy(buffer + given * queue->entry_size, &entry->full, queue->entry_size);
        if (sources)
            sources[given] = entry->full.source;
        given++;
        entries_deliver(&queue->entries, entry);
        entry = entries_next(&queue->entries);
    }
    ssize_t result = given || entry ? (ssize_t)given : -FI_EAGAIN;
    if (given == 0 && entry && entry->failed) {
        entries_put_first(&queue->entries, entry);
        result = -FI_EAVAIL;
    }
    queue->entries.reads++;
    unlock_and_wake(queue);
    return result;
}

static ssize_t read_from(struct fid_cq *cq, void *buffer, size_t count, fi_addr_t *sources)
{
    struct queue *queue = (struct queue *)cq;
    ssize_t fetched = fetch(queue, count, sources);
    ssize_t given = deliver(queue, buffer, count, sources);

    return given == -FI_EAGAIN && fetched <= 0 ? fetched : given;
}

static ssize_t read_entries(struct fid_cq *cq, void *buffer, size_t count)
{
    return read_from(cq, buffer, count, NULL);
}

static void copy_error(struct queue *queue, struct fi_cq_err_entry *out, const struct entry *entry)
{
    struct full_entry full = entry->full;
    bool has_buffer =
        queue->error_size > offsetof(struct full_entry, error_data_size) && out->err_data_size > 0;

    if (has_buffer && full.error_data_size > out->err_data_size)
        full.error_data_size = out->err_data_size;
    full.error_data = has_buffer ? out->err_data : full.error_data_size ? queue->error_data : NULL;
    if (full.error_data)
        memcpy(full.error_data, entry->error_data, full.error_data_size);
    memcpy(out, &full, queue->error_size);
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *out, uint64_t flags)
{
    struct queue *queue = (struct queue *)cq;
    ssize_t result = -FI_EAGAIN;

    (void)flags;
    pthread_mutex_lock(&queue->fetch_lock);
    checker_lock();
    bool is_empty = TAILQ_EMPTY(&queue->entries.list);
    checker_unlock();
    if (is_empty)
        fetch_error(queue);
    pthread_mutex_unlock(&queue->fetch_lock);

    checker_lock();
    struct entry *entry = entries_next(&queue->entries);
    if (entry && entry->failed) {
        copy_error(queue, out, entry);
        entries_deliver(&queue->entries, entry);
        result = 1;
    }
    queue->entries.reads++;
    unlock_and_wake(queue);
    return result;
}

static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * MS_PER_SECOND + now.tv_nsec / NS_PER_MS;
}

/* unlock_and_wake ends the provider's wait too, so only a `signalled` queue ends the program's. */
static ssize_t await_from(struct fid_cq *cq, void *buffer, size_t count, fi_addr_t *sources,
                          const void *until, int timeout)
{
    struct queue *queue = (struct queue *)cq;
    int64_t deadline = now_ms() + timeout;

    for (bool expired = false;;) {
        if (!queue_allows_sleep(queue)) {
            ssize_t given = deliver(queue, buffer, count, sources);
            if (given != -FI_EAGAIN)
                return given;
            continue;
        }
        if (expired)
            return -FI_EAGAIN;
        ssize_t result = fetch_batch(queue, count, sources, until, &timeout);
        if (result == -FI_EAVAIL)
            result = fetch_error(queue);
        if (result > 0)
            continue;
        /* psm2 answers a signal with -FI_ECANCELED. */
        if (result != -FI_EAGAIN &&
            (result != -FI_ECANCELED || atomic_exchange(&queue->signalled, false)))
            return result;
        if (timeout >= 0) {
            int64_t left = deadline - now_ms();
            timeout = left > 0 ? (int)left : 0;
        }
        expired = atomic_exchange(&queue->signalled, false) || timeout == 0;
    }
}

static ssize_t await_entries(struct fid_cq *cq, void *buffer, size_t count, const void *until,
                             int timeout)
{
    return await_from(cq, buffer, count, NULL, until, timeout);
}

static int signal_queue(struct fid_cq *cq)
{
    struct queue *queue = (struct queue *)cq;

    queue->signalled = true;
    return fi_cq_signal(queue->wrapper.real.cq);
}

static const char *describe_error(struct fid_cq *cq, int provider_error, const void *data,
                                  char *text, size_t capacity)
{
    static const char injected[] = "error injected by fabctx-strict";

    if (provider_error != INJECTED_PROV_ERRNO)
        return fi_cq_strerror(((struct wrapper *)cq)->real.cq, provider_error, data, text,
                              capacity);
    if (text)
        snprintf(text, capacity, "%s", injected);
    return injected;
}

bool queue_allows_sleep(struct queue *queue)
{
    checker_lock();
    bool is_empty = TAILQ_EMPTY(&queue->entries.list);
    if (is_empty)
        queue->has_sleeper = queue->can_signal;
    else
        entries_make_due(&queue->entries);
    checker_unlock();
    return is_empty;
}

int queue_fail(struct queue *queue, struct operation *operation, uint64_t flags)
{
    struct full_entry full = {
        .tagged = {.op_context = operation, .flags = flags},
        .error = FI_EIO,
        .provider_error = INJECTED_PROV_ERRNO,
        .source = FI_ADDR_NOTAVAIL,
    };

    checker_lock();
    bool added = entries_add(&queue->entries, &full, true);
    unlock_and_wake(queue);
    return added ? 0 : -FI_ENOMEM;
}

void queue_never_hold(struct queue *queue)
{
    queue->entries.may_hold = false;
}

bool queue_may_hold(const struct queue *queue)
{
    return queue->entries.may_hold;
}

static void closed(struct wrapper *wrapper)
{
    struct queue *queue = (struct queue *)wrapper;

    entries_clear(&queue->entries);
    operations_free_abandoned(queue);
    pthread_mutex_destroy(&queue->fetch_lock);
}

static size_t error_size_of(uint32_t api_version)
{
    if (api_version < FI_VERSION(1, 5))
        return offsetof(struct full_entry, error_data_size);
    if (api_version < FI_VERSION(1, 20))
        return offsetof(struct full_entry, source);
    return sizeof(struct full_entry);
}

int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
               void *context)
{
    static const struct wrapper_class class = {.closed = closed};
    static struct fi_ops_cq ops = {sizeof ops,    read_entries, read_from,    read_error,
                                   await_entries, await_from,   signal_queue, describe_error};
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };

    if (!attr || (unsigned)attr->format > FI_CQ_FORMAT_TAGGED)
        return -FI_EINVAL;
    /* The release of a multi-receive shows only in the flags, which the smallest format lacks. */
    struct fi_cq_attr widest = *attr;
    widest.format = FI_CQ_FORMAT_TAGGED;
    int result = fi_cq_open(((struct wrapper *)domain)->real.domain, &widest, cq, context);
    if (result)
        return result;
    struct queue *queue = (struct queue *)wrapper_new(sizeof *queue, &class, &(*cq)->fid);
    if (!queue)
        return -FI_ENOMEM;
    if (attr->format == FI_CQ_FORMAT_UNSPEC)
        attr->format = FI_CQ_FORMAT_CONTEXT;
    queue->wrapper.cq.ops = &ops;
    queue->entry_size = entry_sizes[attr->format];
    queue->error_size = error_size_of(((struct domain *)domain)->api_version);
    queue->entries.may_hold = attr->wait_obj != FI_WAIT_SET && attr->wait_obj != FI_WAIT_MUTEX_COND;
    queue->can_signal = attr->wait_obj != FI_WAIT_NONE;
    TAILQ_INIT(&queue->entries.list);
    pthread_mutex_init(&queue->fetch_lock, NULL);
    *cq = &queue->wrapper.cq;
    return 0;
}
