/* This header defines the owner of an adopted queue. */
#ifndef FABCTX_QUEUE_HPP
#define FABCTX_QUEUE_HPP

#include <fabctx.h>
#include <fabctx/handle.hpp>
#include <fabctx/request.hpp>

namespace fabctx
{
namespace detail
{

inline void destroy_queue(fabctx_cq *cq) noexcept
{
    destroyed_with(fabctx_cq_release(cq));
}

inline void *armed(void *context)
{
    if (!context)
        throw error(-errno);
    return context;
}

} // namespace detail

/**
 * The owner of an adopted queue. Its destructor calls fabctx_cq_release.
 *
 * Each member follows the rules of the C call that it names.
 *
 * Ownership: Close the libfabric endpoints before the queue is released or destroyed, and the
 * fid_cq afterwards. Handlers are kept by reference, and must outlive the queue. Destroying it in
 * one of its callbacks calls std::terminate.
 * Errors: A member throws fabctx::error if its C call fails. `poll`, `wait`, `dispatch`,
 * `dispatch_error` and `release` also throw the exceptions that escaped from callbacks.
 */
class queue : public detail::handle<fabctx_cq, detail::destroy_queue>
{
public:
    using handle::handle;

    /** Call fabctx_cq_adopt. `opts.size` need not be set. */
    queue(fid_cq *provider_queue, fabctx_cq_opts opts)
    {
        adopt(provider_queue, opts);
    }

    /** Call fabctx_cq_adopt, so that `unowned(event)` runs for each entry whose context is NULL. */
    template <class Function> queue(fid_cq *provider_queue, fabctx_cq_opts opts, Function &unowned)
    {
        opts.arg = detail::erased(unowned);
        opts.unowned = [](void *arg, const event *entry) noexcept {
            detail::call_through<Function, const event &>(arg, *entry);
        };
        adopt(provider_queue, opts);
    }

    /** Call fabctx_cq_release. The handle is then empty, unless that was refused in a callback. */
    void release()
    {
        ended_with(fabctx_cq_release(native()));
    }

    /** Call fabctx_arm, and return the context, which is never null. */
    [[nodiscard]] void *arm(request &req, unsigned flags = 0)
    {
        return detail::armed(fabctx_arm(native(), req.record(), flags));
    }

    /** Call fabctx_arm_on, and return the context, which is never null. */
    [[nodiscard]] void *arm_on(fid_ep *ep, request &req, unsigned flags = 0)
    {
        return detail::armed(fabctx_arm_on(native(), ep, req.record(), flags));
    }

    /** Call fabctx_arm_multi, and return the context, which is never null. */
    [[nodiscard]] void *arm_multi(fid_ep *ep, request &req, void *buf, size_t len)
    {
        return detail::armed(fabctx_arm_multi(native(), ep, req.record(), buf, len));
    }

    /** Call fabctx_disarm. */
    void disarm(request &req) noexcept
    {
        fabctx_disarm(native(), req.record());
    }

    /** Call fabctx_cq_cancel. Return false if the request is idle, and for -EAGAIN. */
    bool cancel(fid_ep *ep, request &req)
    {
        const int status = fabctx_cq_cancel(native(), ep, req.record());
        return status != -EALREADY && detail::accepted(status);
    }

    /** Call fabctx_cq_poll, and return the number of callbacks that ran. */
    int poll(int max)
    {
        return detail::after_callbacks(fabctx_cq_poll(native(), max));
    }

    /** Call fabctx_cq_dispatch, and return the number of callbacks that ran. */
    int dispatch(const void *entries, size_t count, const fi_addr_t *sources = nullptr)
    {
        return detail::after_callbacks(fabctx_cq_dispatch(native(), entries, count, sources));
    }

    /** Call fabctx_cq_dispatch_error, and return the number of callbacks that ran. */
    int dispatch_error(const fi_cq_err_entry &entry)
    {
        return detail::after_callbacks(fabctx_cq_dispatch_error(native(), &entry));
    }

    /** Call fabctx_cq_wait, and return the number of callbacks that ran. */
    int wait(int timeout_ms = -1)
    {
        rethrow_escaped();
        return detail::after_callbacks(fabctx_cq_wait(native(), timeout_ms));
    }

    /** Call fabctx_cq_wake. */
    void wake() noexcept
    {
        fabctx_cq_wake(native());
    }

    /** Return the file descriptor of fabctx_cq_fd. */
    int fd()
    {
        return check(fabctx_cq_fd(native()));
    }

    /**
     * Call fabctx_cq_trywait. Return how many milliseconds you may sleep, or no value if you must
     * poll first.
     */
    [[nodiscard]] std::optional<int> trywait()
    {
        return detail::sleep_limit(fabctx_cq_trywait, native());
    }

    /** Make fabctx_cq_watchdog call `handler(stalled_ms)`. */
    template <class Function> void watchdog(int stall_ms, Function &handler)
    {
        check(fabctx_cq_watchdog(native(), stall_ms, detail::call_through<Function, int>,
                                 detail::erased(handler)));
    }

    /** Return what fabctx_cq_counters reports. */
    fabctx_counters counters() const
    {
        return detail::queried<fabctx_counters>(fabctx_cq_counters, native());
    }

private:
    void adopt(fid_cq *provider_queue, fabctx_cq_opts &opts)
    {
        opts.size = sizeof(opts);
        check(fabctx_cq_adopt(provider_queue, &opts, out()));
    }
};

} // namespace fabctx

#endif
