/*
 * This program runs a breadth-first search on active messages, with no barrier between levels.
 *
 * Each message offers a depth to a vertex. If that is less than the depth that the vertex has, the
 * handler stores it and offers the next depth to each neighbour. The search is over when no message
 * is under way anywhere, which the ranks detect with the counters of active messages.
 */
#include "common/launch.h"

#include <fabctx.h>
#include <stdlib.h>
#include <string.h>

enum {
    RANKS = 4,
    VERTICES = 20000, /* vertex v belongs to rank v % RANKS */
    DEGREE = 4,
    OFFER = 0 /* the handler's id */
};

struct offer {
    uint32_t vertex, depth;
};

static uint32_t depths[VERTICES / RANKS];

/* The graph is random and directed. A hash defines its edges, so it takes no memory. */
static uint32_t neighbour(uint32_t vertex, uint32_t edge)
{
    uint64_t bits = ((uint64_t)vertex * DEGREE + edge + 1) * 0x9e3779b97f4a7c15;
    return ((bits ^ bits >> 31) * 0xbf58476d1ce4e5b9 >> 32) % VERTICES;
}

static void on_offer(void *ep, fabctx_peer source, const void *payload, size_t len)
{
    const struct offer *offer = payload;
    (void)source;
    EXPECT(len == sizeof(*offer) && offer->vertex < VERTICES);
    if (offer->depth >= depths[offer->vertex / RANKS])
        return;
    depths[offer->vertex / RANKS] = offer->depth;
    for (uint32_t edge = 0; edge < DEGREE; edge++) {
        struct offer next = {neighbour(offer->vertex, edge), offer->depth + 1};
        /* Inside a handler, this call never returns -EAGAIN. */
        TRY(fabctx_am_send(ep, next.vertex % RANKS, OFFER, &next, sizeof(next)));
    }
}

static void progress(void *ep)
{
    TRY(fabctx_progress(ep));
}

/*
 * Sums the counters until two successive sums agree. One is not enough, because the ranks read
 * their counters at different times: a message that was counted as handled but not as sent could
 * cancel out one that is still under way.
 */
static struct fabctx_am_counters await_termination(struct fabctx_ep *ep)
{
    struct fabctx_am_counters mine = {.size = sizeof(mine)}, all[RANKS], sum = {0}, previous;
    do {
        progress(ep);
        TRY(fabctx_ep_am_counters(ep, &mine));
        launch_gather(&mine, all, sizeof(mine), progress, ep);
        previous = sum;
        sum = (struct fabctx_am_counters){0};
        for (int rank = 0; rank < RANKS; rank++) {
            sum.sent += all[rank].sent;
            sum.handled += all[rank].handled;
            sum.packs += all[rank].packs;
        }
    } while (sum.sent != sum.handled || sum.sent != previous.sent ||
             sum.handled != previous.handled);
    return sum;
}

/* Returns how many vertices can be reached. */
static uint32_t check_against_a_serial_search(int rank)
{
    static uint32_t expected[VERTICES], queue[VERTICES];
    uint32_t reached = 1;
    memset(expected, 0xff, sizeof(expected));
    expected[0] = 0;
    for (uint32_t head = 0; head < reached; head++) {
        for (uint32_t edge = 0; edge < DEGREE; edge++) {
            uint32_t next = neighbour(queue[head], edge);
            if (expected[next] == UINT32_MAX) {
                expected[next] = expected[queue[head]] + 1;
                queue[reached++] = next;
            }
        }
    }
    for (uint32_t vertex = rank; vertex < VERTICES; vertex += RANKS)
        EXPECT(depths[vertex / RANKS] == expected[vertex]);
    return reached;
}

static void run(int rank)
{
    struct fabctx_ep *ep;
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .nic = getenv("FABCTX_NIC") ? NULL : "lo",
                                  .features = FABCTX_AM,
                                  .rank = rank};
    memset(depths, 0xff, sizeof(depths));
    TRY(fabctx_ep_open(&opts, &ep));
    TRY(fabctx_am_handle(ep, OFFER, on_offer, ep));
    TRY(fabctx_connect_all(ep, RANKS, launch_allgather, NULL));

    if (rank == 0)
        TRY(fabctx_am_send(ep, 0, OFFER, &(struct offer){0}, sizeof(struct offer)));
    struct fabctx_am_counters sum = await_termination(ep);
    TRY(fabctx_ep_close(ep, 1000));

    uint32_t reached = check_against_a_serial_search(rank);
    launch_barrier(NULL, NULL);
    if (rank == 0)
        printf("%u of %d vertices reached, as by a serial search; %ju messages in %ju packs\n",
               reached, VERTICES, (uintmax_t)sum.sent, (uintmax_t)sum.packs);
}

int main(void)
{
    return launch(RANKS, run);
}
