/* This header defines the base of the classes that own a C handle. */
#ifndef FABCTX_HANDLE_HPP
#define FABCTX_HANDLE_HPP

#include <fabctx/error.hpp>

#include <optional>
#include <vector>

namespace fabctx::detail
{

/*
 * Owns an Object, and passes it to `end` on destruction or assignment. It can be moved but not
 * copied. Unlike std::unique_ptr, it keeps the pointer while `end` runs, because the callbacks that
 * run during a close may still use the handle.
 */
template <class Object, void (*end)(Object *)> class handle
{
public:
    /** Create an empty handle. */
    handle() noexcept = default;

    /** Take ownership of an object that a C call created. */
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

    /** Return the C handle, or null if this one is empty. The ownership stays here. */
    Object *native() const noexcept
    {
        return object_;
    }

    /** Return the C handle, which is now the caller's to release, and become empty. */
    Object *detach() noexcept
    {
        return std::exchange(object_, nullptr);
    }

    /** Return whether the handle owns an object. */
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

    /* Checks the result of a close or release, which has freed the object unless it is -EDEADLK. */
    void ended_with(int status)
    {
        if (status != -EDEADLK)
            object_ = nullptr;
        after_callbacks(status);
    }

private:
    Object *object_ = nullptr;
};

/* Checks the result of a close or release in a destructor, which must keep an error for later. */
inline void destroyed_with(int status) noexcept
{
    if (status == -EDEADLK)
        misuse("a fabctx::endpoint or queue was destroyed in one of its own callbacks");
    if (status < 0)
        keep(std::make_exception_ptr(error(status)));
}

/* Returns the address or key, of at most `limit` bytes, that the C call `write` produces. */
template <class Object, class Write>
std::vector<unsigned char> written(Write write, Object *object, size_t limit)
{
    std::vector<unsigned char> bytes(limit);
    check(write(object, bytes.data(), &limit));
    return {bytes.data(), bytes.data() + limit};
}

/* Calls `trywait`. A kept exception counts as work, so that it is not delayed by a sleep. */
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
