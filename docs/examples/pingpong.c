/* Two processes pass a counter back and forth. */
#include <err.h>
#include <fabctx.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRY(call) ((call) < 0 ? errx(1, "%s: %s", #call, fabctx_last_error()) : (void)0)

struct player {
    int ball, pending;
    struct fabctx_req req; /* anywhere in your own object */
};

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    TRY(event->status);
    fabctx_container_of(req, struct player, req)->pending = 0;
}

int main(void)
{
    int link[2], failed = 0;
    TRY(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, link));
    int rank = fork() == 0;
    alarm(60);
    struct fabctx_ep *ep;
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .nic = "lo"};
    char address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    fabctx_peer other;
    TRY(fabctx_ep_open(&opts, &ep));
    TRY(fabctx_ep_address(ep, address, &len));
    TRY(write(link[rank], address, len));
    TRY(read(link[rank], address, sizeof(address)));
    TRY(fabctx_peer_add(ep, address, sizeof(address), &other));

    static const struct fabctx_req_ops ops = {.name = "ball", .complete = complete};
    struct player me = {0};
    fabctx_req_init(&me.req, &ops);
    for (int turn = 0; turn < 100; turn++) {
        me.ball += turn % 2 == rank;
        if (turn % 2 == rank)
            TRY(fabctx_send(ep, other, 7, &me.ball, sizeof(int), NULL, &me.req));
        else
            TRY(fabctx_recv(ep, FABCTX_PEER_ANY, 7, 0, &me.ball, sizeof(int), NULL, &me.req));
        for (me.pending = 1; me.pending;)
            TRY(fabctx_wait(ep, -1));
    }
    TRY(fabctx_ep_close(ep, 1000));
    printf("rank %d: the ball was hit %d times\n", rank, me.ball);
    return me.ball != 100 || (rank == 0 && (wait(&failed) < 0 || failed));
}
