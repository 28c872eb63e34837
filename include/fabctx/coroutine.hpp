/* This header lets a C++20 coroutine await any post. */
#ifndef FABCTX_COROUTINE_HPP
#define FABCTX_COROUTINE_HPP

#include <fabctx/endpoint.hpp>

#include <coroutine>

namespace fabctx
{

/**
 * An operation that is posted when it is awaited.
 *
 * `post(request &)` must make one post, and throw if that fails. `co_await` returns the event,
 * whatever its status. The request lives in the coroutine's frame, so nothing is allocated.
 *
 * Ownership: Do not destroy the coroutine while it is suspended here.
 * Threads: The coroutine resumes inside the callback, on the thread that made progress. The rules
 * for callbacks apply to it until it is next suspended.
 * Errors: `co_await` throws what `post` threw, and then nothing is in flight.
 */
template <class Post> class [[nodiscard]] operation
{
    class awaiter final : request
    {
    public:
        awaiter(Post post, int timeout_ms) : request(awaited), post_(std::move(post))
        {
            if (timeout_ms >= 0)
                set_timeout(timeout_ms);
        }

        bool await_ready() const noexcept
        {
            return false;
        }

        /* `post` is moved out of the frame, which another thread may free before it returns. */
        void await_suspend(std::coroutine_handle<> waiting)
        {
            waiting_ = waiting;
            Post post = std::move(post_);
            post(static_cast<request &>(*this));
        }

        event await_resume() const noexcept
        {
            return *result_;
        }

    private:
        static constexpr kind awaited{"co_await"};

        void on_complete(const event &result) override
        {
            result_ = &result;
            waiting_.resume();
        }

        Post post_;
        std::coroutine_handle<> waiting_;
        const event *result_ = nullptr;
    };

public:
    /** A negative `timeout_ms` means no time-out. */
    explicit operation(Post post, int timeout_ms = -1)
        : post_(std::move(post)), timeout_ms_(timeout_ms)
    {
    }

    /** Return the same operation with a time-out in milliseconds, as of fabctx_req_timeout. */
    operation within(int timeout_ms) &&
    {
        return operation(std::move(post_), timeout_ms);
    }

    awaiter operator co_await() &&
    {
        return awaiter(std::move(post_), timeout_ms_);
    }

private:
    Post post_;
    int timeout_ms_;
};

/** Return an operation that calls endpoint::send when it is awaited. */
inline auto async_send(endpoint &ep, peer to, uint64_t tag, const void *buf, size_t len)
{
    return operation([=, &ep](request &req) { ep.send(to, tag, buf, len, req); });
}

/** Return an operation that calls endpoint::recv when it is awaited. */
inline auto async_recv(endpoint &ep, peer from, uint64_t tag, uint64_t ignore, void *buf,
                       size_t len)
{
    return operation([=, &ep](request &req) { ep.recv(from, tag, ignore, buf, len, req); });
}

/**
 * The return type of a coroutine that starts at once, for programs that have no task type.
 *
 * Ownership: The frame frees itself when the coroutine ends.
 * Errors: An exception that ends the coroutine is kept like one that escaped from a callback.
 */
struct detached {
    struct promise_type {
        detached get_return_object() const noexcept
        {
            return {};
        }

        std::suspend_never initial_suspend() const noexcept
        {
            return {};
        }

        std::suspend_never final_suspend() const noexcept
        {
            return {};
        }

        void return_void() const noexcept
        {
        }

        void unhandled_exception() const noexcept
        {
            detail::keep(std::current_exception());
        }
    };
};

} // namespace fabctx

#endif
