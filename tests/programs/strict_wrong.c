/* Misuses of contexts, which pass unnoticed on shm and tcp. */
#include "strict_rig.h"

static struct fi_context2 contexts[2];
static char in[8];

static void post_receive(void *context)
{
    POST(fi_recv(rig.ep, in, sizeof in, NULL, FI_ADDR_UNSPEC, context));
}

static void *finish_receive(void)
{
    POST(fi_inject(rig.ep, "message", 8, rig.peer));
    return next_entry().op_context;
}

static void written(void)
{
    open_to_self();
    post_receive(contexts);
    contexts[0].internal[1] = NULL;
    finish_receive();
}

static void written_before_close(void)
{
    open_to_self();
    post_receive(contexts);
    contexts[0].internal[7] = NULL;
}

static void written_after_peek(void)
{
    struct fi_msg_tagged msg = {&(struct iovec){in, 8}, NULL, 1, FI_ADDR_UNSPEC, 3, 0, contexts, 0};

    open_to_self();
    POST(fi_tinject(rig.ep, "claimed", 8, rig.peer, 3));
    claim(contexts, 3);
    memset(contexts, 0, sizeof *contexts);
    POST(fi_trecvmsg(rig.ep, &msg, FI_CLAIM));
    await(contexts, 1);
}

static void written_between_messages(void)
{
    static char room[1 << 16];
    struct fi_msg msg = {&(struct iovec){room, sizeof room}, NULL, 1, FI_ADDR_UNSPEC, contexts, 0};

    rig.hints->caps = FI_MSG | FI_MULTI_RECV;
    open_to_self();
    POST(fi_recvmsg(rig.ep, &msg, FI_MULTI_RECV));
    finish_receive();
    memset(contexts, 0, sizeof *contexts);
}

static void too_small(void)
{
    struct fi_context *small = (struct fi_context *)contexts;

    open_to_self();
    post_receive(&small[0]);
    post_receive(&small[1]);
}

static void used_twice(void)
{
    open_to_self();
    post_receive(contexts);
    POST(fi_tsend(rig.ep, "", 1, NULL, rig.peer, 1, contexts));
    next_entry();
}

static void null_context(void)
{
    open_to_self();
    POST(fi_tsend(rig.ep, "", 1, NULL, rig.peer, 1, NULL));
    next_entry();
}

static void no_context_mode(void)
{
    rig.hints->mode = 0;
    open_to_self();
}

static void no_context_mode_and_no_domain(void)
{
    rig.hints->mode = 0;
    MUST(fi_getinfo(rig.version, NULL, NULL, 0, rig.hints, &rig.info));
}

/* The program never writes the object, but trusts what it stored there before the post. */
static void object_as_context(void)
{
    static struct {
        const char *name;
        char payload[64];
    } object = {.name = "mine"};
    const char *name = object.name;

    open_to_self();
    post_receive(&object);
    EXPECT(finish_receive() == &object);
    EXPECT(object.name == name);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"written", written},
        {"written-before-close", written_before_close},
        {"written-after-peek", written_after_peek},
        {"written-between", written_between_messages},
        {"too-small", too_small},
        {"twice", used_twice},
        {"null", null_context},
        {"hints", no_context_mode},
        {"hints-only", no_context_mode_and_no_domain},
        {"object", object_as_context},
    };

    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
