/* An exception from a callback neither crosses the C library nor is lost. */
#include "cxx/cxx.hpp"

#include <thread>

namespace
{

struct thrower : fabctx::request {
    explicit thrower(const char *what) : text(what)
    {
    }

    void on_complete(const fabctx::event & /*event*/) override
    {
        throw std::runtime_error(text);
    }

    const char *text;
};

void post_unmatched(fabctx::endpoint &ep, fabctx::request &req)
{
    ep.recv(FABCTX_PEER_ANY, 1, 0, nullptr, 0, req);
}

/* The request completes at a coming progress. */
void doom(fabctx::endpoint &ep, fabctx::request &req)
{
    post_unmatched(ep, req);
    CHECK(ep.cancel(req));
}

void drain_in_c(fabctx::endpoint &ep)
{
    while (ep.counters().outstanding)
        CHECK(fabctx_wait(ep.native(), -1) >= 0);
}

} // namespace

ENDPOINT_TEST(exception, wait_throws_it_and_the_endpoint_goes_on, 1, 0)
{
    thrower op("first");
    for (int round = 0; round < 3; round++) {
        doom(ep, op);
        CHECK(thrown_by([&] { ep.wait(); }) == "first");
    }
    CHECK(ep.progress() == 0 && ep.counters().completed == 3);
}

ENDPOINT_TEST(exception, several_come_one_to_a_call_in_order, 1, 0)
{
    thrower a("a"), b("b"), c("c"), d("d");
    for (thrower *op : {&a, &b, &c, &d}) {
        doom(ep, *op);
        drain_in_c(ep);
    }
    CHECK(!ep.trywait());
    CHECK(thrown_by([&] { ep.progress(); }) == "a");
    CHECK(thrown_by([&] { ep.wait(); }) == "b");
    CHECK(thrown_by(fabctx::rethrow_escaped) == "c");
    CHECK(thrown_by([] { std::rethrow_exception(fabctx::take_escaped()); }) == "d");
    CHECK(!fabctx::take_escaped());
}

ENDPOINT_TEST(exception, it_is_not_thrown_into_another_callback, 1, 0)
{
    thrower first("first");
    bool finished = false;
    fabctx::callback second([&](const fabctx::event &) {
        ep.progress();
        CHECK_EQ(errno_of([&] { ep.close(); }), EDEADLK);
        finished = true;
    });
    doom(ep, first);
    drain_in_c(ep);
    doom(ep, second);
    drain_in_c(ep);
    CHECK(finished && ep);
    CHECK(thrown_by(fabctx::rethrow_escaped) == "first");
}

ENDPOINT_TEST(exception, close_finishes_before_it_throws, 1, 0)
{
    thrower op("at close");
    recorder other;
    post_unmatched(ep, op);
    post_unmatched(ep, other);
    CHECK(thrown_by([&] { ep.close(); }) == "at close");
    CHECK(!ep && other.completions == 1);
}

ENDPOINT_TEST(exception, a_destructor_keeps_it, 1, 0)
{
    thrower op("in the destructor");
    post_unmatched(ep, op);
    {
        const fabctx::endpoint last(ep.detach());
    }
    CHECK(thrown_by(fabctx::rethrow_escaped) == "in the destructor");
}

ENDPOINT_TEST(exception, the_calls_own_error_waits_behind_it, 1, FABCTX_AM)
{
    int handled = 0;
    auto refuse = [&](fabctx::peer, const void *, size_t) { throw ++handled; };
    ep.am_handle(1, refuse);
    CHECK(ep.am_send(0, 1, nullptr, 0) && ep.am_send(0, 1, nullptr, 0) &&
          ep.am_send(0, 2, nullptr, 0));
    std::string seen;
    while (seen.size() < 3) {
        try {
            ep.wait();
        } catch (int number) {
            seen += std::to_string(number);
        } catch (const fabctx::error &error) {
            seen += error.code() == std::errc::bad_message ? "E" : "?";
        }
    }
    CHECK(seen == "12E");
}

Test(exception, a_failed_call_says_why)
{
    run_alone([](rank_info *rank) {
        fabctx_ep_opts opts = job_options(rank, 0);
        fabctx::endpoint ep(opts);
        auto refuse = [](const void *, void *, size_t) { throw std::runtime_error("no launcher"); };
        CHECK(thrown_by([&] { ep.connect_all(1, refuse); }) == "no launcher");

        opts.features = 1ULL << 40;
        CHECK_EQ(errno_of([&] { return fabctx::endpoint(opts); }), EINVAL);
        const std::string text = thrown_by([&] { ep.remove_peer(5); });
        CHECK(*fabctx_last_error() && text.find(fabctx_last_error()) == 0);
    });
}

Test(termination, a_thread_ends_with_an_exception_untaken)
{
    expect_termination("forgotten", [](rank_info *rank) {
        fabctx::endpoint ep(job_options(rank, 0));
        thrower op("forgotten");
        doom(ep, op);
        std::thread([&] { drain_in_c(ep); }).join();
    });
}

Test(termination, a_static_endpoint_throws_after_main)
{
    expect_termination("after main", [](rank_info *rank) {
        static thrower op("after main");
        static fabctx::endpoint ep(job_options(rank, 0));
        post_unmatched(ep, op);
        std::exit(EXIT_FAILURE);
    });
}

Test(termination, a_request_is_destroyed_in_flight)
{
    expect_termination("destroyed in flight", [](rank_info *rank) {
        fabctx::endpoint ep(job_options(rank, 0));
        recorder op;
        post_unmatched(ep, op);
    });
}

Test(termination, an_endpoint_is_destroyed_in_its_callback)
{
    expect_termination("its own callbacks", [](rank_info *rank) {
        fabctx::endpoint ep(job_options(rank, 0));
        fabctx::callback op([&](const fabctx::event &) { ep = fabctx::endpoint(); });
        doom(ep, op);
        ep.wait();
    });
}
