/*
 * This program shows the C++ interface. The receiver gets its completions in a virtual function of
 * a class with several bases. The sender uses a lambda, or with C++20 a coroutine.
 */
#include "common/launch.h"

#include <fabctx.hpp>

#include <cstdlib>
#include <iostream>

namespace
{

constexpr uint64_t reading_tag = 1;
constexpr int readings = 100;

/* This stands for a class hierarchy that the program already has. */
class sink
{
public:
    virtual ~sink() = default;
    virtual void consume(double reading) = 0;
};

/* Hands every message with the tag to `consume`, until the endpoint closes. */
class receiver : public sink, private fabctx::request
{
public:
    receiver() : request(name)
    {
    }

    void listen(fabctx::endpoint &ep)
    {
        ep_ = &ep;
        ep.recv(FABCTX_PEER_ANY, reading_tag, 0, &reading_, sizeof(reading_), *this);
    }

private:
    static constexpr kind name{"receiver"};

    void on_complete(const fabctx::event &event) override
    {
        if (event.status == -ECANCELED)
            return;
        fabctx::check(event.status); /* an exception from here is thrown again by `wait` */
        consume(reading_);
        listen(*ep_);
    }

    fabctx::endpoint *ep_ = nullptr;
    double reading_ = 0;
};

struct averager final : receiver {
    void consume(double reading) override
    {
        count++;
        sum += reading;
    }

    int count = 0;
    double sum = 0;
};

fabctx::endpoint connected()
{
    fabctx_ep_opts opts{};
    opts.nic = std::getenv("FABCTX_NIC") ? nullptr : "lo";
    fabctx::endpoint ep(opts);
    ep.connect_all(2, [](const void *mine, void *all, size_t len) {
        launch_allgather(nullptr, mine, all, len);
    });
    return ep;
}

void receive()
{
    averager average; /* declared first, because it must outlive the endpoint */
    fabctx::endpoint ep = connected();
    average.listen(ep);
    while (average.count < readings)
        ep.wait();
    EXPECT(average.sum / average.count == (readings + 1) / 2.0);
    std::cout << "the average of " << readings << " readings is " << average.sum / readings << '\n';
}

#ifdef __cpp_impl_coroutine

fabctx::detached send_all(fabctx::endpoint &ep, int &sent)
{
    for (; sent < readings; sent++) {
        const double reading = sent + 1;
        const fabctx::event event =
            co_await fabctx::async_send(ep, 0, reading_tag, &reading, sizeof(reading));
        fabctx::check(event.status);
    }
}

void send()
{
    int sent = 0;
    fabctx::endpoint ep = connected();
    send_all(ep, sent);
    while (sent < readings)
        ep.wait();
}

#else

void send()
{
    int sent = 0;
    double reading = 0;
    fabctx::callback count([&](const fabctx::event &event) {
        fabctx::check(event.status);
        sent++;
    });
    fabctx::endpoint ep = connected();
    for (int posted = 1; posted <= readings; posted++) {
        reading = posted;
        ep.send(0, reading_tag, &reading, sizeof(reading), count);
        while (sent < posted)
            ep.wait();
    }
}

#endif

} // namespace

int main()
{
    return launch(2, [](int rank) {
        try {
            rank == 0 ? receive() : send();
        } catch (const fabctx::error &error) {
            errx(1, "%s", error.what());
        }
    });
}
