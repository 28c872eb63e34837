#include "cxx/cxx.hpp"

#include <atomic>
#include <cstdlib>
#include <unistd.h>

namespace
{

std::atomic<size_t> allocation_count;

} // namespace

void *operator new(size_t size, const std::nothrow_t & /*tag*/) noexcept
{
    allocation_count++;
    return std::malloc(size ? size : 1);
}

void *operator new(size_t size)
{
    void *memory = operator new(size, std::nothrow);
    return memory ? memory : throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void *memory) noexcept
{
    std::free(memory);
}

void operator delete(void *memory, size_t /*size*/) noexcept
{
    operator delete(memory);
}

size_t allocations()
{
    return allocation_count;
}

void barrier(fabctx::endpoint &ep, rank_info &rank)
{
    rank.ep = ep.native();
    job_barrier(&rank);
    rank.ep = nullptr;
}

void run_unopened(int ranks, void (*body)(rank_info *))
{
    job bare{};
    bare.ranks = ranks;
    bare.no_endpoint = true;
    job_run(&bare, body);
}

void run_alone(void (*body)(rank_info *))
{
    run_unopened(1, body);
}

void run_on_endpoints(int ranks, uint64_t features, void (*body)(fabctx::endpoint &, rank_info &))
{
    static uint64_t wanted;
    static decltype(body) chosen;
    wanted = features;
    chosen = body;
    run_unopened(ranks, [](rank_info *rank) {
        try {
            fabctx::endpoint ep(job_options(rank, wanted));
            ep.connect_all(rank->count, [&](const void *mine, void *all, size_t len) {
                job_allgather(rank, mine, all, len);
            });
            chosen(ep, *rank);
            barrier(ep, *rank);
            CHECK(ep.close_confirmed());
        } catch (const std::exception &exception) {
            job_fail(__FILE__, __LINE__, "uncaught: %s", exception.what());
        }
    });
}

void expect_termination(const char *words, void (*body)(rank_info *))
{
    static const char *expected;
    static decltype(body) chosen;
    expected = words;
    chosen = body;
    run_alone([](rank_info *rank) {
        std::set_terminate([] {
            CHECK(thrown_by([] { throw; }).find(expected) != std::string::npos);
            job_leave();
        });
        chosen(rank);
        job_fail(__FILE__, __LINE__, "the process goes on");
    });
}
