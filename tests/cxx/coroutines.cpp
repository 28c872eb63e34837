/* co_await. Under C++17 this file is empty. */
#if __cplusplus > 201703L

#include "cxx/cxx.hpp"

#include <atomic>
#include <thread>

namespace
{

fabctx::detached play(fabctx::endpoint &ep, const rank_info &rank, int &ball, bool &done)
{
    for (int turn = 0; turn < 200; turn++) {
        fabctx::event event;
        if (turn % 2 == rank.id) {
            ball++;
            event = co_await fabctx::async_send(ep, rank.other, 1, &ball, sizeof(ball));
        } else {
            event = co_await fabctx::async_recv(ep, FABCTX_PEER_ANY, 1, 0, &ball, sizeof(ball));
            CHECK(event.len == sizeof(ball) && event.tag == 1);
        }
        CHECK_OK(event.status);
    }
    done = true;
}

auto unmatched(fabctx::endpoint &ep)
{
    return fabctx::async_recv(ep, FABCTX_PEER_ANY, 1, 0, nullptr, 0);
}

fabctx::detached meet_each_failure(fabctx::endpoint &ep, std::vector<int> &seen)
{
    try {
        co_await fabctx::async_send(ep, 99, 1, nullptr, 0);
    } catch (const fabctx::error &error) {
        seen.push_back(error.code().value());
    }
    const fabctx::event late = co_await unmatched(ep).within(5);
    seen.push_back(-late.status);
    const fabctx::event closed = co_await unmatched(ep);
    seen.push_back(-closed.status);
    co_await unmatched(ep);
    seen.push_back(0);
}

fabctx::detached cancel_own_receive(fabctx::endpoint &ep, std::atomic<int> &finished)
{
    const fabctx::event event = co_await fabctx::operation([&ep, &finished](fabctx::request &req) {
        const int before = finished;
        ep.recv(FABCTX_PEER_ANY, 1, 0, nullptr, 0, req);
        ep.cancel(req);
        while (finished == before)
            std::this_thread::yield();
    });
    CHECK_EQ(event.status, -ECANCELED);
    finished++;
}

} // namespace

ENDPOINT_TEST(coroutine, only_its_frame_is_allocated, 2, 0)
{
    int ball = 0;
    bool done = false;
    const size_t before = allocations();
    play(ep, rank, ball, done);
    while (ep.counters().outstanding)
        ep.wait();
    CHECK(done && ball == 200);
    CHECK_EQ(allocations() - before, 1);
}

ENDPOINT_TEST(coroutine, refusals_throw_and_statuses_are_returned, 1, 0)
{
    std::vector<int> seen;
    meet_each_failure(ep, seen);
    while (seen.size() < 2)
        ep.wait();
    CHECK_EQ(errno_of([&] { ep.close(); }), ESHUTDOWN);
    CHECK((seen == std::vector{ENOENT, ETIMEDOUT, ECANCELED}));
}

ENDPOINT_TEST(coroutine, another_thread_may_finish_it_before_the_post_returns, 1, FABCTX_THREADS)
{
    std::atomic<int> finished = 0;
    std::thread progress([&] {
        while (finished < 20)
            ep.wait(1);
    });
    for (int i = 0; i < 20; i++)
        cancel_own_receive(ep, finished);
    progress.join();
    CHECK_EQ(ep.counters().cancelled, 20);
}

#endif
