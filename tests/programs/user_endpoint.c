/* A user's program, which .ci/packages builds against each installation. It sends itself a message
 * on the provider that it is given, and prints what it opened. */
#include <fabctx.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int outstanding = 2;

static void check(int status)
{
    if (status < 0) {
        puts(fabctx_last_error());
        exit(EXIT_FAILURE);
    }
}

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req;
    check(event->status);
    outstanding--;
}

static int gather_alone(void *unused, const void *mine, void *all, size_t len)
{
    (void)unused;
    memcpy(all, mine, len);
    return 0;
}

int main(int argc, char **argv)
{
    static const struct fabctx_req_ops ops = {.complete = completed};
    static const char greeting[] = "a greeting";
    char heard[sizeof(greeting)] = "";
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = argc > 1 ? argv[1] : "shm"};
    struct fabctx_ep_info info = {.size = sizeof(info)};
    struct fabctx_ep *ep;
    struct fabctx_req send, recv;

    check(fabctx_ep_open(&opts, &ep));
    check(fabctx_ep_query(ep, &info));
    check(fabctx_connect_all(ep, 1, gather_alone, NULL));
    fabctx_req_init(&send, &ops);
    fabctx_req_init(&recv, &ops);
    check(fabctx_recv(ep, FABCTX_PEER_ANY, 1, 0, heard, sizeof(heard), NULL, &recv));
    check(fabctx_send(ep, 0, 1, greeting, sizeof(greeting), NULL, &send));
    while (outstanding)
        check(fabctx_wait(ep, -1));
    printf("%s carried %s\n", info.provider, heard);
    check(fabctx_ep_close(ep, 0));
    return strcmp(heard, greeting) != 0;
}
