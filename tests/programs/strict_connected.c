/* Correct uses of connections and event queues, on which fabctx-strict must stay silent. */
#include "strict_rig.h"

#include <netinet/in.h>

static struct fid_eq *events;
static struct fid_ep *accepted;
static struct fid_pep *listener;
static struct fi_context2 contexts[2];

static struct fid_ep *open_connectable(struct fi_info *info)
{
    struct fid_ep *ep;

    MUST(fi_endpoint(rig.domain, info, &ep, info));
    MUST(fi_ep_bind(ep, &events->fid, 0));
    MUST(fi_ep_bind(ep, &rig.cq->fid, FI_TRANSMIT | FI_RECV));
    MUST(fi_enable(ep));
    return ep;
}

static void open_client(void)
{
    rig.hints->caps = FI_MSG;
    rig.hints->ep_attr->type = FI_EP_MSG;
    rig.hints->addr_format = FI_SOCKADDR_IN;
    open_domain();
    MUST(fi_eq_open(rig.fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &events, NULL));
    MUST(fi_cq_open(rig.domain, &rig.cq_attr, &rig.cq, NULL));
    rig.ep = open_connectable(rig.info);
}

static void close_connections(void)
{
    close_endpoint();
    if (accepted)
        MUST(fi_close(&accepted->fid));
    if (listener)
        MUST(fi_close(&listener->fid));
    MUST(fi_close(&events->fid));
}

static ssize_t next_event(uint32_t *event, struct fi_eq_cm_entry *entry)
{
    ssize_t result;

    while ((result = fi_eq_read(events, event, entry, sizeof *entry, 0)) == -FI_EAGAIN)
        progress();
    return result;
}

/* The entry lasts until the next call. */
static const struct fi_eq_cm_entry *expect_event(uint32_t expected)
{
    static struct fi_eq_cm_entry entry;
    uint32_t event;

    EXPECT(next_event(&event, &entry) == sizeof entry && event == expected);
    return &entry;
}

static void start_listening(void)
{
    MUST(fi_passive_ep(rig.fabric, rig.info, &listener, NULL));
    MUST(fi_pep_bind(listener, &events->fid, 0));
    MUST(fi_listen(listener));
}

static struct fi_info *request_connection(void)
{
    struct sockaddr_in address;
    size_t length = sizeof address;

    MUST(fi_getname(&listener->fid, &address, &length));
    MUST(fi_connect(rig.ep, &address, NULL, 0));
    const struct fi_eq_cm_entry *request = expect_event(FI_CONNREQ);
    EXPECT(request->fid == &listener->fid);
    return request->info;
}

static void connect_to_listener(void)
{
    struct fi_info *request = request_connection();

    EXPECT((request->mode & rig.hints->mode) == rig.hints->mode);
    EXPECT(!request->fabric_attr->fabric || request->fabric_attr->fabric == rig.fabric);
    EXPECT(!request->domain_attr->domain || request->domain_attr->domain == rig.domain);
    accepted = open_connectable(request);
    fi_freeinfo(request);
    MUST(fi_accept(accepted, NULL, 0));
    fid_t first = expect_event(FI_CONNECTED)->fid, second = expect_event(FI_CONNECTED)->fid;
    EXPECT((first == &rig.ep->fid && second == &accepted->fid) ||
           (second == &rig.ep->fid && first == &accepted->fid));
}

static void finish_with_a_message(void)
{
    char in[8] = "";

    connect_to_listener();
    POST(fi_recv(accepted, in, sizeof in, NULL, FI_ADDR_UNSPEC, &contexts[0]));
    POST(fi_send(rig.ep, "hello", 6, NULL, FI_ADDR_UNSPEC, &contexts[1]));
    await(contexts, 2);
    MUST(strcmp(in, "hello"));
    close_connections();
}

static void exchange(void)
{
    open_client();
    start_listening();
    finish_with_a_message();
}

static void exchange_without_context_mode(void)
{
    rig.hints->mode = 0;
    exchange();
}

/* A request must inherit the mode of its own listener, not that of the last one opened. */
static void two_listeners(void)
{
    struct fid_pep *other;

    open_client();
    start_listening();
    struct fi_info *plain = fi_dupinfo(rig.info);
    EXPECT(plain != NULL);
    plain->mode = 0;
    MUST(fi_passive_ep(rig.fabric, plain, &other, NULL));
    finish_with_a_message();
    MUST(fi_close(&other->fid));
    fi_freeinfo(plain);
}

static void rejected(void)
{
    struct fi_eq_err_entry error = {0};
    struct fi_eq_cm_entry entry;
    uint32_t event;

    open_client();
    start_listening();
    rig.ep->fid.context = &error;
    struct fi_info *request = request_connection();
    MUST(fi_reject(listener, request->handle, NULL, 0));
    fi_freeinfo(request);
    EXPECT(next_event(&event, &entry) == -FI_EAVAIL);
    EXPECT(fi_eq_readerr(events, &error, 0) > 0);
    EXPECT(error.fid == &rig.ep->fid && error.err == FI_ECONNREFUSED);
    EXPECT(error.context == &error || !error.context); /* not every provider fills it in */
    close_connections();
}

static void shut_down(void)
{
    static char in[8];

    open_client();
    start_listening();
    connect_to_listener();
    POST(fi_recv(rig.ep, in, sizeof in, NULL, FI_ADDR_UNSPEC, contexts));
    MUST(fi_shutdown(rig.ep, 0));
    memset(contexts, 0, sizeof contexts);
    close_connections();
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"exchange", exchange},           {"no-context-mode", exchange_without_context_mode},
        {"two-listeners", two_listeners}, {"rejected", rejected},
        {"shutdown", shut_down},
    };

    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
