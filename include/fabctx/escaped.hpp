/* Exceptions that escape from callbacks wait here, so that none crosses the C library. */
#ifndef FABCTX_ESCAPED_HPP
#define FABCTX_ESCAPED_HPP

#include <exception>
#include <stdexcept>
#include <utility>

#ifdef __cpp_exceptions

namespace fabctx
{
namespace detail
{

struct kept_exception {
    std::exception_ptr exception;
    kept_exception *next;
};

/* Trivial, so that a thread allocates nothing for it until something is thrown. */
struct thread_state {
    kept_exception *first, *last;
    unsigned callback_depth;
    bool ended;
};

/* Visible, so that all shared objects of a program have the same one. */
[[gnu::visibility("default")]] inline thread_local thread_state this_thread;

/* The terminate handler sees `exception`, and the default one prints it. */
[[noreturn]] inline void terminate_with(const std::exception_ptr &exception) noexcept
{
    try {
        std::rethrow_exception(exception);
    } catch (...) {
        std::terminate();
    }
}

[[noreturn]] inline void misuse(const char *text) noexcept
{
    terminate_with(std::make_exception_ptr(std::logic_error(text)));
}

struct last_check {
    ~last_check()
    {
        this_thread.ended = true;
        if (this_thread.first)
            terminate_with(this_thread.first->exception);
    }
};

inline void keep(const std::exception_ptr &exception) noexcept
{
    thread_state &state = this_thread;
    auto *kept = state.ended ? nullptr : new (std::nothrow) kept_exception{exception, nullptr};
    if (!kept)
        terminate_with(exception);
    (state.first ? state.last->next : state.first) = kept;
    state.last = kept;
    /* The second is for a first exception in a static destructor, when the first never runs. */
    thread_local const last_check at_thread_exit;
    static const last_check at_process_exit;
}

/* Every call from the C library into the user's code goes through here. */
template <class Function> void shield(Function &&function) noexcept
{
    thread_state &state = this_thread;
    state.callback_depth++;
    try {
        function();
    } catch (...) {
        keep(std::current_exception());
    }
    state.callback_depth--;
}

/* One callback's exception is never thrown into another. */
inline bool exception_due() noexcept
{
    return this_thread.first && !this_thread.callback_depth;
}

} // namespace detail

/**
 * Take the oldest exception that escaped from a callback on this thread, or null if there is none.
 *
 * Ownership: the exception is the caller's, and will not be thrown again.
 * Threads: any; each thread keeps its own.
 * Errors: none.
 */
inline std::exception_ptr take_escaped() noexcept
{
    detail::kept_exception *oldest = detail::this_thread.first;
    if (!oldest)
        return nullptr;
    std::exception_ptr exception = std::move(oldest->exception);
    detail::this_thread.first = oldest->next;
    delete oldest;
    return exception;
}

/**
 * Throw the oldest such exception. Call it after a C call that ran C++ callbacks.
 *
 * Ownership: as take_escaped.
 * Threads: any. Inside a callback it does nothing.
 * Errors: whatever the callback threw.
 */
inline void rethrow_escaped()
{
    if (detail::exception_due())
        std::rethrow_exception(take_escaped());
}

} // namespace fabctx

#else

namespace fabctx::detail
{

[[noreturn]] inline void misuse(const char * /*text*/) noexcept
{
    std::terminate();
}

template <class Function> void shield(Function &&function) noexcept
{
    function();
}

} // namespace fabctx::detail

#endif
#endif
