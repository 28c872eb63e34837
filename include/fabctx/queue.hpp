/* The owner of an adopted queue. */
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
 * An adopted queue: fabctx_cq_adopt until fabctx_cq_release. Each member is the C call of its name.
 *
 * Ownership: as the C calls: close the queue's libfabric endpoints before it ends, and the fid_cq
 * after. Handlers are kept by reference, and must outlive the queue.
 * Threads: as the C calls.
 * Errors: a failed call throws fabctx::error. `poll`, `wait`, `dispatch` and `release` also throw
 * what escaped from callbacks.
 */
class queue : public detail::handle<fabctx_cq, detail::destroy_queue>
{
public:
    using handle::handle;

    /** `opts.size` need not be set. */
    queue(fid_cq *provider_queue, fabctx_cq_opts opts)
    {
        adopt(provider_queue, opts);
    }

    /** Calls `unowned(event)` for each entry with no context. */
    template <class Function> queue(fid_cq *provider_queue, fabctx_cq_opts opts, Function &unowned)
    {
        opts.arg = detail::erased(unowned);
        opts.unowned = [](void *arg, const event *entry) noexcept {
            detail::call_through<Function, const event &>(arg, *entry);
        };
        adopt(provider_queue, opts);
    }

    void release()
    {
        ended_with(fabctx_cq_release(native()));
    }

    [[nodiscard]] void *arm(request &req, unsigned flags = 0)
    {
        return detail::armed(fabctx_arm(native(), req.record(), flags));
    }

    [[nodiscard]] void *arm_on(fid_ep *ep, request &req, unsigned flags = 0)
    {
        return detail::armed(fabctx_arm_on(native(), ep, req.record(), flags));
    }

    [[nodiscard]] void *arm_multi(fid_ep *ep, request &req, void *buf, size_t len)
    {
        return detail::armed(fabctx_arm_multi(native(), ep, req.record(), buf, len));
    }

    void disarm(request &req) noexcept
    {
        fabctx_disarm(native(), req.record());
    }

    /** False if the request is idle, and for -EAGAIN. */
    bool cancel(fid_ep *ep, request &req)
    {
        const int status = fabctx_cq_cancel(native(), ep, req.record());
        return status != -EALREADY && detail::accepted(status);
    }

    int poll(int max)
    {
        return detail::after_callbacks(fabctx_cq_poll(native(), max));
    }

    int dispatch(const void *entries, size_t count, const fi_addr_t *sources = nullptr)
    {
        return detail::after_callbacks(fabctx_cq_dispatch(native(), entries, count, sources));
    }

    int dispatch_error(const fi_cq_err_entry &entry)
    {
        return detail::after_callbacks(fabctx_cq_dispatch_error(native(), &entry));
    }

    int wait(int timeout_ms = -1)
    {
        rethrow_escaped();
        return detail::after_callbacks(fabctx_cq_wait(native(), timeout_ms));
    }

    void wake() noexcept
    {
        fabctx_cq_wake(native());
    }

    int fd()
    {
        return check(fabctx_cq_fd(native()));
    }

    /** How many milliseconds the caller may sleep, or nothing if it must poll first. */
    [[nodiscard]] std::optional<int> trywait()
    {
        return detail::sleep_limit(fabctx_cq_trywait, native());
    }

    /** Calls `handler(stalled_ms)`. */
    template <class Function> void watchdog(int stall_ms, Function &handler)
    {
        check(fabctx_cq_watchdog(native(), stall_ms, detail::call_through<Function, int>,
                                 detail::erased(handler)));
    }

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
