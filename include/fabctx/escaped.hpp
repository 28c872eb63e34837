/*
 * An exception must not unwind through the C library. One that escapes from a callback is therefore
 * caught and kept in a list of its thread, and is thrown again when the C call has returned.
 */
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

/* This is a trivial type, so that a thread allocates nothing for it until something is thrown. */
struct thread_state {
    kept_exception *first, *last;
    unsigned callback_depth;
    bool ended;
};

/* Default visibility gives all the shared objects of a program the same variable. */
[[gnu::visibility("default")]] inline thread_local thread_state this_thread;

/* Calls std::terminate with `exception` current, so that the default handler prints it. */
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

/* Terminates the program if a thread ends with an exception that was never thrown again. */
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
    /*
     * The second check covers a first exception in a static destructor, by which time the main
     * thread's own destructors have already run.
     */
    thread_local const last_check at_thread_exit;
    static const last_check at_process_exit;
}

/* Runs a callback of the user's, and keeps any exception. Every callback goes through this. */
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

/* Whether a kept exception should be thrown now. None is thrown into another callback. */
inline bool exception_due() noexcept
{
    return this_thread.first && !this_thread.callback_depth;
}

} // namespace detail

/**
 * Remove and return the oldest exception that escaped from a callback on this thread.
 *
 * It returns null if there is none.
 *
 * Ownership: The exception is yours, and fabctx will not throw it again.
 * Threads: Any thread may call it at any time. Each thread has its own list.
 * Errors: It cannot fail.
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
 * Throw the oldest exception that escaped from a callback on this thread, if there is one.
 *
 * Call it after a C call or a destructor that may have run C++ callbacks.
 *
 * Threads: Any thread may call it at any time. Inside a callback it does nothing.
 * Errors: It throws what the callback threw, and removes that from the thread's list.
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
