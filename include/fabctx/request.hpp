/* Records whose completion goes to a virtual function or to a lambda. */
#ifndef FABCTX_REQUEST_HPP
#define FABCTX_REQUEST_HPP

#include <fabctx/escaped.hpp>
#include <fabctx/req.h>

#include <type_traits>

namespace fabctx
{

using event = fabctx_event;
using peer = fabctx_peer;

/**
 * A base class that holds one record. It may be any base of any class, a virtual one too.
 *
 * Ownership: the object must live from a post until `on_complete`, which may destroy it or post it
 * again. Destroying it in flight calls std::terminate.
 * Threads: as the record.
 * Errors: an exception that escapes from a callback is thrown by the call that made progress.
 */
class request
{
public:
    /** A name for dumps and traces. It must outlive the queue or endpoint, so make it static. */
    class kind
    {
    public:
        constexpr explicit kind(const char *name) noexcept
            : ops_{name, complete_hook, partial_hook, overdue_hook, {}}
        {
        }

    private:
        friend request;
        fabctx_req_ops ops_;
    };

    request(const request &) = delete;
    request &operator=(const request &) = delete;

    /** The record, for the C calls. */
    fabctx_req *record() noexcept
    {
        return &link_.record;
    }

    /** Set a time-out for the next post. False, and no change, if the record is in flight. */
    bool set_timeout(int timeout_ms) noexcept
    {
        return fabctx_req_timeout(record(), timeout_ms) == 0;
    }

protected:
    request() noexcept : request(unnamed())
    {
    }

    /* The link is left unset but for this: its first 64 bytes are the provider's. */
    explicit request(const kind &of) noexcept
    {
        link_.owner = this;
        fabctx_req_init(record(), &of.ops_);
    }

    explicit request(const kind &&) = delete;

    /* The provider would write to freed memory, and the library would follow pointers in it. */
    virtual ~request()
    {
        if (fabctx_req_in_flight(record()))
            detail::misuse("a fabctx::request was destroyed in flight; wait for its completion, "
                           "or declare it before its endpoint or queue");
    }

    /** Runs once for each post, last. */
    virtual void on_complete(const event &) = 0;

    /** Runs for each message of a multi-receive, which must override it. */
    virtual void on_partial(const event & /*message*/)
    {
        detail::misuse("a fabctx::request got a message of a multi-receive; override on_partial");
    }

    /** Runs at most once, if the provider holds the record past its time-out or its peer's end. */
    virtual void on_overdue()
    {
    }

private:
    /* A standard-layout struct and its first member convert to each other. A polymorphic class has
     * no such rule, so the way back to it is a stored pointer. */
    struct link {
        fabctx_req record;
        request *owner;
    };
    static_assert(std::is_standard_layout_v<link>);

    static const kind &unnamed() noexcept
    {
        static constexpr kind instance{"fabctx::request"};
        return instance;
    }

    static request &owner_of(fabctx_req *record) noexcept
    {
        return *reinterpret_cast<link *>(record)->owner;
    }

    static void complete_hook(fabctx_req *record, const event *result) noexcept
    {
        detail::shield([=] { owner_of(record).on_complete(*result); });
    }

    static void partial_hook(fabctx_req *record, const event *message) noexcept
    {
        detail::shield([=] { owner_of(record).on_partial(*message); });
    }

    static void overdue_hook(fabctx_req *record) noexcept
    {
        detail::shield([=] { owner_of(record).on_overdue(); });
    }

    link link_;
};

/**
 * A request that holds a lambda in place, whatever its size, and calls it on completion.
 *
 * The lambda takes `(const event &)`, or `(const event &, request &)` to post itself again.
 *
 * Ownership: as request.
 * Threads: as request.
 * Errors: as request.
 */
template <class Function> class callback final : public request
{
public:
    explicit callback(Function function) : function_(std::move(function))
    {
    }

    callback(const kind &of, Function function) : request(of), function_(std::move(function))
    {
    }

    callback(const kind &&, Function) = delete;

private:
    void on_complete(const event &result) override
    {
        if constexpr (std::is_invocable_v<Function &, const event &>)
            function_(result);
        else
            function_(result, static_cast<request &>(*this));
    }

    Function function_;
};

} // namespace fabctx

#endif
