/* This header turns the errors of C calls into exceptions. */
#ifndef FABCTX_ERROR_HPP
#define FABCTX_ERROR_HPP

#include <fabctx/base.h>
#include <fabctx/escaped.hpp>

#include <cerrno>
#include <memory>
#include <system_error>

namespace fabctx
{

/**
 * The exception that a failed call throws. `code()` is the positive errno, and `what()` contains
 * the text of fabctx_last_error.
 */
class __attribute__((visibility("default"))) error : public std::system_error
{
public:
    /** `status` is the negative errno that a C call has just returned on this thread. */
    explicit error(int status)
        : std::system_error(-status, std::generic_category(), fabctx_last_error())
    {
    }
};

/**
 * Return `status`, which is the result of a C call or the status of an event, unless it is
 * negative.
 *
 * Threads: Call it on the thread that got the status, before that thread's next fabctx call.
 * Errors: It throws fabctx::error if `status` is negative.
 */
inline int check(int status)
{
    if (status < 0)
        throw error(status);
    return status;
}

namespace detail
{

/* Returns false for -EAGAIN, which some calls give in normal use, and throws for other errors. */
inline bool accepted(int status)
{
    return status != -EAGAIN && check(status) >= 0;
}

/* Checks a call that ran callbacks. Their exceptions are older, so they are thrown first. */
inline int after_callbacks(int status)
{
    if (status < 0 && exception_due())
        keep(std::make_exception_ptr(error(status)));
    rethrow_escaped();
    return check(status);
}

/* A C callback whose `void *arg` points to the C++ function object to call. */
template <class Function, class... Arguments>
void call_through(void *function, Arguments... arguments) noexcept
{
    shield([&] { (*static_cast<Function *>(function))(arguments...); });
}

/* Makes the `arg` for call_through. */
template <class Function> void *erased(Function &function) noexcept
{
    static_assert(std::is_object_v<Function>, "wrap a plain function in a lambda");
    return const_cast<std::remove_const_t<Function> *>(std::addressof(function));
}

/* Returns a struct that begins with `size`, filled by the C call `query`. */
template <class Struct, class Object, class Query> Struct queried(Query query, Object *object)
{
    Struct answer{};
    answer.size = sizeof(answer);
    check(query(object, &answer));
    return answer;
}

} // namespace detail
} // namespace fabctx

#endif
