/* Contexts that the provider could not write without harm, and some that only look so. Each
 * scenario finishes its operation, so the checker must leave the program able to go on. */
#include "strict_rig.h"

#include <pthread.h>
#include <sys/mman.h>

static char in[8];

__attribute__((noinline)) static void post_receive(void *context)
{
    POST(fi_recv(rig.ep, in, sizeof in, NULL, FI_ADDR_UNSPEC, context));
}

static void finish_receive(const void *context)
{
    POST(fi_inject(rig.ep, "message", 8, rig.peer));
    EXPECT(next_entry().op_context == context);
}

/* Not inlined, so that the frame of its caller stays small. */
__attribute__((noinline)) static void receive(void *context)
{
    if (!rig.ep)
        open_to_self();
    post_receive(context);
    finish_receive(context);
}

static void numbers(void)
{
    static const uintptr_t values[] = {100000, 7, UINTPTR_MAX, UINTPTR_MAX / 3};

    for (size_t i = 0; i < COUNT(values); i++)
        receive((void *)values[i]);
}

static void constant(void)
{
    static const struct fi_context2 context = {{in}};

    receive((void *)&context);
}

/* Returns the end of a writable page, after which comes one without access. */
static char *map_page(void)
{
    size_t page = (size_t)getpagesize();
    char *start = mmap(NULL, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    EXPECT(start != MAP_FAILED);
    MUST(mprotect(start, page, PROT_READ | PROT_WRITE));
    return start + page;
}

static void at_end_of_page(void)
{
    receive(map_page() - 8);
}

static void unmapped_in_flight(void)
{
    char *page = map_page() - getpagesize();

    open_to_self();
    post_receive(page);
    MUST(mprotect(page, (size_t)getpagesize(), PROT_NONE));
    finish_receive(page);
}

static void receive_at(size_t offset, size_t size)
{
    char *object = calloc(1, size);

    EXPECT(object != NULL);
    receive(object + offset);
    free(object);
}

static void short_on_heap(void)
{
    receive_at(0, 8);
}

/* A struct fi_context as the last member, where FI_CONTEXT2 was offered. */
static void short_member(void)
{
    receive_at(1000, 1000 + sizeof(struct fi_context));
}

static void *short_in_this_thread(void *unused)
{
    short_on_heap();
    return unused;
}

static void short_in_thread(void)
{
    pthread_t thread;

    MUST(pthread_create(&thread, NULL, short_in_this_thread, NULL));
    MUST(pthread_join(thread, NULL));
}

static void short_static(void)
{
    static int identifier = 42;

    receive(&identifier);
    EXPECT(identifier == 42);
}

static void short_on_stack(void)
{
    long identifier = 42;

    receive(&identifier);
    EXPECT(identifier == 42);
}

static volatile uintptr_t escaped;

__attribute__((noinline)) static void let_context_escape(void)
{
    struct fi_context2 context;

    escaped = (uintptr_t)&context; // NOLINT(clang-analyzer-core.StackAddressEscape)
}

static void in_returned_frame(void)
{
    open_to_self();
    let_context_escape();
    receive((void *)escaped);
    close_endpoint(); /* so that the call above is no tail call */
}

static void buffer_as_context(void)
{
    static char out[64] = "payload";
    static struct fi_context2 context;

    open_to_self();
    post_receive(&context);
    POST(fi_send(rig.ep, out, sizeof in, NULL, rig.peer, out));
    next_entry();
    next_entry();
    MUST(strcmp(in, "payload"));
}

/* Words that read as a chain of the allocator's smallest blocks, as recycled memory may hold. */
static void receive_among_sizes(size_t *words, size_t count)
{
    const size_t context_words = sizeof(struct fi_context2) / sizeof *words;

    for (size_t first = 0; first + context_words <= count; first++) {
        for (size_t i = 0; i < count; i++)
            words[i] = 4 * sizeof *words + 1;
        receive(&words[first]);
        EXPECT(words[first] != 4 * sizeof *words + 1);
    }
}

static void *fit_in_this_thread(void *unused)
{
    static size_t global[9];
    size_t local[9], *block = malloc(13 * sizeof *block);

    EXPECT(block != NULL);
    receive_among_sizes(global, COUNT(global));
    receive_among_sizes(local, COUNT(local));
    receive_among_sizes(block, 13);
    receive_among_sizes((size_t *)map_page() - 9, 9);
    free(block);
    return unused;
}

static void fitting(void)
{
    pthread_t thread;

    fit_in_this_thread(NULL);
    MUST(pthread_create(&thread, NULL, fit_in_this_thread, NULL));
    MUST(pthread_join(thread, NULL));
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"numbers", numbers},
        {"constant", constant},
        {"end-of-page", at_end_of_page},
        {"unmapped", unmapped_in_flight},
        {"heap", short_on_heap},
        {"member", short_member},
        {"thread", short_in_thread},
        {"static", short_static},
        {"stack", short_on_stack},
        {"returned", in_returned_frame},
        {"buffer", buffer_as_context},
        {"fitting", fitting},
    };

    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
