/* co_await on any post, under C++20. */
#ifndef FABCTX_COROUTINE_HPP
#define FABCTX_COROUTINE_HPP

#include <fabctx/endpoint.hpp>

#include <coroutine>

namespace fabctx
{

/**
 * A post that is made when it is awaited. `co_await` gives its event, whatever the status.
 *
 * `post(request &)` makes one post, and throws if that fails. The record lies in the coroutine's
 * frame, and the coroutine resumes inside the callback.
 *
 * Ownership: the frame must not be destroyed while it waits here.
 * Threads: the coroutine goes on in the thread that made progress.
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

        /* Another thread may finish the coroutine before `post` returns, so it leaves the frame. */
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
    explicit operation(Post post, int timeout_ms = -1)
        : post_(std::move(post)), timeout_ms_(timeout_ms)
    {
    }

    /** The same post, with a time-out. */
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

/** The operation of endpoint::send. */
inline auto async_send(endpoint &ep, peer to, uint64_t tag, const void *buf, size_t len)
{
    return operation([=, &ep](request &req) { ep.send(to, tag, buf, len, req); });
}

/** The operation of endpoint::recv. */
inline auto async_recv(endpoint &ep, peer from, uint64_t tag, uint64_t ignore, void *buf,
                       size_t len)
{
    return operation([=, &ep](request &req) { ep.recv(from, tag, ignore, buf, len, req); });
}

/**
 * The return type of a coroutine that starts at once, for programs that have no task type.
 *
 * Ownership: the frame frees itself at the coroutine's end.
 * Threads: as operation.
 * Errors: an exception that ends the coroutine counts as one that escaped from a callback.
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
