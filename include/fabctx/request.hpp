/* This header defines requests whose completion calls a virtual function or a lambda. */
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
 * A base class that holds one fabctx_req, and turns its callbacks into virtual functions.
 *
 * It may be any base of any class, even a private or virtual one. It cannot be copied or moved.
 *
 * Ownership: The object must live from a post until `on_complete` starts, which may destroy it or
 * post it again. Destroying it in flight calls std::terminate.
 * Errors: If a callback throws, the exception is thrown again by the member of fabctx::endpoint or
 * fabctx::queue that made progress. After a C call, use fabctx::rethrow_escaped.
 */
class request
{
public:
    /**
     * The name under which dumps and traces show a class of requests. It must outlive the endpoint
     * or queue, so make it static.
     */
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

    /** Return the fabctx_req to pass to a C call. */
    fabctx_req *record() noexcept
    {
        return &link_.record;
    }

    /**
     * Set a time-out in milliseconds for the next post, as fabctx_req_timeout does. If the request
     * is in flight, return false and change nothing.
     */
    bool set_timeout(int timeout_ms) noexcept
    {
        return fabctx_req_timeout(record(), timeout_ms) == 0;
    }

protected:
    request() noexcept : request(unnamed())
    {
    }

    /* The link is not zeroed, because its first 64 bytes are only for the provider to write. */
    explicit request(const kind &of) noexcept
    {
        link_.owner = this;
        fabctx_req_init(record(), &of.ops_);
    }

    explicit request(const kind &&) = delete;

    /*
     * If the request were in flight, the provider and the library would go on using freed memory.
     */
    virtual ~request()
    {
        if (fabctx_req_in_flight(record()))
            detail::misuse("a fabctx::request was destroyed in flight; wait for its completion, "
                           "or declare it before its endpoint or queue");
    }

    /** Runs exactly once for each successful post, after any other callback. */
    virtual void on_complete(const event &) = 0;

    /** Runs for each message of a multi-receive. Unless it is overridden, it terminates. */
    virtual void on_partial(const event & /*message*/)
    {
        detail::misuse("a fabctx::request got a message of a multi-receive; override on_partial");
    }

    /**
     * Runs at most once for each post, if the time-out has passed or the peer is gone, but the
     * provider still holds the request. `on_complete` follows later.
     */
    virtual void on_overdue()
    {
    }

private:
    /*
     * A pointer to the first member of a standard-layout struct can be cast to the struct. That is
     * not so for a polymorphic class, so the struct stores a pointer back to the object.
     */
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
 * A request that calls a lambda when it completes.
 *
 * The lambda is stored in the object, whatever its size, so nothing is allocated. It takes `(const
 * event &)`, or `(const event &, request &)` if it needs to post the request again. The rules of
 * fabctx::request apply.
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
