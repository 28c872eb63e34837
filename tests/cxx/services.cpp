/* Peers that come and go. */
#include "cxx/cxx.hpp"

#include <cstdio>

namespace
{

void serve(fabctx::endpoint &ep, const unsigned char *clients_address, size_t len)
{
    int arrivals = 0, handled = 0;
    auto on_arrival = [&](fabctx::peer peer) {
        if (++arrivals == 1)
            throw std::runtime_error("not yet");
        ep.set_peer_data(peer, &handled);
        return arrivals == 3;
    };
    auto on_message = [&](fabctx::peer source, const void * /*payload*/, size_t /*len*/) {
        ++*ep.peer_data<int>(source);
        CHECK(ep.find_peer(clients_address, len) == source);
    };
    CHECK(!ep.find_peer(clients_address, len));
    ep.on_peer_arrival(on_arrival);
    ep.am_handle(0, on_message);
    CHECK(thrown_by([&] {
              for (;;)
                  ep.wait();
          }) == "not yet");
    while (!handled)
        ep.wait();
    CHECK(arrivals == 3 && handled == 1);
    CHECK(ep.am_send(*ep.find_peer(clients_address, len), 0, nullptr, 0));
    while (!ep.am_test_sent())
        ep.wait(1);
}

void knock_until_answered(fabctx::endpoint &ep, const std::string &name)
{
    bool answered = false;
    auto knock = [&] { CHECK(ep.am_send(ep.lookup_peer(name), 0, nullptr, 0)); };
    auto on_failure = [&](fabctx::peer server, int /*status*/) {
        ep.remove_peer(server);
        if (!answered)
            knock();
    };
    auto on_message = [&](fabctx::peer /*source*/, const void * /*payload*/, size_t /*len*/) {
        answered = true;
    };
    CHECK_EQ(errno_of([&] { ep.lookup_peer("nonsense"); }), EINVAL);
    ep.on_peer_failure(on_failure);
    ep.am_handle(0, on_message);
    knock();
    while (!answered)
        ep.wait();
}

void meet(rank_info *rank)
{
    struct card {
        char name[2048];
        unsigned char address[1024];
    } mine{}, theirs{};
    fabctx_ep_opts opts = job_options(rank, FABCTX_AM);
    opts.rank = FABCTX_RANK_NONE;
    fabctx::endpoint ep(opts);
    const auto address = ep.address();
    CHECK(address.size() <= sizeof(mine.address));
    std::snprintf(mine.name, sizeof(mine.name), "%s", ep.name().c_str());
    std::copy(address.begin(), address.end(), mine.address);
    job_exchange(rank, &mine, !rank->id, &theirs, sizeof(mine));
    if (rank->id == 0)
        serve(ep, theirs.address, sizeof(theirs.address));
    else
        knock_until_answered(ep, theirs.name);
    /* The handlers are gone, so none may run in the close. */
    CHECK_OK(fabctx_ep_on_peer_failure(ep.native(), nullptr, nullptr));
    job_barrier(rank);
}

} // namespace

Test(services, an_arrival_is_refused_by_false_or_by_an_exception)
{
    run_unopened(2, meet);
}
