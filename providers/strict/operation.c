#include "operation.h"

#include "context.h"
#include "memory_probe.h"
#include "post.h"
#include "region.h"
#include "suppress.h"

#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUCKETS = 1 << 16,
    FIRST_CHUNK = 1024,
    CHUNKS = 24,
    /* rxm 1.17 yields entries of a multi-receive after its release. So an operation that has ended
     * is not reused, and still knows the program's context, until this many others have ended. */
    QUARANTINE = 4096
};

/* The high half of each word of poison. As a pointer it faults, and it stands out in a dump. */
#define POISON_MARK UINT64_C(0xfabc5c2b)
#define NONZERO_BYTES 0x80808080

static struct operation_list by_context[BUCKETS], abandoned;
static STAILQ_HEAD(, operation) quarantine = STAILQ_HEAD_INITIALIZER(quarantine);
static size_t quarantined;
/* Each chunk is twice as long as the one before, so operation_of_provider_context searches few. */
static struct operation *chunks[CHUNKS];
static size_t chunk_count, unused_in_last;

static size_t chunk_length(size_t chunk)
{
    return (size_t)FIRST_CHUNK << chunk;
}

static struct operation *allocate(void)
{
    if (quarantined > QUARANTINE) {
        struct operation *oldest = STAILQ_FIRST(&quarantine);

        STAILQ_REMOVE_HEAD(&quarantine, in_quarantine);
        quarantined--;
        return oldest;
    }
    if (unused_in_last == 0) {
        if (chunk_count == CHUNKS)
            return NULL;
        chunks[chunk_count] = calloc(chunk_length(chunk_count), sizeof **chunks);
        if (!chunks[chunk_count])
            return NULL;
        unused_in_last = chunk_length(chunk_count++);
    }
    return &chunks[chunk_count - 1][--unused_in_last];
}

static void recycle(struct operation *operation)
{
    LIST_REMOVE(operation, in_owner);
    operation->state = OPERATION_FREE;
    STAILQ_INSERT_TAIL(&quarantine, operation, in_quarantine);
    quarantined++;
}

struct operation *operation_of_provider_context(void *provider_context)
{
    for (size_t i = 0; i < chunk_count; i++)
        if ((uintptr_t)provider_context - (uintptr_t)chunks[i] < chunk_length(i) * sizeof **chunks)
            return provider_context;
    return NULL;
}

static struct operation_list *bucket_of(const void *context)
{
    return &by_context[hash64((uintptr_t)context) % BUCKETS];
}

/* Several operations may share a context: without FI_CONTEXT, or after a report. */
static struct operation *next_user(struct operation *operation, const void *context)
{
    operation = operation ? LIST_NEXT(operation, in_bucket) : LIST_FIRST(bucket_of(context));
    while (operation && operation->context != context)
        operation = LIST_NEXT(operation, in_bucket);
    return operation;
}

enum {
    CONTEXT_WORDS = sizeof(struct fi_context2) / sizeof(uint64_t)
};

/* No byte is zero, so that storing a zero always shows. */
static void make_pattern(const struct operation *operation, uint64_t pattern[CONTEXT_WORDS])
{
    for (size_t i = 0; i < CONTEXT_WORDS; i++)
        pattern[i] = POISON_MARK << 32 | NONZERO_BYTES |
                     (uint32_t)hash64(operation->serial * CONTEXT_WORDS + i);
}

static void poison_context(struct operation *operation)
{
    uint64_t words[CONTEXT_WORDS] = {0};
    bool held_data = false;

    memcpy(words, operation->context, operation->watched_bytes);
    for (size_t i = 0; i < CONTEXT_WORDS; i++)
        held_data |= words[i] != 0 && words[i] >> 32 != POISON_MARK;
    if (held_data)
        defer_data_loss_note(&operation->site);
    make_pattern(operation, words);
    memcpy(operation->context, words, operation->watched_bytes);
}

static void check_poison(struct operation *operation, const char *when)
{
    const unsigned char *now = operation->context;
    size_t size = operation->watched_bytes, offset = 0;
    uint64_t pattern[CONTEXT_WORDS];

    if (size == 0)
        return;
    operation->watched_bytes = 0;
    if (!is_writable(now, size)) {
        report(CHECK_CONTEXT_WRITTEN, &operation->site, NULL,
               "context %p was unmapped in flight, before %s", operation->context, when);
        return;
    }
    make_pattern(operation, pattern);
    while (offset < size && now[offset] == ((unsigned char *)pattern)[offset])
        offset++;
    if (offset == size)
        operation->watched_bytes = size;
    else
        report(CHECK_CONTEXT_WRITTEN, &operation->site, NULL,
               "context %p was written in flight, at byte %zu, before %s. Its first %zu bytes "
               "belong to the provider: begin the object with a %s, and leave that alone",
               operation->context, offset, when, size, context_type(size));
}

/* Returns how many bytes of the context may be overwritten. */
static size_t check_context(const struct post *post)
{
    size_t size = post->endpoint->context_size;
    void *context = post->context;

    if (size == 0 || !context_is_valid(context, size, &post->site))
        return 0;
    if (post->buffer_is_in_context) {
        report(CHECK_BAD_CONTEXT, &post->site, NULL,
               "context %p overlaps the operation's buffer, and the provider writes its first %zu "
               "bytes. Pass a %s of its own",
               context, size, context_type(size));
        return 0;
    }
    struct operation *other = next_user(NULL, context);
    if (other && !other->is_counted) {
        report(CHECK_CONTEXT_REUSED, &post->site, &other->site,
               "context %p is used twice at once: %s", context,
               other->state == OPERATION_CLAIMED
                   ? "it holds a claimed message"
                   : "the completion of its last use has not been read");
        /* The program will use the context again after either completion, so stop watching it. */
        other->watched_bytes = 0;
        return 0;
    }
    return is_suppressed(CHECK_CONTEXT_WRITTEN, &post->site) ? 0 : size;
}

struct operation *operation_start(const struct post *post)
{
    static uint64_t started;
    size_t size = check_context(post);
    struct operation *operation = allocate();

    if (!operation)
        return NULL;
    *operation = (struct operation){
        .context = post->context,
        .watched_bytes = size,
        .owner = post->endpoint->original,
        .is_counted = post->direction->counted & post->kind && !(post->flags & FI_PEEK),
        .serial = ++started,
        .flags = post->flags,
        .state = OPERATION_POSTED,
        .site = post->site,
    };
    if (size)
        poison_context(operation);
    if (operation->is_counted)
        operation->watched_bytes = 0;
    LIST_INSERT_HEAD(bucket_of(post->context), operation, in_bucket);
    LIST_INSERT_HEAD(&post->endpoint->original->in_flight, operation, in_owner);
    return operation;
}

struct operation *operation_resume(void *context, uint64_t flags, const struct call_site *site)
{
    struct operation *operation = next_user(NULL, context);

    while (operation && operation->state != OPERATION_CLAIMED)
        operation = next_user(operation, context);
    if (!operation) {
        report(CHECK_CLAIM, site, NULL,
               "FI_CLAIM with context %p, which holds no claimed message. Pass the context of a "
               "completed FI_PEEK | FI_CLAIM",
               context);
        return NULL;
    }
    check_poison(operation, "its message was taken with FI_CLAIM");
    operation->state = OPERATION_POSTED;
    operation->flags = flags;
    operation->site = *site;
    return operation;
}

void operation_end(struct operation *operation)
{
    LIST_REMOVE(operation, in_bucket);
    recycle(operation);
}

bool operation_on_entry(struct operation *operation, uint64_t flags, int error)
{
    /* Not every provider flags the release on a cancelled or overflowed buffer. */
    if (operation->flags & FI_MULTI_RECV && !(flags & FI_MULTI_RECV) && error != FI_ECANCELED &&
        error != FI_ETRUNC)
        return false;
    if (operation->state != OPERATION_POSTED)
        return false;
    operation->state = OPERATION_FINISHED;
    return true;
}

void operation_complete(struct operation *operation, int error)
{
    const uint64_t claiming = FI_PEEK | FI_CLAIM;

    if (operation->state != OPERATION_FINISHED)
        return;
    check_poison(operation, "its completion was read");
    for (size_t i = 0; i < WATCHED_REGIONS && !error && !operation->is_counted; i++)
        if (operation->descs[i] && !region_of(operation->descs[i]))
            report(CHECK_DESCRIPTOR, &operation->site, NULL,
                   "the buffer's region was closed before the completion was read");
    if (!error && (operation->flags & (claiming | FI_DISCARD)) == claiming)
        operation->state = OPERATION_CLAIMED;
    else
        operation_end(operation);
}

void *operation_to_cancel(const struct endpoint *endpoint, void *context)
{
    struct operation *chosen = NULL;
    bool is_finished = false;

    checker_lock();
    /* The oldest operation of this endpoint; or else one of a shared or scalable receive
     * context. */
    for (struct operation *user = next_user(NULL, context); user; user = next_user(user, context))
        if (user->state != OPERATION_POSTED)
            is_finished = true;
        else if (!chosen || user->owner == endpoint->original)
            chosen = user;
    if (chosen)
        check_poison(chosen, "it was cancelled");
    checker_unlock();
    if (chosen)
        return chosen;
    return is_finished ? NULL : context;
}

void operations_abandon(struct endpoint *endpoint, const char *when)
{
    for (struct operation *operation; (operation = LIST_FIRST(&endpoint->in_flight));) {
        check_poison(operation, when);
        LIST_REMOVE(operation, in_bucket);
        LIST_REMOVE(operation, in_owner);
        LIST_INSERT_HEAD(&abandoned, operation, in_owner);
        operation->state = OPERATION_ABANDONED;
    }
}

void operations_free_abandoned(const struct queue *queue)
{
    for (struct operation *next = LIST_FIRST(&abandoned), *operation; (operation = next);) {
        next = LIST_NEXT(operation, in_owner);
        if (operation->queue == queue)
            recycle(operation);
    }
}
