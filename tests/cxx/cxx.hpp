/* The job harness for C++ tests. Each is built by g++ and clang++, as C++17 and as C++20. */
#ifndef TESTS_CXX_HPP
#define TESTS_CXX_HPP

#include <fabctx.hpp>

#include <criterion/criterion.h>

extern "C" {
#include "support/job.h"
}

#include <string>

using rank_info = struct rank;

/* Runs `body` on an endpoint that has all ranks as peers. */
void run_on_endpoints(int ranks, uint64_t features, void (*body)(fabctx::endpoint &, rank_info &));
/* These run `body` in processes of their own, with nothing opened. */
void run_unopened(int ranks, void (*body)(rank_info *));
void run_alone(void (*body)(rank_info *));

#define ENDPOINT_TEST(suite, name, ranks, features)                                                \
    static void suite##_##name##_body(fabctx::endpoint &ep, rank_info &rank);                      \
    Test(suite, name)                                                                              \
    {                                                                                              \
        run_on_endpoints(ranks, features, suite##_##name##_body);                                  \
    }                                                                                              \
    static void suite##_##name##_body(fabctx::endpoint &ep, [[maybe_unused]] rank_info &rank)

void barrier(fabctx::endpoint &ep, rank_info &rank);

/* How often operator new has been called in this process. */
size_t allocations();

/* Expects `body` to end its process through std::terminate, with `words` in the exception. */
void expect_termination(const char *words, void (*body)(rank_info *));

/* Remembers its last completion. */
struct recorder : fabctx::request {
    void on_complete(const fabctx::event &result) override
    {
        event = result;
        completions++;
    }

    template <class Driver> int await(Driver &driver)
    {
        while (!completions)
            driver.wait();
        CHECK_EQ(std::exchange(completions, 0), 1);
        return event.status;
    }

    fabctx::event event{};
    int completions = 0;
};

/* The text of what `function` throws, or "nothing". */
template <class Function> std::string thrown_by(Function function)
{
    try {
        function();
    } catch (const std::exception &exception) {
        return exception.what();
    }
    return "nothing";
}

/* The errno of the fabctx::error that `function` throws, or 0. */
template <class Function> int errno_of(Function function)
{
    try {
        function();
    } catch (const fabctx::error &error) {
        return error.code().value();
    }
    return 0;
}

#endif
