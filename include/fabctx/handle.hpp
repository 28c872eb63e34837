/* What the owning handles have in common. */
#ifndef FABCTX_HANDLE_HPP
#define FABCTX_HANDLE_HPP

#include <fabctx/error.hpp>

#include <optional>
#include <vector>

namespace fabctx::detail
{

/* Unlike std::unique_ptr it keeps the pointer while it ends the object, for the callbacks that run
 * meanwhile. */
template <class Object, void (*end)(Object *)> class handle
{
public:
    handle() noexcept = default;

    /** Take over an object that a C call made. */
    explicit handle(Object *object) noexcept : object_(object)
    {
    }

    handle(handle &&other) noexcept : object_(other.detach())
    {
    }

    handle &operator=(handle &&other) noexcept
    {
        if (this != &other) {
            end(object_);
            object_ = other.detach();
        }
        return *this;
    }

    /** The object, for the C calls. */
    Object *native() const noexcept
    {
        return object_;
    }

    /** Hand the object to the caller, and become empty. */
    Object *detach() noexcept
    {
        return std::exchange(object_, nullptr);
    }

    explicit operator bool() const noexcept
    {
        return object_ != nullptr;
    }

protected:
    ~handle()
    {
        end(object_);
    }

    Object **out() noexcept
    {
        return &object_;
    }

    /* Takes the status of a close or release, which frees the object unless it is refused. */
    void ended_with(int status)
    {
        if (status != -EDEADLK)
            object_ = nullptr;
        after_callbacks(status);
    }

private:
    Object *object_ = nullptr;
};

/* The same in a destructor, which cannot throw. */
inline void destroyed_with(int status) noexcept
{
    if (status == -EDEADLK)
        misuse("a fabctx::endpoint or queue was destroyed in one of its own callbacks");
    if (status < 0)
        keep(std::make_exception_ptr(error(status)));
}

/* For the calls that write an address or a key. */
template <class Object, class Write>
std::vector<unsigned char> written(Write write, Object *object, size_t limit)
{
    std::vector<unsigned char> bytes(limit);
    check(write(object, bytes.data(), &limit));
    return {bytes.data(), bytes.data() + limit};
}

/* A kept exception counts as work, or it would wait for as long as the caller sleeps. */
template <class Object, class Trywait>
std::optional<int> sleep_limit(Trywait trywait, Object *object)
{
    int limit_ms = 0;
    if (exception_due() || !accepted(trywait(object, &limit_ms)))
        return std::nullopt;
    return limit_ms;
}

} // namespace fabctx::detail

#endif
