/* Endpoints of shm in one process, of which one closes. */
#include "support/op.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LONG ((size_t)1 << 20)

struct sibling {
    struct rank rank;
    char address[FABCTX_ADDRESS_MAX];
};

static void open_sibling(struct sibling *sibling, struct fabctx_domain *domain)
{
    size_t len = sizeof(sibling->address);
    sibling->rank = (struct rank){0};
    struct fabctx_ep_opts opts = job_options(&sibling->rank, 0);
    opts.domain = domain;
    CHECK_OK(fabctx_ep_open(&opts, &sibling->rank.ep));
    CHECK_OK(fabctx_ep_address(sibling->rank.ep, sibling->address, &len));
}

static fabctx_peer add(struct sibling *self, const struct sibling *other)
{
    fabctx_peer peer;
    CHECK_OK(fabctx_peer_add(self->rank.ep, other->address, sizeof(other->address), &peer));
    return peer;
}

static void pass_message(struct sibling *from, fabctx_peer peer, struct sibling *to)
{
    struct op send, recv;
    char text[8] = "";
    CHECK_OK(fabctx_recv(to->rank.ep, FABCTX_PEER_ANY, 1, 0, text, 8, NULL, op_start(&recv)));
    CHECK_OK(fabctx_send(from->rank.ep, peer, 1, "sibling", 8, NULL, op_start(&send)));
    while (!send.completions || !recv.completions) {
        progress_once(&from->rank);
        progress_once(&to->rank);
    }
    CHECK(!send.event.status && !recv.event.status && strcmp(text, "sibling") == 0);
}

static int count_own_mappings(void)
{
    char line[512], name[64];
    int count = 0;
    snprintf(name, sizeof(name), "/dev/shm/%d:", (int)getpid());
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, name) != NULL;
    fclose(maps);
    return count;
}

JOB_TEST(siblings, sends_to_a_closed_one_harm_nothing, .ranks = 1, .no_endpoint = true)
{
    (void)rank;
    char *buf = zeroed(LONG);
    for (int shared = 0; shared < 2; shared++) {
        struct sibling sender, closed, third;
        struct op sends[2];
        open_sibling(&sender, NULL);
        open_sibling(&closed, shared ? fabctx_ep_domain(sender.rank.ep) : NULL);
        open_sibling(&third, NULL);
        fabctx_peer peer = add(&sender, &closed);
        pass_message(&sender, peer, &closed);
        job_close(&closed.rank, 0);

        CHECK_OK(fabctx_send(sender.rank.ep, peer, 1, buf, 8, NULL, op_start(&sends[0])));
        pass_message(&sender, add(&sender, &third), &third);
        CHECK_OK(fabctx_send(sender.rank.ep, peer, 1, buf, LONG, NULL, op_start(&sends[1])));
        job_close(&sender.rank, 0);
        job_close(&third.rank, 0);
        CHECK(sends[0].completions == 1 && sends[1].completions == 1);
        CHECK_EQ(count_own_mappings(), 0);
    }
    free(buf);
}

JOB_TEST(siblings, a_receiver_outlives_a_sender_that_it_never_added, .ranks = 1,
         .no_endpoint = true)
{
    (void)rank;
    struct sibling sender, receiver;
    struct op send;
    char *out = patterned(LONG, 1), *in = zeroed(LONG);
    open_sibling(&sender, NULL);
    open_sibling(&receiver, NULL);
    fabctx_peer peer = add(&sender, &receiver);
    pass_message(&sender, peer, &receiver);
    CHECK_OK(fabctx_send(sender.rank.ep, peer, 2, out, LONG, NULL, op_start(&send)));
    job_close(&sender.rank, 0);
    CHECK_OK(fabctx_recv(receiver.rank.ep, FABCTX_PEER_ANY, 2, 0, in, LONG, NULL, op_start(&send)));
    pass_message(&receiver, add(&receiver, &receiver), &receiver);
    job_close(&receiver.rank, 0);
    free(out);
    free(in);
}

JOB_TEST(siblings, a_first_message_to_a_closed_one_is_refused, .ranks = 1, .no_endpoint = true)
{
    (void)rank;
    struct sibling sender, added_before, added_after, live;
    struct op send;
    open_sibling(&sender, NULL);
    open_sibling(&added_before, NULL);
    open_sibling(&added_after, NULL);
    open_sibling(&live, NULL);
    fabctx_peer closed[2] = {add(&sender, &added_before)};
    job_close(&added_before.rank, 0);
    job_close(&added_after.rank, 0);
    closed[1] = add(&sender, &added_after);
    pass_message(&sender, add(&sender, &live), &live);
    for (size_t i = 0; i < 2; i++)
        CHECK_ERROR(fabctx_send(sender.rank.ep, closed[i], 1, NULL, 0, NULL, op_start(&send)),
                    -ECONNRESET, "closed");
    job_close(&sender.rank, 0);
    job_close(&live.rank, 0);
}
