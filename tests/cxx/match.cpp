/* The calls that need FABCTX_MATCH. */
#include "cxx/cxx.hpp"

#include <cstring>

ENDPOINT_TEST(match, a_claim_hides_a_synchronous_send_until_it_is_received, 2, FABCTX_MATCH)
{
    char word[8] = "hello", got[8] = "";
    recorder op;
    if (rank.id == 1) {
        ep.send_sync(0, 0x75, word, sizeof(word), op);
        barrier(ep, rank);
        CHECK_EQ(op.completions, 0);
        barrier(ep, rank);
        CHECK_OK(op.await(ep));
        return;
    }
    while (!ep.probe(1, 0x70, 0xf))
        ep.wait(1);
    CHECK(!ep.probe(1, 0x70));
    auto message = ep.claim(FABCTX_PEER_ANY, 0x75).value_or(fabctx::claimed_message{});
    CHECK(message.claim && message.len == sizeof(word) && message.tag == 0x75 &&
          message.source == 1);
    CHECK(!ep.claim(1, 0x75) && ep.match_counters().unexpected == 1);
    barrier(ep, rank);
    barrier(ep, rank);
    CHECK_EQ(errno_of([&] { ep.recv_claimed(message, nullptr, sizeof(got), op); }), EINVAL);
    ep.recv_claimed(message, got, sizeof(got), op);
    CHECK_OK(op.await(ep));
    CHECK(!std::strcmp(got, word));
    CHECK_EQ(errno_of([&] { ep.recv_claimed(message, got, sizeof(got), op); }), EINVAL);
}

ENDPOINT_TEST(match, without_it_a_probe_throws_and_pieces_still_travel, 2, FABCTX_AM)
{
    CHECK(thrown_by([&] { (void)ep.probe(0, 1); }).find("FABCTX_MATCH") != std::string::npos);
    std::string got;
    auto on_message = [&](fabctx::peer /*source*/, const void *payload, size_t len) {
        got.assign(static_cast<const char *>(payload), len);
    };
    ep.am_handle(0, on_message);
    char head[] = "ab", tail[] = "cde";
    const iovec pieces[] = {{head, 2}, {tail, 3}};
    CHECK(ep.am_sendv(!rank.id, 0, pieces, 2));
    while (got.empty() || !ep.am_test_sent())
        ep.wait(1);
    CHECK(got == "abcde");
}
