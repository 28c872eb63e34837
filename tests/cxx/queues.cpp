/* Adopted queues and domains. One process sends to itself. */
#include "cxx/cxx.hpp"

#include "../../docs/examples/common/fabric.h"

#include <array>
#include <cstdlib>

namespace
{

/* Its members end in the order that the contract asks for. */
struct rig {
    rig()
    {
        setenv("FABCTX_PROVIDER", job_provider(), 1);
        fi_info *hints = fabric_hints(FI_MSG | FI_MULTI_RECV);
        fabctx_hints(hints);
        f.min_multi_recv = sizeof(long);
        fabric_open(&f, hints, FI_WAIT_NONE);
        fabric_connect(&f, 1, job_allgather);
        opts.info = f.info;
        opts.format = FI_CQ_FORMAT_TAGGED;
        cq = fabctx::queue(f.cq, opts, unowned);
    }

    ~rig()
    {
        FI_TRY(fi_close(&f.ep->fid));
        cq = fabctx::queue();
        fabric_close(&f);
    }

    void send(long value)
    {
        while (fi_inject(f.ep, &value, sizeof(value), 0) == -FI_EAGAIN)
            cq.poll(0);
    }

    struct complaint {
        void operator()(const fabctx::event &event) const
        {
            throw std::runtime_error("unowned " + std::to_string(event.status));
        }
    } unowned;
    fabric f{};
    fabctx_cq_opts opts{};
    fabctx::queue cq;
};

struct inbox : recorder {
    void on_partial(const fabctx::event &message) override
    {
        sum += *static_cast<long *>(message.buf);
        if (sum == 3)
            throw std::runtime_error("second message");
    }

    void on_overdue() override
    {
        overdue = true;
    }

    std::array<long, 4> buffer{};
    long sum = 0;
    bool overdue = false;
};

} // namespace

Test(queue, a_multi_receive_goes_on_after_a_message_throws)
{
    run_alone([](rank_info *) {
        inbox in;
        rig r;
        const iovec whole{in.buffer.data(), sizeof(in.buffer)};
        void *context = r.cq.arm_multi(r.f.ep, in, whole.iov_base, whole.iov_len);
        const fi_msg message{&whole, nullptr, 1, FI_ADDR_UNSPEC, context, 0};
        CHECK_OK(fi_recvmsg(r.f.ep, &message, FI_MULTI_RECV | FI_COMPLETION));
        for (long value = 1; value <= 4; value++)
            r.send(value);
        CHECK(thrown_by([&] { in.await(r.cq); }) == "second message");
        CHECK(in.await(r.cq) == 0 && in.sum == 10);
    });
}

Test(queue, records_become_overdue_and_return_at_release)
{
    run_alone([](rank_info *) {
        inbox late;
        recorder cancelled;
        {
            rig r;
            late.set_timeout(1);
            CHECK_OK(fi_recv(r.f.ep, late.buffer.data(), 8, nullptr, FI_ADDR_UNSPEC,
                             r.cq.arm(late, FABCTX_ARM_RECV)));
            CHECK_EQ(errno_of([&] { return r.cq.arm(late); }), EBUSY);
            int stalls = 0;
            auto count = [&](int /*stalled_ms*/) { stalls++; };
            r.cq.watchdog(1, count);
            while (!late.overdue || !stalls)
                r.cq.wait(10);
            r.cq.wake();
            CHECK(r.cq.fd() >= 0 && !r.cq.trywait());

            CHECK(r.cq.arm(cancelled));
            r.cq.disarm(cancelled);
            CHECK(!r.cq.cancel(r.f.ep, cancelled));
            CHECK_OK(fi_recv(r.f.ep, late.buffer.data(), 8, nullptr, FI_ADDR_UNSPEC,
                             r.cq.arm_on(r.f.ep, cancelled, FABCTX_ARM_RECV)));
            CHECK(r.cq.cancel(r.f.ep, cancelled));
            CHECK_EQ(cancelled.await(r.cq), -ECANCELED);
            CHECK_EQ(r.cq.counters().outstanding, 1);
        }
        CHECK(late.completions == 1 && late.event.status == -ECANCELED);
    });
}

Test(queue, dispatch_delivers_every_entry_before_it_throws)
{
    run_alone([](rank_info *) {
        recorder op;
        rig r;
        fi_cq_tagged_entry entries[2]{};
        entries[1].op_context = r.cq.arm(op);
        CHECK(thrown_by([&] { r.cq.dispatch(entries, 2); }) == "unowned 0");
        CHECK_EQ(op.completions, 1);

        fi_cq_err_entry failure{};
        failure.err = FI_ECANCELED;
        CHECK(thrown_by([&] { r.cq.dispatch_error(failure); }) ==
              "unowned " + std::to_string(-ECANCELED));
        r.cq.release();
        CHECK(!r.cq);
    });
}

/* The rig's domain refuses to close while a registration is left. */
Test(queue, a_domain_and_its_registrations_are_released)
{
    run_alone([](rank_info *) {
        const rig r;
        std::array<char, 64> bytes{};
        const fabctx::domain domain(r.f.domain, r.f.info);
        const fabctx::memory memory(domain.native(), bytes.data(), bytes.size());
        CHECK(fabctx_mem_fid(memory.native()));
        CHECK(memory.desc() == fi_mr_desc(fabctx_mem_fid(memory.native())));
    });
}
