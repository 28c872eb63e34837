/* Correct uses of contexts and queues, on which fabctx-strict must stay silent. */
#include "strict_rig.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

static struct fi_context2 contexts[16];

static void every_call(void)
{
    int out[12], in[12] = {0};
    struct iovec to[12], from[12];

    for (int i = 0; i < 12; i++) {
        out[i] = 100 + i;
        to[i] = (struct iovec){&in[i], sizeof *in};
        from[i] = (struct iovec){&out[i], sizeof *out};
    }
    rig.hints->domain_attr->cq_data_size = 4;
    rig.hints->tx_attr->msg_order = FI_ORDER_SAS;
    open_to_self();
    POST(fi_recv(rig.ep, &in[0], 4, NULL, FI_ADDR_UNSPEC, &contexts[0]));
    POST(fi_recvv(rig.ep, &to[1], NULL, 1, FI_ADDR_UNSPEC, &contexts[1]));
    for (int i = 2; i < 6; i++)
        POST(fi_recvmsg(rig.ep, &(struct fi_msg){&to[i], NULL, 1, FI_ADDR_UNSPEC, &contexts[i], 0},
                        0));
    POST(fi_send(rig.ep, &out[0], 4, NULL, rig.peer, &contexts[6]));
    POST(fi_sendv(rig.ep, &from[1], NULL, 1, rig.peer, &contexts[7]));
    POST(fi_sendmsg(rig.ep, &(struct fi_msg){&from[2], NULL, 1, rig.peer, &contexts[8], 0}, 0));
    POST(fi_senddata(rig.ep, &out[3], 4, NULL, 7, rig.peer, &contexts[9]));
    POST(fi_inject(rig.ep, &out[4], 4, rig.peer));
    POST(fi_injectdata(rig.ep, &out[5], 4, 7, rig.peer));
    await(contexts, 10);

    POST(fi_trecv(rig.ep, &in[6], 4, NULL, FI_ADDR_UNSPEC, 6, 0, &contexts[0]));
    POST(fi_trecvv(rig.ep, &to[7], NULL, 1, FI_ADDR_UNSPEC, 7, 0, &contexts[1]));
    for (int i = 8; i < 12; i++)
        POST(fi_trecvmsg(rig.ep,
                         &(struct fi_msg_tagged){&to[i], NULL, 1, FI_ADDR_UNSPEC, (uint64_t)i, 0,
                                                 &contexts[i - 6], 0},
                         0));
    POST(fi_tinjectdata(rig.ep, &out[11], 4, 7, rig.peer, 11));
    POST(fi_tinject(rig.ep, &out[10], 4, rig.peer, 10));
    POST(fi_tsenddata(rig.ep, &out[9], 4, NULL, 7, rig.peer, 9, &contexts[6]));
    POST(fi_tsendmsg(
        rig.ep, &(struct fi_msg_tagged){&from[8], NULL, 1, rig.peer, 8, 0, &contexts[7], 0}, 0));
    POST(fi_tsendv(rig.ep, &from[7], NULL, 1, rig.peer, 7, &contexts[8]));
    POST(fi_tsend(rig.ep, &out[6], 4, NULL, rig.peer, 6, &contexts[9]));
    await(contexts, 10);
    MUST(memcmp(in, out, sizeof in));
}

static void read_in_format(enum fi_cq_format format, size_t size)
{
    struct fi_cq_tagged_entry entry;
    char buffer[3 * sizeof entry], in[2][8];
    fi_addr_t sources[2];

    rig.cq_attr.format = format;
    open_to_self();
    memset(buffer, '#', sizeof buffer);
    for (int i = 0; i < 2; i++) {
        POST(fi_trecv(rig.ep, in[i], 8, NULL, FI_ADDR_UNSPEC, 5, 0, &contexts[i]));
        POST(fi_tinject(rig.ep, "hello", 6, rig.peer, 5));
    }
    for (size_t got = 0; got < 2; sched_yield()) {
        ssize_t result = fi_cq_readfrom(rig.cq, buffer + got * size, 2 - got, sources + got);
        EXPECT(result > 0 || result == -FI_EAGAIN);
        got += result > 0 ? (size_t)result : 0;
    }
    for (size_t i = 0; i < 2; i++) {
        memcpy(&entry, buffer + i * size, size);
        EXPECT(entry.op_context == &contexts[0] || entry.op_context == &contexts[1]);
        EXPECT(format < FI_CQ_FORMAT_MSG || (entry.len == 6 && entry.flags & FI_RECV));
        EXPECT(format < FI_CQ_FORMAT_TAGGED || entry.tag == 5);
        EXPECT(sources[i] == rig.peer);
    }
    EXPECT(buffer[2 * size] == '#');
    close_all();
}

static void formats(void)
{
    rig.hints->caps |= FI_SOURCE;
    read_in_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
    read_in_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
    read_in_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
    read_in_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

static void selective(void)
{
    char in[8] = "";
    struct fi_msg msg = {&(struct iovec){in, 8}, NULL, 1, FI_ADDR_UNSPEC, contexts, 0};

    rig.bind_flags = FI_SELECTIVE_COMPLETION;
    open_to_self();
    POST(fi_recvmsg(rig.ep, &msg, FI_COMPLETION));
    POST(fi_send(rig.ep, "silent", 7, NULL, rig.peer, NULL));
    await(contexts, 1);
    MUST(strcmp(in, "silent"));
}

static void peek_and_claim(void)
{
    char in[8] = "";
    struct fi_msg_tagged msg = {&(struct iovec){in, 8}, NULL, 1, FI_ADDR_UNSPEC, 3, 0, contexts, 0};

    open_to_self();
    for (int round = 0; round < 4; round++) {
        POST(fi_tinject(rig.ep, "claimed", 8, rig.peer, 3));
        claim(contexts, 3);
        POST(fi_trecvmsg(rig.ep, &msg, FI_CLAIM));
        await(contexts, 1);
        MUST(strcmp(in, "claimed"));
    }
}

static void cancel(void)
{
    char in[8];

    open_to_self();
    for (int round = 0; round < 4; round++) {
        POST(fi_trecv(rig.ep, in, 8, NULL, FI_ADDR_UNSPEC, 1, 0, contexts));
        MUST(fi_cancel(&rig.ep->fid, contexts));
        struct fi_cq_err_entry entry = next_entry();
        EXPECT(entry.op_context == contexts && entry.err == FI_ECANCELED);
        memset(contexts, 0, sizeof *contexts);
    }
}

/* The large message comes first, so that rxm 1.17 releases the buffer before it has finished. */
static void multi_receive(void)
{
    enum {
        LARGE = 1 << 20,
        SMALL = 8192, /* above the default minimum, which shm 2.6 keeps once it is enabled */
        MESSAGES = 4
    };
    static char out[LARGE], in[LARGE + (MESSAGES - 1) * SMALL];
    struct fi_msg msg = {&(struct iovec){in, sizeof in}, NULL, 1, FI_ADDR_UNSPEC, contexts, 0};
    size_t minimum = SMALL, bytes = 0, sent = 0;
    bool released = false;

    rig.hints->caps = FI_MSG | FI_MULTI_RECV;
    open_to_self();
    MUST(fi_setopt(&rig.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum));
    POST(fi_recvmsg(rig.ep, &msg, FI_MULTI_RECV));
    for (int i = 0; i < MESSAGES; i++)
        POST(fi_send(rig.ep, out, i ? SMALL : LARGE, NULL, rig.peer, &contexts[1 + i]));
    while (bytes < sizeof in || sent < MESSAGES || !released) {
        struct fi_cq_err_entry entry = next_entry();

        EXPECT(entry.err == 0);
        if (entry.op_context != contexts) {
            sent++;
            continue;
        }
        /* Only rxm may do this by itself; a reordering fault must not. */
        EXPECT(!released || strstr(rig.info->fabric_attr->prov_name, "rxm"));
        bytes += entry.len;
        released |= (entry.flags & FI_MULTI_RECV) != 0;
        if (released)
            memset(contexts, 0, sizeof *contexts);
    }
}

static void close_in_flight(void)
{
    struct fi_cq_err_entry entry = {0};
    char in[8];

    open_to_self();
    for (size_t i = 0; i < COUNT(contexts); i++)
        POST(fi_recv(rig.ep, in, 8, NULL, FI_ADDR_UNSPEC, &contexts[i]));
    close_endpoint();
    memset(contexts, 0, sizeof contexts);
    for (int reads = 0; reads < 100; reads++)
        if (fi_cq_read(rig.cq, &entry, 1) == -FI_EAVAIL) {
            EXPECT(fi_cq_readerr(rig.cq, &entry, 0) == 1);
            EXPECT((size_t)((struct fi_context2 *)entry.op_context - contexts) < COUNT(contexts));
        }
}

static void killed_in_flight(void)
{
    pid_t child = fork();
    int status;
    char in[8];

    if (child == 0) {
        open_to_self();
        POST(fi_recv(rig.ep, in, 8, NULL, FI_ADDR_UNSPEC, contexts));
        raise(SIGKILL);
    }
    EXPECT(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
}

static void post_pair(struct fi_context2 *pair, uint64_t *in, uint64_t tag)
{
    POST(fi_trecv(rig.ep, in, 8, NULL, FI_ADDR_UNSPEC, tag, 0, &pair[0]));
    POST(fi_tsend(rig.ep, "message", 8, NULL, rig.peer, tag, &pair[1]));
}

/* No wait here has a time limit, so an entry held back from a sleeper hangs the test. */
static void sleep_on_queue(void)
{
    struct fi_cq_tagged_entry entry;
    struct pollfd readable = {.events = POLLIN};
    uint64_t in;

    rig.cq_attr.wait_obj = FI_WAIT_FD;
    open_to_self();
    MUST(fi_control(&rig.cq->fid, FI_GETWAIT, &readable.fd));
    for (int round = 0; round < 20; round++) {
        post_pair(contexts, &in, 1);
        for (int got = 0; got < 2;) {
            if (round % 2 == 0 && fi_trywait(rig.fabric, &(fid_t){&rig.cq->fid}, 1) == 0)
                poll(&readable, 1, -1);
            ssize_t result = round % 2 ? fi_cq_sread(rig.cq, &entry, 1, NULL, -1)
                                       : fi_cq_read(rig.cq, &entry, 1);
            EXPECT(result == 1 || (result == -FI_EAGAIN && round % 2 == 0));
            got += result == 1;
        }
    }
    EXPECT(fi_cq_sread(rig.cq, &entry, 1, NULL, 10) == -FI_EAGAIN);
    MUST(fi_cq_signal(rig.cq));
    EXPECT(fi_cq_sread(rig.cq, &entry, 1, NULL, -1) == -FI_EAGAIN);
}

static void *post_doomed_send(void *unused)
{
    usleep(100000);
    MUST(fi_send(rig.ep, "", 1, NULL, rig.peer, contexts));
    return unused;
}

/* For --errors 1: the send never reaches the provider, so only the checker can end the sleep. */
static void wake_for_error(void)
{
    struct fi_cq_tagged_entry entry;
    pthread_t poster;

    rig.hints->domain_attr->threading = FI_THREAD_SAFE;
    rig.cq_attr.wait_obj = FI_WAIT_FD;
    open_to_self();
    MUST(pthread_create(&poster, NULL, post_doomed_send, NULL));
    EXPECT(fi_cq_sread(rig.cq, &entry, 1, NULL, -1) == -FI_EAVAIL);
    MUST(pthread_join(poster, NULL));
    EXPECT(next_entry().err == FI_EIO);
}

static atomic_int finished[COUNT(contexts) / 2];

static void *exchange_beside_others(void *counter)
{
    size_t self = (size_t)((atomic_int *)counter - finished);
    struct fi_cq_tagged_entry entry;
    uint64_t in;

    for (int round = 1; round <= 200; round++) {
        post_pair(&contexts[2 * self], &in, self);
        while (finished[self] < 2 * round)
            if (fi_cq_read(rig.cq, &entry, 1) == 1)
                finished[((struct fi_context2 *)entry.op_context - contexts) / 2]++;
            else
                sched_yield();
    }
    return NULL;
}

static void threads(void)
{
    pthread_t thread[3];

    rig.hints->domain_attr->threading = FI_THREAD_SAFE;
    open_to_self();
    for (size_t i = 0; i < COUNT(thread); i++)
        MUST(pthread_create(&thread[i], NULL, exchange_beside_others, &finished[i]));
    for (size_t i = 0; i < COUNT(thread); i++) {
        MUST(pthread_join(thread[i], NULL));
        EXPECT(finished[i] == 400);
    }
}

static void scalable(void)
{
    struct fid_ep *transmitter, *receiver;
    char name[256], in[8] = "";
    size_t length = sizeof name;

    open_domain();
    MUST(fi_av_open(rig.domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &rig.av, NULL));
    MUST(fi_cq_open(rig.domain, &rig.cq_attr, &rig.cq, NULL));
    MUST(fi_scalable_ep(rig.domain, rig.info, &rig.ep, NULL));
    MUST(fi_scalable_ep_bind(rig.ep, &rig.av->fid, 0));
    MUST(fi_tx_context(rig.ep, 0, NULL, &transmitter, NULL));
    MUST(fi_rx_context(rig.ep, 0, NULL, &receiver, NULL));
    MUST(fi_ep_bind(transmitter, &rig.cq->fid, FI_TRANSMIT));
    MUST(fi_ep_bind(receiver, &rig.cq->fid, FI_RECV));
    MUST(fi_enable(transmitter) || fi_enable(receiver) || fi_enable(rig.ep));
    MUST(fi_getname(&rig.ep->fid, name, &length));
    EXPECT(fi_av_insert(rig.av, name, 1, &rig.peer, 0, NULL) == 1);
    POST(fi_recv(receiver, in, 8, NULL, FI_ADDR_UNSPEC, &contexts[0]));
    POST(fi_send(transmitter, "scaled", 7, NULL, rig.peer, &contexts[1]));
    EXPECT(contexts[0].internal[0] && contexts[1].internal[0]);
    await(contexts, 2);
    MUST(strcmp(in, "scaled"));
    MUST(fi_close(&transmitter->fid) || fi_close(&receiver->fid));
}

static size_t bytes_overwritten(void)
{
    unsigned char *bytes = memset(contexts, 0, 2 * sizeof *contexts);
    static char in[8];

    open_to_self();
    POST(fi_recv(rig.ep, in, 8, NULL, FI_ADDR_UNSPEC, contexts));
    size_t count = strlen((char *)bytes);
    close_all();
    return count;
}

static void context_sizes(void)
{
    EXPECT(bytes_overwritten() == sizeof(struct fi_context2));
    rig.hints->mode = FI_CONTEXT;
    EXPECT(bytes_overwritten() == sizeof(struct fi_context));
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"every-call", every_call}, {"formats", formats},         {"selective", selective},
        {"claim", peek_and_claim},  {"cancel", cancel},           {"multi-receive", multi_receive},
        {"close", close_in_flight}, {"killed", killed_in_flight}, {"sleep", sleep_on_queue},
        {"wake", wake_for_error},   {"threads", threads},         {"sizes", context_sizes},
        {"scalable", scalable},
    };

    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
