/* Virtual functions, lambdas and handles, on endpoints. */
#include "cxx/cxx.hpp"

#include <array>
#include <functional>

namespace
{

struct named {
    virtual ~named() = default;
    virtual int identity() const = 0;
    long before = 11;
};

struct reader : virtual fabctx::request {
    long left = 22;
};

struct writer : virtual fabctx::request {
    long right = 33;
};

/* The request is a virtual base of two bases, neither of which is the first. */
struct diamond final : named, reader, writer {
    explicit diamond(long &total) : total_(total)
    {
    }

    int identity() const override
    {
        return 44;
    }

    void on_complete(const fabctx::event &event) override
    {
        CHECK_OK(event.status);
        total_ += before + left + right + identity() + value;
        delete this;
    }

    long value = 0;

private:
    long &total_;
};

static_assert(!std::is_copy_constructible_v<recorder> && !std::is_move_assignable_v<recorder>);
static_assert(!std::is_copy_constructible_v<fabctx::endpoint> &&
              std::is_nothrow_move_constructible_v<fabctx::endpoint> &&
              std::is_nothrow_move_assignable_v<fabctx::memory> &&
              sizeof(fabctx::endpoint) == sizeof(void *));
static_assert(sizeof(recorder) - sizeof(fabctx::event) - sizeof(long) == 144,
              "docs/cxx.md gives the size of a request");

} // namespace

ENDPOINT_TEST(request, a_virtual_base_gets_its_completion_and_may_delete_itself, 2, 0)
{
    long total = 0;
    const long sent = 1000 + rank.id;
    recorder send;
    auto *object = new diamond(total);
    ep.recv(FABCTX_PEER_ANY, 1, 0, &object->value, sizeof(long), *object);
    ep.send(rank.other, 1, &sent, sizeof(sent), send);
    CHECK_OK(send.await(ep));
    while (ep.counters().outstanding)
        ep.wait();
    CHECK_EQ(total, 110 + 1000 + rank.other);
}

ENDPOINT_TEST(request, a_large_lambda_allocates_nothing, 2, 0)
{
    std::array<long, 64> captured{};
    captured.back() = 3;
    long total = 0, in = 0;
    const long out = 5;
    auto add = [&, captured](const fabctx::event &event) {
        CHECK_OK(event.status);
        total += captured.back();
    };
    auto exchange = [&] {
        fabctx::callback received(add), sent(add);
        const long awaited = total + 6;
        ep.recv(FABCTX_PEER_ANY, 1, 0, &in, sizeof(in), received);
        ep.send(rank.other, 1, &out, sizeof(out), sent);
        while (total != awaited)
            ep.wait();
    };

    const size_t before = allocations();
    for (int i = 0; i < 200; i++)
        exchange();
    CHECK_EQ(allocations(), before);
    CHECK(total == 1200 && in == out);

    const std::function<void(const fabctx::event &)> control(add);
    control({});
    CHECK_EQ(allocations(), before + 1);
}

ENDPOINT_TEST(request, a_move_only_lambda_posts_itself_until_close, 1, 0)
{
    static constexpr fabctx::request::kind name{"standing receive"};
    int value = 0, sum = 0, refusal = 0;
    fabctx::callback standing(name, [&, weight = std::make_unique<int>(2)](
                                        const fabctx::event &event, fabctx::request &self) {
        sum += event.status ? 0 : value * *weight;
        refusal = errno_of([&] { ep.recv(FABCTX_PEER_ANY, 1, 0, &value, sizeof(int), self); });
    });
    ep.recv(FABCTX_PEER_ANY, 1, 0, &value, sizeof(value), standing);
    for (int i = 1; i <= 10; i++)
        while (!ep.inject(0, 1, &i, sizeof(i)))
            ep.progress();
    while (sum < 110)
        ep.wait();

    std::array<char, 1024> text{};
    FILE *dump = fmemopen(text.data(), text.size() - 1, "w");
    fabctx_ep_dump(ep.native(), dump);
    fclose(dump);
    CHECK(strstr(text.data(), "standing receive"));

    ep = fabctx::endpoint();
    CHECK(!ep && sum == 110 && refusal == ESHUTDOWN);
}

ENDPOINT_TEST(request, time_outs_and_cancels_reach_it, 1, 0)
{
    recorder op;
    CHECK(!ep.cancel(op) && op.set_timeout(5));
    ep.recv(FABCTX_PEER_ANY, 1, 0, nullptr, 0, op);
    CHECK(!op.set_timeout(5));
    CHECK_EQ(errno_of([&] { ep.recv(FABCTX_PEER_ANY, 1, 0, nullptr, 0, op); }), EBUSY);
    CHECK_EQ(op.await(ep), -ETIMEDOUT);

    int stalls = 0;
    auto count = [&](int /*stalled_ms*/) { stalls++; };
    ep.watchdog(1, count);
    ep.recv(FABCTX_PEER_ANY, 1, 0, nullptr, 0, op);
    while (!stalls)
        ep.wait(10);
    ep.wake();
    CHECK(ep.fd() >= 0 && !ep.trywait());
    CHECK(ep.cancel(op));
    CHECK_EQ(op.await(ep), -ECANCELED);
    CHECK(ep.counters().timed_out == 1 && ep.counters().cancelled == 1);
    ep.close();
}

ENDPOINT_TEST(handle, a_moved_endpoint_keeps_its_work_and_closes_once, 1, 0)
{
    recorder op;
    ep.recv(FABCTX_PEER_ANY, 1, 0, nullptr, 0, op);
    {
        fabctx::endpoint heir;
        std::swap(heir, ep);
        CHECK(heir && !ep && op.completions == 0);
        CHECK_EQ(errno_of([&] { ep.progress(); }), EINVAL);
    }
    CHECK(op.completions == 1 && op.event.status == -ECANCELED);
}

ENDPOINT_TEST(handle, peers_are_added_and_removed, 1, 0)
{
    const auto address = ep.address();
    ep.remove_peer(0);
    CHECK_EQ(errno_of([&] { ep.add_peer(address.data(), address.size() - 1); }), EINVAL);
    const fabctx::peer self = ep.add_peer(address.data(), address.size());

    char from[] = "abcd", to[5] = "";
    const iovec gather[] = {{from + 2, 2}, {from, 2}}, scatter[] = {{to, 1}, {to + 1, 3}};
    recorder send, recv;
    ep.recvv(FABCTX_PEER_ANY, 1, 0, scatter, 2, recv);
    ep.sendv(self, 1, gather, 2, send);
    CHECK(send.await(ep) == 0 && recv.await(ep) == 0 && strcmp(to, "cdab") == 0);
}

ENDPOINT_TEST(handle, registrations_and_keys_carry_one_sided_work, 2, FABCTX_ATOMIC)
{
    std::array<uint64_t, 4> words{};
    const fabctx::memory window(ep.domain(), words.data(), sizeof(words),
                                FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE);
    CHECK_EQ(window.query().gpu, -1);
    std::vector<unsigned char> mine = window.export_key(), theirs(FABCTX_KEY_MAX);
    mine.resize(FABCTX_KEY_MAX);
    job_exchange(&rank, mine.data(), static_cast<int>(rank.other), theirs.data(), theirs.size());
    const fabctx::remote far(ep.native(), rank.other, theirs.data(), theirs.size());
    CHECK_EQ(far.size(), sizeof(words));

    recorder op, notice;
    const uint64_t value = 40;
    uint64_t old = 0, fetched = 0;
    ep.recv(FABCTX_PEER_ANY, 9, 0, nullptr, 0, notice);
    ep.put(far, 0, &value, sizeof(value), op);
    CHECK_OK(op.await(ep));
    ep.flush(rank.other, op);
    CHECK_OK(op.await(ep));
    ep.atomic64(far, 0, FABCTX_FETCH_ADD, 2, 0, &old, op);
    CHECK_OK(op.await(ep));
    ep.atomic32(far, 16, FABCTX_SWAP, 7, 0, nullptr, op);
    CHECK_OK(op.await(ep));
    ep.get(far, 0, &fetched, sizeof(fetched), op);
    CHECK_OK(op.await(ep));
    ep.put_notify(far, 8, &fetched, sizeof(fetched), 9, op);
    CHECK(op.await(ep) == 0 && notice.await(ep) == 0);
    CHECK(old == 40 && words[0] == 42 && words[1] == 42 && words[2] != 0);
    CHECK_EQ(errno_of([&] { ep.put(far, sizeof(words), &value, 1, op); }), ERANGE);
    barrier(ep, rank);
}

ENDPOINT_TEST(handle, handlers_allocate_nothing, 2, FABCTX_AM)
{
    long sum = 0;
    const auto add = [&](fabctx::peer source, const void *payload, size_t len) {
        CHECK(source == rank.other && len == sizeof(long));
        sum += *static_cast<const long *>(payload);
    };
    const size_t before = allocations();
    ep.am_handle(3, add);
    for (long i = 1; i <= 1000; i++)
        while (!ep.am_send(rank.other, 3, &i, sizeof(i)))
            ep.progress();
    ep.am_flush();
    while (ep.am_counters().handled < 1000)
        ep.wait();
    CHECK(sum == 500500 && allocations() == before);
    CHECK_EQ(errno_of([&] { return ep.am_send(0, 3, &sum, ep.query().max_am + 1); }), EMSGSIZE);
}

ENDPOINT_TEST(handle, a_lambda_learns_of_a_failed_peer, 2, 0)
{
    recorder op;
    fabctx::peer failed = FABCTX_PEER_ANY;
    auto note = [&](fabctx::peer which, int /*status*/) { failed = which; };
    ep.on_peer_failure(note);
    if (rank.id == 0)
        ep.send(1, 1, nullptr, 0, op);
    else
        ep.recv(FABCTX_PEER_ANY, 1, 0, nullptr, 0, op);
    CHECK_OK(op.await(ep));
    barrier(ep, rank);
    if (rank.id == 1)
        job_die();
    while (failed == FABCTX_PEER_ANY)
        ep.wait(10);
    CHECK_EQ(failed, 1);
    job_leave(); /* psm2 would take 2 s to close */
}
