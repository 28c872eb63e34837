/* Turning the C library's statuses into exceptions. */
#ifndef FABCTX_ERROR_HPP
#define FABCTX_ERROR_HPP

#include <fabctx/base.h>
#include <fabctx/escaped.hpp>

#include <cerrno>
#include <memory>
#include <system_error>

namespace fabctx
{

/** A failed call. `code()` is its errno, and `what()` has the text of fabctx_last_error. */
class __attribute__((visibility("default"))) error : public std::system_error
{
public:
    explicit error(int status)
        : std::system_error(-status, std::generic_category(), fabctx_last_error())
    {
    }
};

/**
 * Pass on the result of a C call, unless it is negative.
 *
 * Ownership: unchanged.
 * Threads: the one that made the call.
 * Errors: throws fabctx::error.
 */
inline int check(int status)
{
    if (status < 0)
        throw error(status);
    return status;
}

namespace detail
{

/* For calls to which -EAGAIN is an ordinary answer. */
inline bool accepted(int status)
{
    return status != -EAGAIN && check(status) >= 0;
}

/* For calls that run callbacks. The call's own error waits behind theirs. */
inline int after_callbacks(int status)
{
    if (status < 0 && exception_due())
        keep(std::make_exception_ptr(error(status)));
    rethrow_escaped();
    return check(status);
}

/* For the C callbacks that take `void *arg`, which here points at a Function. */
template <class Function, class... Arguments>
void call_through(void *function, Arguments... arguments) noexcept
{
    shield([&] { (*static_cast<Function *>(function))(arguments...); });
}

template <class Function> void *erased(Function &function) noexcept
{
    static_assert(std::is_object_v<Function>, "wrap a plain function in a lambda");
    return const_cast<std::remove_const_t<Function> *>(std::addressof(function));
}

/* For the structs that begin with `size`. */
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
