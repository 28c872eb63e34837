/* This header defines the owner of an endpoint. */
#ifndef FABCTX_ENDPOINT_HPP
#define FABCTX_ENDPOINT_HPP

#include <fabctx.h>
#include <fabctx/memory.hpp>
#include <fabctx/request.hpp>

#include <string>

namespace fabctx
{

/** The `drain_ms` with which an endpoint's destructor closes it, in milliseconds. */
inline constexpr int default_drain_ms = 1000;

/** What a probe has found out about a message, and the claim on it. */
struct claimed_message : event {
    /** The endpoint frees it at its close, unless the message has been received. */
    fabctx_claim *claim;
};

namespace detail
{

inline bool arrived(int status)
{
    return status != -ENOMSG && check(status) == 0;
}

inline void destroy_endpoint(fabctx_ep *ep) noexcept
{
    destroyed_with(fabctx_ep_close(ep, default_drain_ms));
}

} // namespace detail

/**
 * The owner of an endpoint. Its destructor calls fabctx_ep_close.
 *
 * Each member follows the rules of the C call that it names. An empty `memory` stands for NULL.
 *
 * Ownership: Handlers are kept by reference. Declare them, like requests and buffers, before the
 * endpoint, so that they outlive it. Destroying it in one of its callbacks calls std::terminate.
 * Errors: A member throws fabctx::error if its C call fails. `progress`, `wait`, `close` and
 * `close_confirmed` also throw the exceptions that escaped from callbacks.
 */
class endpoint : public detail::handle<fabctx_ep, detail::destroy_endpoint>
{
public:
    using handle::handle;

    /** Call fabctx_ep_open. `opts.size` need not be set. */
    explicit endpoint(fabctx_ep_opts opts)
    {
        opts.size = sizeof(opts);
        check(fabctx_ep_open(&opts, out()));
    }

    /** Call fabctx_ep_close. The handle is then empty, unless that was refused in a callback. */
    void close(int drain_ms = default_drain_ms)
    {
        ended_with(fabctx_ep_close(native(), drain_ms));
    }

    /** Close the endpoint like `close`, and return false if the result is FABCTX_UNCONFIRMED. */
    bool close_confirmed(int drain_ms = default_drain_ms)
    {
        int status = fabctx_ep_close(native(), drain_ms);
        ended_with(status);
        return status == 0;
    }

    /** Return what fabctx_ep_query reports. */
    fabctx_ep_info query() const
    {
        return detail::queried<fabctx_ep_info>(fabctx_ep_query, native());
    }

    /** Return what fabctx_ep_counters reports. */
    fabctx_counters counters() const
    {
        return detail::queried<fabctx_counters>(fabctx_ep_counters, native());
    }

    /** Return the domain of fabctx_ep_domain, which you must not release. */
    fabctx_domain *domain() const noexcept
    {
        return fabctx_ep_domain(native());
    }

    /** Return the address that fabctx_ep_address writes. */
    std::vector<unsigned char> address() const
    {
        return detail::written(fabctx_ep_address, native(), FABCTX_ADDRESS_MAX);
    }

    /** Call fabctx_peer_add, and return the new peer. */
    peer add_peer(const void *address, size_t len)
    {
        peer added = FABCTX_PEER_ANY;
        check(fabctx_peer_add(native(), address, len, &added));
        return added;
    }

    /** Return the name that fabctx_ep_name writes. */
    std::string name() const
    {
        char text[FABCTX_NAME_MAX];
        size_t len = sizeof(text);
        check(fabctx_ep_name(native(), text, &len));
        return text;
    }

    /** Call fabctx_peer_lookup with a name or a "host:port", and return the new peer. */
    peer lookup_peer(const std::string &name)
    {
        peer added = FABCTX_PEER_ANY;
        check(fabctx_peer_lookup(native(), name.c_str(), &added));
        return added;
    }

    /** Call fabctx_peer_find. Return no value if no peer has the address. */
    std::optional<peer> find_peer(const void *address, size_t len) const
    {
        peer found = FABCTX_PEER_ANY;
        const int status = fabctx_peer_find(native(), address, len, &found);
        if (status == -ENOENT)
            return std::nullopt;
        check(status);
        return found;
    }

    /** Call fabctx_peer_set_data. */
    void set_peer_data(peer which, void *data)
    {
        check(fabctx_peer_set_data(native(), which, data));
    }

    /** Return what fabctx_peer_data returns, as a pointer to `Data`. */
    template <class Data = void> Data *peer_data(peer which) const noexcept
    {
        return static_cast<Data *>(fabctx_peer_data(native(), which));
    }

    /** Call fabctx_peer_remove. */
    void remove_peer(peer which)
    {
        check(fabctx_peer_remove(native(), which));
    }

    /**
     * Call fabctx_connect_all. `allgather(mine, all, len)` reports a failure by throwing, and this
     * member then throws the same exception.
     */
    template <class Function> void connect_all(size_t ranks, Function allgather)
    {
        std::exception_ptr failure;
        auto attempt = [&](const void *mine, void *all, size_t len) noexcept {
            try {
                allgather(mine, all, len);
                return 0;
            } catch (...) {
                failure = std::current_exception();
                return -1;
            }
        };
        auto hook = [](void *arg, const void *mine, void *all, size_t len) noexcept {
            return (*static_cast<decltype(attempt) *>(arg))(mine, all, len);
        };
        const int status = fabctx_connect_all(native(), ranks, hook, &attempt);
        if (failure)
            std::rethrow_exception(failure);
        check(status);
    }

    /** Make fabctx_ep_on_peer_failure call `handler(peer, status)`. */
    template <class Function> void on_peer_failure(Function &handler)
    {
        check(fabctx_ep_on_peer_failure(native(), detail::call_through<Function, peer, int>,
                                        detail::erased(handler)));
    }

    /**
     * Make fabctx_ep_on_peer_arrival call `handler(peer)`, which returns true to keep the peer. A
     * handler that throws has refused it.
     */
    template <class Function> void on_peer_arrival(Function &handler)
    {
        static_assert(
            std::is_same_v<std::invoke_result_t<Function &, peer>, bool>,
            "the handler must return a bool, since the C callback's 0 would mean the opposite");
        auto hook = [](void *arg, peer arrived) noexcept {
            bool kept = false;
            detail::shield([&] { kept = (*static_cast<Function *>(arg))(arrived); });
            return kept ? 0 : 1;
        };
        check(fabctx_ep_on_peer_arrival(native(), hook, detail::erased(handler)));
    }

    /** Make fabctx_ep_watchdog call `handler(stalled_ms)`. */
    template <class Function> void watchdog(int stall_ms, Function &handler)
    {
        check(fabctx_ep_watchdog(native(), stall_ms, detail::call_through<Function, int>,
                                 detail::erased(handler)));
    }

    /** Call fabctx_progress, and return the number of callbacks that ran. */
    int progress()
    {
        return detail::after_callbacks(fabctx_progress(native()));
    }

    /** Call fabctx_wait, and return the number of callbacks that ran. */
    int wait(int timeout_ms = -1)
    {
        rethrow_escaped();
        return detail::after_callbacks(fabctx_wait(native(), timeout_ms));
    }

    /** Call fabctx_wake. */
    void wake() noexcept
    {
        fabctx_wake(native());
    }

    /** Return the file descriptor of fabctx_ep_fd. */
    int fd()
    {
        return check(fabctx_ep_fd(native()));
    }

    /**
     * Call fabctx_ep_trywait. Return how many milliseconds you may sleep, or no value if you must
     * make progress first.
     */
    [[nodiscard]] std::optional<int> trywait()
    {
        return detail::sleep_limit(fabctx_ep_trywait, native());
    }

    /** Call fabctx_send. */
    void send(peer to, uint64_t tag, const void *buf, size_t len, request &req,
              const memory &mem = {})
    {
        check(fabctx_send(native(), to, tag, buf, len, mem.native(), req.record()));
    }

    /** Call fabctx_recv. */
    void recv(peer from, uint64_t tag, uint64_t ignore, void *buf, size_t len, request &req,
              const memory &mem = {})
    {
        check(fabctx_recv(native(), from, tag, ignore, buf, len, mem.native(), req.record()));
    }

    /** Call fabctx_sendv. */
    void sendv(peer to, uint64_t tag, const iovec *iov, size_t count, request &req)
    {
        check(fabctx_sendv(native(), to, tag, iov, count, req.record()));
    }

    /** Call fabctx_recvv. */
    void recvv(peer from, uint64_t tag, uint64_t ignore, const iovec *iov, size_t count,
               request &req)
    {
        check(fabctx_recvv(native(), from, tag, ignore, iov, count, req.record()));
    }

    /** Call fabctx_send_sync. */
    void send_sync(peer to, uint64_t tag, const void *buf, size_t len, request &req,
                   const memory &mem = {})
    {
        check(fabctx_send_sync(native(), to, tag, buf, len, mem.native(), req.record()));
    }

    /** Call fabctx_probe without claiming. Return no value if no such message has arrived. */
    [[nodiscard]] std::optional<event> probe(peer from, uint64_t tag, uint64_t ignore = 0)
    {
        event found{};
        if (!detail::arrived(fabctx_probe(native(), from, tag, ignore, &found, nullptr)))
            return std::nullopt;
        return found;
    }

    /** Call fabctx_probe, and claim the message. Return no value if none has arrived. */
    [[nodiscard]] std::optional<claimed_message> claim(peer from, uint64_t tag, uint64_t ignore = 0)
    {
        claimed_message message{};
        if (!detail::arrived(fabctx_probe(native(), from, tag, ignore, &message, &message.claim)))
            return std::nullopt;
        return message;
    }

    /** Call fabctx_recv_claimed. Unless that fails, `message.claim` is then NULL. */
    void recv_claimed(claimed_message &message, void *buf, size_t len, request &req,
                      const memory &mem = {})
    {
        /* The completion may destroy `message`, and on another thread it may run at once. */
        fabctx_claim *claim = std::exchange(message.claim, nullptr);
        const int status =
            fabctx_recv_claimed(native(), claim, buf, len, mem.native(), req.record());
        if (status)
            message.claim = claim;
        check(status);
    }

    /** Return what fabctx_ep_match_counters reports. */
    fabctx_match_counters match_counters() const
    {
        return detail::queried<fabctx_match_counters>(fabctx_ep_match_counters, native());
    }

    /** Call fabctx_inject. Return false for -EAGAIN. */
    [[nodiscard]] bool inject(peer to, uint64_t tag, const void *buf, size_t len)
    {
        return detail::accepted(fabctx_inject(native(), to, tag, buf, len));
    }

    /** Call fabctx_cancel. Return false if the request is idle. */
    bool cancel(request &req)
    {
        const int status = fabctx_cancel(native(), req.record());
        return status != -EALREADY && check(status) == 0;
    }

    /** Make fabctx_am_handle call `handler(source, payload, len)`. */
    template <class Function> void am_handle(unsigned id, Function &handler)
    {
        check(fabctx_am_handle(native(), id,
                               detail::call_through<Function, peer, const void *, size_t>,
                               detail::erased(handler)));
    }

    /** Call fabctx_am_send. Return false for -EAGAIN. */
    [[nodiscard]] bool am_send(peer to, unsigned id, const void *payload, size_t len)
    {
        return detail::accepted(fabctx_am_send(native(), to, id, payload, len));
    }

    /** Call fabctx_am_sendv. Return false for -EAGAIN. */
    [[nodiscard]] bool am_sendv(peer to, unsigned id, const iovec *iov, size_t count)
    {
        return detail::accepted(fabctx_am_sendv(native(), to, id, iov, count));
    }

    /** Call fabctx_am_flush. */
    void am_flush()
    {
        check(fabctx_am_flush(native()));
    }

    /** Call fabctx_am_test_sent. Return false for -EAGAIN. */
    [[nodiscard]] bool am_test_sent(peer to = FABCTX_PEER_ANY)
    {
        return detail::accepted(fabctx_am_test_sent(native(), to));
    }

    /** Return what fabctx_ep_am_counters reports. */
    fabctx_am_counters am_counters() const
    {
        return detail::queried<fabctx_am_counters>(fabctx_ep_am_counters, native());
    }

    /** Call fabctx_put. */
    void put(const remote &to, size_t offset, const void *buf, size_t len, request &req,
             const memory &mem = {})
    {
        check(fabctx_put(native(), to.native(), offset, buf, len, mem.native(), req.record()));
    }

    /** Call fabctx_put_notify. */
    void put_notify(const remote &to, size_t offset, const void *buf, size_t len, uint64_t tag,
                    request &req, const memory &mem = {})
    {
        check(fabctx_put_notify(native(), to.native(), offset, buf, len, mem.native(), tag,
                                req.record()));
    }

    /** Call fabctx_get. */
    void get(const remote &from, size_t offset, void *buf, size_t len, request &req,
             const memory &mem = {})
    {
        check(fabctx_get(native(), from.native(), offset, buf, len, mem.native(), req.record()));
    }

    /** Call fabctx_flush. */
    void flush(peer to, request &req)
    {
        check(fabctx_flush(native(), to, req.record()));
    }

    /** Call fabctx_atomic64. */
    void atomic64(const remote &at, size_t offset, fabctx_atomic_op op, uint64_t operand,
                  uint64_t compare, uint64_t *result, request &req)
    {
        check(fabctx_atomic64(native(), at.native(), offset, op, operand, compare, result,
                              req.record()));
    }

    /** Call fabctx_atomic32. */
    void atomic32(const remote &at, size_t offset, fabctx_atomic_op op, uint32_t operand,
                  uint32_t compare, uint32_t *result, request &req)
    {
        check(fabctx_atomic32(native(), at.native(), offset, op, operand, compare, result,
                              req.record()));
    }
};

} // namespace fabctx

#endif
