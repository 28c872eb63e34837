/* FABCTX_MATCH: its tags, probes, claims and synchronous sends, and how it is chosen. */
#include "support/op.h"

#include <stdlib.h>

#define LONG 100000

/* One for each way in which a message travels, and the edges between them. */
static const size_t lengths[] = {0,     8,     17,    41,    4056,  4096,  15360,
                                 15361, 16384, 16385, 65536, 65537, 300000};
#define LENGTHS (sizeof(lengths) / sizeof(*lengths))

static struct fabctx_event await_probe(struct rank *rank, fabctx_peer from, uint64_t tag,
                                       struct fabctx_claim **claim)
{
    struct fabctx_event found;
    int status;
    while ((status = fabctx_probe(rank->ep, from, tag, 0, &found, claim)) == -ENOMSG)
        progress_once(rank);
    CHECK_OK(status);
    return found;
}

static void no_ranks(struct fabctx_ep_opts *opts)
{
    opts->rank = 0;
}

JOB_TEST(match, all_tag_bits_wildcards_and_the_sender_need_no_rank, .ranks = 3,
         .features = FABCTX_MATCH, .configure = no_ranks)
{
    const uint64_t top = UINT64_C(1) << 63;
    struct op op;
    int got;
    CHECK(rank->info.tag_mask == UINT64_MAX && rank->info.wildcards && !rank->info.max_receives &&
          !rank->info.max_sends);
    if (rank->id) {
        send_now(rank, 0, 5, &rank->id, sizeof(int));
        send_now(rank, 0, top | 5, &rank->id, sizeof(int));
        return;
    }
    for (int from = 2; from > 0; from--) {
        await_probe(rank, from, top | 5, NULL);
        CHECK_OK(fabctx_recv(rank->ep, from, top, top - 1, &got, sizeof(got), NULL, op_start(&op)));
        CHECK(op_await(rank, &op) == 0 && op.event.tag == (top | 5) && got == from);
    }
    for (int i = 0; i < 2; i++) {
        struct fabctx_event event = recv_now(rank, 5, &got, sizeof(got));
        CHECK(event.valid & FABCTX_EV_SOURCE && event.source == (fabctx_peer)got);
    }
}

JOB_TEST(match, every_length_keeps_its_order_and_its_bytes, .features = FABCTX_MATCH)
{
    struct op ops[LENGTHS];
    char *bufs[LENGTHS];
    /* Posted or unexpected, with room or one byte short, and plain or synchronous. */
    for (unsigned round = 0; round < 8; round++) {
        bool posted_first = round & 1, short_by_one = round & 2;
        if (rank->id == posted_first)
            job_barrier(rank);
        for (size_t i = 0; i < LENGTHS; i++) {
            bufs[i] = rank->id ? patterned(lengths[i], (unsigned)i) : zeroed(lengths[i] + 1);
            if (rank->id)
                CHECK_OK((round & 4 ? fabctx_send_sync : fabctx_send)(
                    rank->ep, 0, 1, bufs[i], lengths[i], NULL, op_start(&ops[i])));
            else
                CHECK_OK(fabctx_recv(rank->ep, 1, 1, 0, bufs[i], lengths[i] - (short_by_one && i),
                                     NULL, op_start(&ops[i])));
        }
        progress_for(rank, 10);
        if (rank->id != posted_first)
            job_barrier(rank);
        for (size_t i = 0; i < LENGTHS; i++) {
            bool cut = !rank->id && short_by_one && i;
            size_t len = lengths[i] - cut;
            CHECK_EQ(op_await(rank, &ops[i]), cut ? -EMSGSIZE : 0);
            CHECK(ops[i].event.len == len && pattern_holds(bufs[i], len, (unsigned)i));
            CHECK(rank->id || !bufs[i][len]);
            free(bufs[i]);
        }
        job_barrier(rank);
    }
}

JOB_TEST(match, a_probe_looks_and_a_claim_takes, .features = FABCTX_MATCH)
{
    char *buf = rank->id ? patterned(LONG, 3) : zeroed(LONG);
    struct fabctx_claim *first, *second;
    struct op ops[3];
    CHECK_ERROR(fabctx_probe(rank->ep, FABCTX_PEER_ANY, 0, UINT64_MAX, NULL, &first), -ENOMSG,
                "no such message");
    CHECK(!first);
    CHECK_ERROR(fabctx_probe(rank->ep, 7, 0, 0, NULL, NULL), -ENOENT, "no peer 7");
    job_barrier(rank);
    for (size_t i = 0; rank->id && i < 3; i++)
        CHECK_OK(fabctx_send(rank->ep, 0, 4, buf, i ? i : LONG, NULL, op_start(&ops[i])));
    if (rank->id) {
        op_await_all(rank, ops, 3);
        free(buf);
        return;
    }
    struct fabctx_event found = await_probe(rank, FABCTX_PEER_ANY, 4, NULL);
    CHECK(found.len == LONG && found.tag == 4 && found.source == 1 &&
          found.valid & FABCTX_EV_SOURCE);
    CHECK_EQ(await_probe(rank, 1, 4, &first).len, LONG);
    CHECK_EQ(await_probe(rank, 1, 4, &second).len, 1);
    CHECK_EQ(recv_now(rank, 4, buf, LONG).len, 2);

    CHECK_ERROR(fabctx_recv_claimed(rank->ep, first, NULL, 1, NULL, op_start(ops)), -EINVAL,
                "NULL");
    CHECK_OK(fabctx_recv_claimed(rank->ep, first, buf, LONG, NULL, op_start(ops)));
    CHECK_OK(fabctx_cancel(rank->ep, &ops[0].req));
    CHECK(op_await(rank, ops) == 0 && ops[0].event.source == 1 && ops[0].event.tag == 4 &&
          pattern_holds(buf, LONG, 3));
    CHECK_ERROR(fabctx_recv_claimed(rank->ep, first, buf, 1, NULL, op_start(ops)), -EINVAL,
                "not open");
    CHECK_ERROR(fabctx_recv_claimed(rank->ep, NULL, buf, 1, NULL, op_start(ops)), -EINVAL, "NULL");
    /* The second is left for the close to free. */
    free(buf);
}

JOB_TEST(match, a_used_claim_takes_no_later_message, .ranks = 1, .features = FABCTX_MATCH)
{
    struct fabctx_claim *claims[2];
    struct op op;
    for (int i = 0, got = -1; i < 2; i++) {
        send_now(rank, 0, 1, &i, sizeof(i));
        await_probe(rank, 0, 1, &claims[i]);
        if (i)
            CHECK_ERROR(
                fabctx_recv_claimed(rank->ep, claims[0], &got, sizeof(got), NULL, op_start(&op)),
                -EINVAL, "not open");
        CHECK_OK(fabctx_recv_claimed(rank->ep, claims[i], &got, sizeof(got), NULL, op_start(&op)));
        CHECK(op_await(rank, &op) == 0 && got == i);
    }
}

JOB_TEST(match, a_synchronous_send_waits_for_its_receive, .features = FABCTX_MATCH)
{
    struct fabctx_claim *claim = NULL;
    struct op op = {0};
    int value = rank->id;
    if (rank->id)
        CHECK_OK(fabctx_send_sync(rank->ep, 0, 1, &value, sizeof(value), NULL, op_start(&op)));
    else
        await_probe(rank, 1, 1, &claim);
    job_barrier(rank);
    progress_for(rank, 30);
    CHECK(!rank->id || !op.completions);
    job_barrier(rank);
    if (!rank->id)
        CHECK_OK(fabctx_recv_claimed(rank->ep, claim, &value, sizeof(value), NULL, op_start(&op)));
    CHECK(op_await(rank, &op) == 0 && value == 1);
}

JOB_TEST(match, a_send_that_has_not_matched_can_be_cancelled_or_time_out, .features = FABCTX_MATCH)
{
    char *buf = zeroed(LONG);
    struct op ops[3];
    if (rank->id) {
        CHECK_OK(fabctx_send(rank->ep, 0, 1, buf, LONG, NULL, op_start(&ops[0])));
        CHECK_OK(fabctx_send_sync(rank->ep, 0, 1, buf, 8, NULL, op_start(&ops[1])));
        send_now(rank, 0, 2, NULL, 0);
    } else {
        recv_now(rank, 2, NULL, 0);
        CHECK_OK(fabctx_probe(rank->ep, 1, 1, 0, NULL, NULL));
    }
    job_barrier(rank);
    if (rank->id) {
        CHECK_OK(fabctx_send(rank->ep, 0, 1, buf, LONG, NULL, op_start_timed(&ops[2], 20)));
        for (int i = 0; i < 2; i++)
            CHECK_OK(fabctx_cancel(rank->ep, &ops[i].req));
        for (int i = 0; i < 3; i++)
            CHECK_EQ(op_await(rank, &ops[i]), i < 2 ? -ECANCELED : -ETIMEDOUT);
    }
    job_barrier(rank);
    CHECK_EQ(fabctx_probe(rank->ep, FABCTX_PEER_ANY, 0, UINT64_MAX, NULL, NULL), -ENOMSG);
    free(buf);
}

/* The sender makes no progress once its sends have completed, or after an inject. */
JOB_TEST(match, what_counts_as_sent_needs_no_more_progress, .features = FABCTX_MATCH)
{
    struct op ops[10];
    greet(rank);
    job_barrier(rank);
    for (uint64_t tag = 0; rank->id && tag < 10; tag++)
        CHECK_OK(fabctx_send(rank->ep, 0, tag, NULL, 0, NULL, op_start(&ops[tag])));
    if (rank->id)
        op_await_all(rank, ops, 10);
    for (uint64_t tag = 10; rank->id && tag < 13 && !job_has_delays(); tag++)
        CHECK_OK(fabctx_inject(rank->ep, 0, tag, NULL, 0));
    for (uint64_t tag = 0; !rank->id && tag < (job_has_delays() ? 10 : 13); tag++)
        recv_now(rank, tag, NULL, 0);
    job_barrier_with(NULL, NULL);
}

JOB_TEST(match, a_first_message_may_be_long, .features = FABCTX_MATCH, .seconds = 4)
{
    char *buf = zeroed(LONG);
    if (rank->id)
        send_now(rank, 0, 1, buf, LONG);
    else
        CHECK_EQ(recv_now(rank, 1, buf, LONG).len, LONG);
    free(buf);
}

JOB_TEST(match, its_calls_name_the_feature_that_they_lack, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_match_counters counters = {.size = sizeof(counters)};
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct op op;
    setenv("FABCTX_MATCHING", "provider", 1);
    job_open(rank, &opts);
    CHECK_ERROR(fabctx_probe(rank->ep, 0, 0, 0, NULL, NULL), -EOPNOTSUPP, "FABCTX_MATCH");
    CHECK_ERROR(fabctx_recv_claimed(rank->ep, NULL, NULL, 0, NULL, op_start(&op)), -EOPNOTSUPP,
                "FABCTX_MATCH");
    CHECK_ERROR(fabctx_send_sync(rank->ep, 0, 0, NULL, 0, NULL, op_start(&op)), -EOPNOTSUPP,
                "FABCTX_MATCH");
    CHECK_ERROR(fabctx_ep_match_counters(rank->ep, &counters), -EOPNOTSUPP, "FABCTX_MATCH");
}

JOB_TEST(match, the_variable_turns_it_on_and_both_ends_must_agree, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct fabctx_ep *other;
    char mine[2048], theirs[sizeof(mine)];
    fabctx_peer peer;
    setenv("FABCTX_MATCHING", "software", 1);
    CHECK_ERROR(fabctx_ep_open(&opts, &other), -EINVAL, "use fabctx or provider");
    setenv("FABCTX_MATCHING", rank->id ? " FabCtx\r\n" : "", 1);
    job_open_alone(rank, &opts);
    CHECK_EQ(rank->info.features, rank->id ? FABCTX_MATCH : 0);
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
    job_exchange(rank, mine, !rank->id, theirs, sizeof(mine));
    CHECK_ERROR(fabctx_peer_add(rank->ep, theirs, sizeof(theirs), &peer), -EPROTO, "FABCTX_MATCH");

    unsetenv("FABCTX_MATCHING");
    opts.domain = fabctx_ep_domain(rank->ep);
    opts.features = rank->id ? 0 : FABCTX_MATCH;
    CHECK_ERROR(fabctx_ep_open(&opts, &other), -EOPNOTSUPP, "FABCTX_MATCH");
    job_close(rank, 0);
    opts = job_options(rank, FABCTX_MATCH);
    opts.unexpected_memory = 4096;
    CHECK_ERROR(fabctx_ep_open(&opts, &other), -EINVAL, "1 MiB");
}
